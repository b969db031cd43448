import numpy as np
import pytest
import SimpleITK as sitk
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from Testing.geometry.awkward import bent, itk_transform, itk_warped, oblique_grid

from guidedmorph.geometry.lookup import warp_nearest
from guidedmorph.geometry.resampling import warp_volume
from guidedmorph.geometry.sampling import displacement_lps, ras_to_sampler, sample, sample_roughly, unmoved
from guidedmorph.geometry.space import apply_matrix
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("with_field", [True, False])
def test_the_displacement_field_is_the_one_itk_computes(rng, with_field):
    transform = bent(rng, oblique_grid(rng), 2)
    if not with_field:
        transform = Transform(transform.affine_ras, None, transform.grid)
    grid = transform.grid
    field = sitk.TransformToDisplacementField(
        itk_transform(transform), sitk.sitkVectorFloat64, grid.size.tolist(), *grid.to_lps()
    )
    assert_allclose(displacement_lps(transform), sitk.GetArrayFromImage(field), atol=1e-4)


def test_a_warp_between_unlike_grids_equals_itks_up_to_the_borders(rng):
    source, transform = oblique_grid(rng, (21, 33, 9), (1.4, 0.8, 3)), bent(rng, oblique_grid(rng), 2)
    values = rng.uniform(1, 2, source.shape).astype(np.float32)
    expected = itk_warped(values, source, transform)
    assert 0.1 < (expected == 0).mean() < 0.9
    assert (np.abs(warp_volume(Volume(values, source), transform).values - expected) > 1e-3).sum() <= 1


def test_nearest_neighbour_equals_itks(rng):
    source, transform = oblique_grid(rng, (21, 33, 9), (1.4, 0.8, 3)), bent(rng, oblique_grid(rng), 2)
    values = rng.integers(-(2**31), 2**31, source.shape, np.int32)
    expected = itk_warped(values, source, transform, sitk.sitkNearestNeighbor)
    assert (warp_nearest(Volume(values, source), transform).values != expected).sum() <= 2


@pytest.mark.parametrize(("size", "spacing_mm"), [((150, 130, 60), (0.3, 0.4, 1)), ((400, 350, 5), (0.1, 0.1, 9))])
def test_a_volume_of_several_slabs_has_no_seams(size, spacing_mm):
    rng = np.random.default_rng(0)
    transform = bent(rng, oblique_grid(rng, size, spacing_mm))
    values = rng.random(transform.grid.shape, np.float32)
    found = warp_volume(Volume(values, transform.grid), transform).values
    assert (np.abs(found - itk_warped(values, transform.grid, transform)) > 1e-3).mean() < 1e-5


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16])
def test_whole_numbers_come_through_an_unmoved_warp_unchanged(rng, dtype):
    grid = oblique_grid(rng)
    values = rng.integers(max(np.iinfo(dtype).min, -1024), min(np.iinfo(dtype).max, 4095), grid.shape, dtype)
    assert_array_equal(warp_volume(Volume(values, grid), unmoved(grid)).values, values, strict=True)


def test_a_missing_voxel_warps_to_zero_and_the_input_keeps_it(rng):
    grid = oblique_grid(rng)
    values = np.ones(grid.shape, np.float32)
    values[5, 6, 7] = np.nan
    warped = warp_volume(Volume(values, grid), unmoved(grid)).values
    assert warped[5, 6, 7] == 0
    assert np.isfinite(warped).all()
    assert np.isnan(values[5, 6, 7])


@pytest.mark.parametrize("threads", [1, 3])
def test_sampling_equals_scipys_however_the_points_are_shared_out(rng, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    grid = oblique_grid(rng)
    values = rng.random((2, *grid.shape), np.float32)
    ijk = rng.uniform(-2, grid.size + 1, (7001, 3))
    where = torch.from_numpy(apply_matrix(ras_to_sampler(grid), grid.to_ras(ijk))).float()
    expected = [ndimage.map_coordinates(channel, ijk.T[::-1], order=1, mode="nearest") for channel in values]
    assert_allclose(sample(torch.from_numpy(values), where), expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 5, 6), (2, 2, 2), (7, 1, 4), (9, 14, 11), (128, 500, 3)])
@pytest.mark.parametrize("threads", [1, 3])
def test_rough_sampling_is_within_a_hundredth_of_a_voxel_and_never_mixes_slices(shape, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    where = torch.from_numpy(np.random.default_rng(0).uniform(-1.3, 1.3, (7, 1001, 3)).astype(np.float32))
    for axis, ramp in enumerate(np.indices(shape, np.float32)):
        exact = np.clip(((where[..., 2 - axis].numpy() + 1) * shape[axis] - 1) / 2, 0, shape[axis] - 1)
        assert_allclose(sample_roughly(torch.from_numpy(ramp), where), exact, atol=0.012)


@pytest.mark.parametrize("size", [(1, 6, 5), (7, 1, 5), (7, 6, 1), (2, 2, 2), (7, 6, 5)])
def test_a_thin_scan_in_any_memory_order_warps_as_in_itk(rng, size):
    source, transform = oblique_grid(rng, size, (6, 5, 7)), bent(rng, oblique_grid(rng), 2)
    values = np.asfortranarray(rng.uniform(1, 2, source.shape))
    expected = itk_warped(values, source, transform)
    assert expected.any()
    assert (np.abs(warp_volume(Volume(values, source), transform).values - expected) > 1e-4).sum() <= 1


def test_a_missing_voxel_at_the_start_of_a_row_does_not_reach_the_end_of_the_one_before(rng):
    grid = oblique_grid(rng)
    values = np.ones(grid.shape, np.float32)
    values[..., 0] = np.nan
    warped = warp_volume(Volume(values, grid), unmoved(grid.parallel((0.3, 0, 0), grid.size))).values
    assert_array_equal(warped[..., 2:], 1)
