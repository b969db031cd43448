import numpy as np
import pytest
import SimpleITK as sitk
import torch
from numpy.testing import assert_array_equal
from scipy import ndimage
from Testing.geometry.awkward import CENTRE_RAS, bent, itk_mapped, itk_warped, oblique_grid

from guidedmorph.geometry.sampling import unmoved
from guidedmorph.geometry.space import translation
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.registration.labels import warp_labels

METHODS = ("distance", "nearest")


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def patches(rng, grid, count):
    """Touching labels from 1 to `count` that fill the grid."""
    return 1 + ndimage.gaussian_filter(rng.normal(size=(count, *grid.shape)), (0, 1, 2, 2)).argmax(0)


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "values",
    [
        np.array([False, True]),
        np.array([0, 1, 255], np.uint8),
        np.array([0, -32768, 7], np.int16),
        np.array([0, 65535, 40000], ">u2"),
        np.array([0, 2**31 - 1, 2**31 - 2], np.int32),
        np.array([0, 2**64 - 1, 2**64 - 2], np.uint64),
        np.array([0, -3, 1e9], np.float32),
    ],
    ids=lambda values: str(values.dtype),
)
def test_values_and_their_type_are_kept(method, values):
    rng = np.random.default_rng(0)
    grid = oblique_grid(rng)
    rows = patches(rng, grid, len(values)) - 1
    labels, transform = Volume(values[rows], grid), bent(rng, grid)
    labels.values.flags.writeable = False
    assert_array_equal(warp_labels(labels, unmoved(grid), method).values, labels.values, strict=True)
    expected = values[warp_labels(Volume(rows, grid), transform, method).values]
    assert_array_equal(warp_labels(labels, transform, method).values, expected, strict=True)


def test_unmoved_speckle_is_unchanged(rng):
    grid = oblique_grid(rng, spacing_mm=rng.uniform(0.3, 5, 3))
    labels = rng.integers(0, 4, grid.shape)
    assert_array_equal(warp_labels(Volume(labels, grid), unmoved(grid)).values, labels)


def test_a_voxel_leaves_its_nearest_label_only_where_scipys_signed_distance_says_so(rng):
    source, transform = oblique_grid(rng, (40, 36, 16)), bent(rng, oblique_grid(rng))
    mask = patches(rng, source, 2) == 1
    depths = [ndimage.distance_transform_edt(side, source.spacing_mm[::-1]) for side in (mask, ~mask)]
    signed_mm = itk_warped(depths[0] - depths[1], source, transform)
    nearest = itk_warped(mask.astype(np.uint8), source, transform, sitk.sitkNearestNeighbor) > 0
    found = warp_labels(Volume(mask, source), transform).values
    changed = found != nearest
    assert_array_equal(found[changed], signed_mm[changed] > 0)
    assert changed.sum() > 0.75 * (nearest != (signed_mm > 0)).sum()


@pytest.mark.parametrize(("radius_mm", "error_ratio"), [(5, 0.9), (10, 0.7)])
def test_a_ball_in_thick_slices_keeps_its_volume_and_is_rounder_than_by_nearest(rng, radius_mm, error_ratio):
    source = oblique_grid(rng, (44, 44, 11), (0.7, 0.7, 3))
    transform = bent(rng, oblique_grid(rng, (32, 32, 32), (1, 1, 1)))
    ball = Volume(np.linalg.norm(source.voxel_centres_ras() - CENTRE_RAS, axis=-1) < radius_mm, source)
    reached = itk_mapped(transform, transform.grid.voxel_centres_ras().reshape(-1, 3))
    truth = (np.linalg.norm(reached - CENTRE_RAS, axis=-1) < radius_mm).reshape(transform.grid.shape)
    found, nearest = (warp_labels(ball, transform, method).values for method in METHODS)
    assert 1 - dice(found, truth) < error_ratio * (1 - dice(nearest, truth))
    assert found.sum() == pytest.approx(itk_warped(ball.values.astype(float), source, transform).sum(), rel=0.03)


def test_fifty_touching_labels_leave_no_gaps_and_keep_their_sizes(rng):
    source, transform = oblique_grid(rng, (40, 36, 16)), bent(rng, oblique_grid(rng))
    labels = Volume(patches(rng, source, 50), source)
    found, nearest = (warp_labels(labels, transform, method).values for method in METHODS)
    assert_array_equal(found > 0, itk_warped(np.ones(source.shape), source, transform) > 0)
    assert_array_equal(np.bincount(found.ravel()), np.bincount(nearest.ravel()))
    assert (found != nearest).mean() > 0.02


@pytest.mark.parametrize("shift_ijk", [(0.45, 0.45, 0.45), (0.1, -0.2, 0.49), (-0.4, 0.45, 0)])
def test_specks_strands_and_sheets_survive_beside_a_large_part_of_their_label(rng, shift_ijk):
    grid = oblique_grid(rng, (40, 40, 14), (0.7, 0.7, 3))
    thin = np.zeros(grid.shape, bool)
    thin[2, 3, 3] = thin[5, 3, 3:30] = thin[2:12, 7, 3] = thin[9, 3:6, 10:13] = thin[2:9, 10, 10:30] = True
    thin[11, np.arange(2, 10), np.arange(20, 28)] = True
    mask = thin.copy()
    mask[:, 15:] = patches(rng, grid, 2)[:, 15:] == 1
    shift = Transform(translation(grid.ijk_to_ras[:3, :3] @ shift_ijk), None, grid)
    assert warp_labels(Volume(mask, grid), shift).values[thin].mean() > 0.95
    pieces, count = ndimage.label(thin, np.ones((3, 3, 3)))
    assert set(pieces[warp_labels(Volume(mask, grid), shift).values]) >= set(range(1, count + 1))


def test_a_map_of_several_slabs_is_smoothed_throughout():
    rng = np.random.default_rng(0)
    transform = bent(rng, oblique_grid(rng, (150, 130, 60), (0.4, 0.4, 1)))
    ball = Volume(np.linalg.norm(transform.grid.voxel_centres_ras() - CENTRE_RAS, axis=-1) < 24, transform.grid)
    radii = np.linalg.norm(transform.grid.voxel_centres_ras() - CENTRE_RAS, axis=-1)
    truth = itk_warped(24 - radii, transform.grid, transform) > 0
    found, nearest = (warp_labels(ball, transform, method).values != truth for method in METHODS)
    for part in (slice(0, 26), slice(26, None)):
        assert found[part].sum() < 0.7 * nearest[part].sum()


@pytest.mark.parametrize("method", METHODS)
def test_nothing_comes_of_an_empty_map_or_one_out_of_view(rng, method):
    grid = oblique_grid(rng)
    assert not warp_labels(Volume(np.zeros(grid.shape, np.uint8), grid), bent(rng, grid), method).values.any()
    away = Transform(translation((500, 0, 0)), None, grid)
    assert not warp_labels(Volume(patches(rng, grid, 3), grid), away, method).values.any()


def test_a_single_slice_and_missing_values_are_carried(rng):
    grid = oblique_grid(rng, (30, 26, 1))
    labels = patches(rng, grid, 3).astype(np.float32)
    found = warp_labels(Volume(np.where(labels == 2, np.nan, labels), grid), unmoved(grid)).values
    assert_array_equal(found, np.where(labels == 2, 0, labels))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_labels(rng):
    grid = oblique_grid(rng)
    labels, transform = Volume(patches(rng, grid, 5), grid), bent(rng, grid)
    on_gpu = warp_labels(labels, transform, device=torch.device("cuda")).values
    assert (on_gpu != warp_labels(labels, transform).values).mean() < 2e-3
