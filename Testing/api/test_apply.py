import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from Testing.geometry.awkward import CENTRE_RAS, about_centre, itk_image, oblique_grid

import guidedmorph
from guidedmorph import InputError, Points
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.inputs import as_labels, as_mask
from guidedmorph.io.points import read_points
from guidedmorph.kinds import is_label_map

SHIFT_RAS = np.array([1.3, -2.1, 1.7])
FIXED, MOVING = (oblique_grid(np.random.default_rng(seed), (30, 28, 14)) for seed in (1, 2))


def ball(grid, centre_ras, value=1):
    return np.uint8(value) * (np.linalg.norm(grid.voxel_centres_ras() - centre_ras, axis=-1) < 6)


def centre_of(volume, value):
    return volume.grid.voxel_centres_ras()[volume.values == value].mean(0)


def ramp(grid):
    return Volume((grid.voxel_centres_ras() @ (1, 2, 3)).astype(np.float32), grid)


@pytest.fixture
def a_result(the_solver_finds, tmp_path):
    the_solver_finds(about_centre(np.eye(3), SHIFT_RAS))
    guidedmorph.register(ramp(FIXED), ramp(MOVING), out=tmp_path / "result")
    return tmp_path / "result"


@pytest.mark.parametrize(
    ("inverse", "source", "target", "sign"), [(False, MOVING, FIXED, -1), (True, FIXED, MOVING, 1)]
)
def test_a_scan_labels_and_points_all_move_the_same_way(a_result, inverse, source, target, sign, tmp_path):
    expected_ras = CENTRE_RAS + sign * SHIFT_RAS
    guidedmorph.apply(a_result, Points.from_ras(CENTRE_RAS, ("a",)), inverse=inverse, out=tmp_path / "points.fcsv")
    assert_allclose(read_points(tmp_path / "points.fcsv", "list").ras[0], expected_ras, atol=1e-4)

    labels = guidedmorph.apply(a_result, Volume(ball(source, CENTRE_RAS, 9), source), inverse=inverse)
    assert labels.layers[0].grid.matches(target)
    assert_allclose(centre_of(labels.layers[0], 9), expected_ras, atol=0.4)

    scan = guidedmorph.apply(a_result, ramp(source), inverse=inverse)
    middle = ball(target, CENTRE_RAS) > 0
    assert_allclose(scan.values[middle], ramp(target).values[middle] - sign * SHIFT_RAS @ (1, 2, 3), atol=1e-2)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
def test_label_values_are_not_blended_unless_asked(a_result, dtype, tmp_path):
    values = np.maximum(ball(MOVING, CENTRE_RAS, 10), ball(MOVING, CENTRE_RAS + 4, 200)).astype(dtype)
    sitk.WriteImage(itk_image(values, MOVING), tmp_path / "in.nii.gz")
    guidedmorph.apply(a_result, tmp_path / "in.nii.gz", out=tmp_path / "out.nii.gz")
    carried = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "out.nii.gz"))
    assert_array_equal(np.unique(carried), np.array([0, 10, 200], dtype), strict=True)
    assert len(np.unique(guidedmorph.apply(a_result, tmp_path / "in.nii.gz", kind="scan").values)) > 20


def test_overlapping_segments_stay_apart_and_need_a_format_that_holds_them(a_result, tmp_path):
    layers = tuple(Volume(ball(MOVING, CENTRE_RAS + offset), MOVING) for offset in (0, 1))
    segmentation = Segmentation(layers, (Segment(0, 1, "a", (1.0, 0.0, 0.0)), Segment(1, 1, "b", (0.0, 1.0, 0.0))))
    with pytest.raises(InputError, match=r"end its name in \.seg\.nrrd"):
        guidedmorph.apply(a_result, segmentation, out=tmp_path / "flat.nii.gz")
    guidedmorph.apply(a_result, segmentation, out=tmp_path / "there.seg.nrrd")
    back = guidedmorph.apply(a_result, tmp_path / "there.seg.nrrd", inverse=True)
    assert back.segments == segmentation.segments
    for before, after in zip(layers, back.layers, strict=True):
        assert_allclose(centre_of(after, 1), centre_of(before, 1), atol=0.5)


def test_an_unplaced_point_stays_unplaced(a_result):
    carried = guidedmorph.apply(a_result, Points.from_ras([[np.nan] * 3, CENTRE_RAS]))
    assert_allclose(carried.ras, [[np.nan] * 3, CENTRE_RAS - SHIFT_RAS])


def test_neither_the_input_nor_the_result_can_be_overwritten(a_result, tmp_path):
    sitk.WriteImage(guidedmorph.to_itk(ramp(MOVING)), tmp_path / "in.nrrd")
    for out in (tmp_path / "result/../in.nrrd", a_result / "displacement.nrrd"):
        before = out.read_bytes()
        with pytest.raises(InputError, match="choose another name"):
            guidedmorph.apply(a_result, tmp_path / "in.nrrd", out=out)
        assert out.read_bytes() == before


def test_a_folder_without_a_result_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no report"):
        guidedmorph.apply(tmp_path, ramp(MOVING))


@pytest.mark.parametrize(
    ("name", "advice"), [("phase-2", "one phase within it, such as phase-2"), ("Doe", "one pair within it")]
)
def test_a_folder_of_several_results_points_to_one_and_names_no_file(name, advice, tmp_path):
    for within in ("series", name):
        (tmp_path / within).mkdir()
        (tmp_path / within / "report.json").touch()
    with pytest.raises(InputError, match=rf"{advice}\.$"):
        guidedmorph.write_page(tmp_path, ramp(MOVING), ramp(MOVING), tmp_path / "page.html")


def blocks(width):
    return np.kron(np.arange(1, 513).reshape(8, 8, 8), np.ones((width,) * 3, int))


def test_label_maps_of_every_sort_are_recognised():
    rng = np.random.default_rng(0)
    single_voxels = np.zeros((30, 30, 30), np.int16)
    single_voxels[::4, ::4, ::4] = np.arange(512).reshape(8, 8, 8)
    speckle = rng.integers(0, 5, (20, 20, 20))
    assert all(map(is_label_map, (blocks(8), single_voxels, speckle, np.zeros((5, 5, 5)))))


def test_scans_of_every_sort_are_recognised(a_small_pair):
    mri = a_small_pair.fixed.values.round()
    eight_bit = (mri / mri.max() * 255).astype(np.uint8)
    padded_ct = np.pad(mri - 1000, 20, constant_values=-3024)
    probabilities = ndimage.gaussian_filter(a_small_pair.fixed_dense.values.astype(float), 1)
    assert not any(map(is_label_map, (mri, eight_bit, padded_ct, mri * (mri > mri.mean()), probabilities)))


def test_crowded_label_maps_and_soft_masks_do_not_pass_for_scans(a_small_pair):
    rng, grid = np.random.default_rng(0), a_small_pair.fixed.grid
    seeds = np.zeros(grid.shape, np.int16)
    seeds.flat[rng.choice(seeds.size, 600, replace=False)] = rng.choice(np.arange(1, 14176), 600, replace=False)
    parcels = seeds[*ndimage.distance_transform_edt(seeds == 0, return_distances=False, return_indices=True)]
    assert len(as_labels(Volume(parcels, grid), "atlas", grid).segments) == 600

    dense, scan = a_small_pair.fixed_dense.values.astype(float), a_small_pair.fixed.values
    blurred, wide = (ndimage.gaussian_filter(dense, sigma) for sigma in (0.7, 5))
    softmax = blurred + rng.random(grid.shape) * 1e-4
    bytes_of = [(255 * soft / soft.max()).astype(np.uint8) for soft in (blurred, wide)]
    for values in (parcels, blurred, wide, softmax, *bytes_of, np.where(blurred, blurred, np.nan), scan * dense):
        np.testing.assert_array_equal(as_mask(Volume(values, grid), "mask", grid).values, values > 0)
    for values in (scan / scan.max(), (scan / scan.max() * 255).astype(np.uint8), scan - 1000):
        with pytest.raises(InputError, match="values of a scan"):
            as_mask(Volume(values, grid), "mask", grid)


def test_an_image_that_could_be_either_is_not_guessed():
    with pytest.raises(InputError, match="say which"):
        is_label_map(blocks(2))


def test_carrying_a_scan_does_not_load_torch(a_result, tmp_path):
    sitk.WriteImage(guidedmorph.to_itk(ramp(MOVING)), tmp_path / "in.nrrd")
    code = "import sys, guidedmorph; guidedmorph.apply(*sys.argv[1:]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, a_result, tmp_path / "in.nrrd"], check=True)
