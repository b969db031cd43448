"""An ultrasound in colour channels, or without its geometry."""

import struct

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from Testing.geometry.awkward import itk_image
from Testing.prostate.known import voxels_ras

import guidedmorph
from guidedmorph import InputError, Points
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.volume import Volume
from guidedmorph.io.nrrd import write_nrrd
from guidedmorph.job import read_job
from guidedmorph.prostate.ultrasound import read_ultrasound

GREY = np.random.default_rng(0).integers(0, 256, (5, 6, 7), np.uint8)
GRID = Grid.from_lps((7, 6, 5), (3, 4, 5), (0.5, 0.6, 0.7), np.eye(3))


def bare_nrrd(path, values, fields=""):
    sizes = " ".join(map(str, values.shape[::-1]))
    header = f"NRRD0004\ntype: uint8\ndimension: 3\nsizes: {sizes}\nencoding: raw\n{fields}\n"
    path.write_bytes(header.encode() + values.astype(np.uint8).tobytes())
    return path


@pytest.mark.parametrize(("kind", "channels"), [("RGB-color", 3), ("vector", 3), ("RGBA-color", 4)])
def test_grey_in_colour_channels_is_that_grey(tmp_path, kind, channels):
    write_nrrd(tmp_path / "us.nrrd", [np.stack([GREY, GREY, GREY, GREY * 0 + 255][:channels], -1)], GRID, kind=kind)
    for source in (tmp_path / "us.nrrd", sitk.ReadImage(tmp_path / "us.nrrd")):
        scan, _ = read_ultrasound(source)
        assert_array_equal(scan.values, GREY)
        assert scan.grid.matches(GRID)


def test_doppler_colour_becomes_brightness_but_three_frames_are_no_colour(tmp_path):
    colours = np.stack([GREY] * 3, -1)
    colours[2, 2, 2] = (255, 0, 0)
    write_nrrd(tmp_path / "us.nrrd", [colours], GRID, kind="RGB-color")
    scan, _ = read_ultrasound(tmp_path / "us.nrrd")
    assert (scan.values[2, 2, 2], np.count_nonzero(scan.values != GREY)) == (76, 1)
    write_nrrd(tmp_path / "us.seq.nrrd", [colours], GRID, kind="list")
    with pytest.raises(InputError, match="4D series"):
        read_ultrasound(tmp_path / "us.seq.nrrd")


def test_what_a_file_does_not_state_is_asked_for(tmp_path):
    for name in ("us.tif", "us.nii", "us.mha"):
        sitk.WriteImage(itk_image(GREY, GRID), tmp_path / name)
    for name in ("us.nii", "us.mha"):
        assert read_ultrasound(tmp_path / name)[0].grid.matches(GRID)
    nifti = bytearray((tmp_path / "us.nii").read_bytes())
    struct.pack_into("<hh", nifti, 252, 0, 0)  # qform_code and sform_code
    (tmp_path / "us.nii").write_bytes(nifti)
    for path in (tmp_path / "us.tif", bare_nrrd(tmp_path / "bare.nrrd", GREY)):
        with pytest.raises(
            InputError, match=r"its spacing or orientation; give --fixed-spacing .* --fixed-orientation"
        ):
            read_ultrasound(path)
        scan, _ = read_ultrasound(path, (0.5, 0.6, 0.7), "rsp")
        assert_array_equal(scan.values, GREY)
        assert_allclose(scan.grid.ijk_to_ras[:3, :3], [[0.5, 0, 0], [0, 0, -0.7], [0, 0.6, 0]])
    for path in (tmp_path / "us.nii", bare_nrrd(tmp_path / "spaced.nrrd", GREY, "spacings: 0.5 0.6 0.7\n")):
        with pytest.raises(InputError, match="does not state its orientation; give --fixed-orientation"):
            read_ultrasound(path)
        assert_allclose(read_ultrasound(path, None, "LPS")[0].grid.ijk_to_ras[:3, :3], GRID.ijk_to_ras[:3, :3])


@pytest.mark.parametrize(
    ("spacing", "orientation"),
    [((1, 1), None), (0, None), ("fine", None), (np.nan, None), (None, "LRS"), (None, "LP"), (None, "XYZ")],
)
def test_an_impossible_correction_is_refused(spacing, orientation):
    with pytest.raises(InputError, match="cannot be"):
        read_ultrasound(Volume(GREY, GRID), spacing, orientation)


def test_outlines_and_points_follow_a_mirrored_and_rescaled_file_to_their_true_places(a_prostate):
    true = a_prostate.fixed.grid
    wrong = true.parallel((0, 0, 0), true.size, (-1, 0.5, 2))
    letters = "".join("RASLPI"[np.abs(axis).argmax() + 3 * (axis.sum() < 0)] for axis in true.axes_ras.T[::-1])
    points = Points(wrong.to_ras(true.to_ijk(a_prostate.fixed_points.ras)))
    cut = (slice(2, 44), slice(1, 55), slice(5, 80))
    job = read_job(
        Volume(a_prostate.fixed.values, wrong),
        a_prostate.moving,
        preset="prostate",
        fixed_mask=Volume(a_prostate.fixed_gland.values[cut], wrong.block(cut)),
        moving_mask=a_prostate.moving_gland,
        fixed_spacing=true.spacing_mm,
        fixed_orientation=letters,
        fixed_points=Points(points.ras[:5]),
        moving_points=Points(a_prostate.moving_points.ras[:5]),
        drive_points=(Points(points.ras[5:8]), Points(a_prostate.moving_points.ras[5:8])),
        cores=points,
    )
    assert job.pair.fixed.grid.matches(true)
    assert_allclose(voxels_ras(job.pair.fixed_mask).mean(0), voxels_ras(a_prostate.fixed_gland).mean(0), atol=0.02)
    assert_allclose(job.biopsy.cores.ras, a_prostate.fixed_points.ras)
    assert_allclose(job.fixed_points.ras, a_prostate.fixed_points.ras[:5])
    assert_allclose(job.pair.drive_points[0].ras, a_prostate.fixed_points.ras[5:8])


def test_a_corrected_result_says_so_and_holds_the_scan_in_those_coordinates(a_prostate, fuse, tmp_path):
    true, out = a_prostate.fixed.grid, tmp_path / "out"
    scan = Volume(a_prostate.fixed.values, true.parallel((0, 0, 0), true.size, 2))
    outline = bare_nrrd(tmp_path / "outline.nrrd", a_prostate.fixed_gland.values)
    fuse(scan, fixed_mask=outline, fixed_spacing=true.spacing_mm, targets=a_prostate.moving_targets, out=out)
    assert_allclose(sitk.ReadImage(out / "ultrasound-corrected.nrrd").GetSpacing(), true.spacing_mm)
    for name in ("targets.csv", "gland-mri.stl", "gland.seg.nrrd"):
        assert b"corrected ultrasound" in (out / name).read_bytes()
    with pytest.raises(InputError, match="ambiguous"):
        guidedmorph.apply(out, a_prostate.fixed_targets, inverse=True)
    with pytest.raises(InputError, match="another size than its scan"):
        fuse(fixed_mask=bare_nrrd(outline, a_prostate.fixed_gland.values[1:]))
    with pytest.raises(InputError, match="MRI's file does not state"):
        fuse(moving=outline)


@pytest.mark.parametrize("step", [(1, 1, 0.93), (-1, 1, 1), (0.5, 0.5, 0.5)])
def test_an_outline_that_is_already_corrected_is_not_corrected_twice(a_prostate, fuse, tmp_path, step):
    true, cut = a_prostate.fixed.grid, (slice(2, 44), slice(1, 55), slice(5, 80))
    scan = Volume(a_prostate.fixed.values, true.parallel((0, 0, 0), true.size, step))
    letters = "".join("RASLPI"[np.abs(axis).argmax() + 3 * (axis.sum() < 0)] for axis in true.axes_ras.T[::-1])
    options = {"fixed_spacing": true.spacing_mm, "fixed_orientation": letters, "fixed_segments": 1}
    drawn = fuse(scan, fixed_mask=Volume(a_prostate.fixed_gland.values[cut], true.block(cut)), out=tmp_path, **options)
    exported = fuse(scan, fixed_mask=tmp_path / "gland.seg.nrrd", **options)
    for result in (drawn, exported):
        centre_ras = voxels_ras(result.fusion.fixed_gland).mean(0)
        assert_allclose(centre_ras, voxels_ras(a_prostate.fixed_gland).mean(0), atol=0.2)


def test_a_rerun_that_corrects_the_spacing_keeps_the_cores_on_their_voxels(a_prostate, fuse, tmp_path):
    true, cores_ras = a_prostate.fixed.grid, a_prostate.fixed_targets.ras
    wrong = true.parallel((0, 0, 0), true.size, (1, 1, 1.1))
    scan, gland = (Volume(volume.values, wrong) for volume in (a_prostate.fixed, a_prostate.fixed_gland))
    fuse(scan, fixed_mask=gland, cores=Points(wrong.to_ras(true.to_ijk(cores_ras))), out=tmp_path)
    again = fuse(scan, fixed_mask=gland, fixed_spacing=true.spacing_mm, out=tmp_path)
    assert_allclose(again.fusion.cores.ras, cores_ras)
    assert fuse(Volume(scan.values // 2, true), out=tmp_path).fusion.cores is None
