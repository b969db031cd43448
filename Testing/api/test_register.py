import gc
import itertools
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from Testing.geometry.awkward import about_centre, itk_image, oblique_grid

import guidedmorph
from guidedmorph import Points, Settings
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import apply_matrix, translation
from guidedmorph.geometry.volume import Volume
from guidedmorph.inputs import as_matrix_ras
from guidedmorph.job import read_job

ALWAYS = {"report.json", "result.npz", "transform.h5", "transform-inverse.h5", "displacement.nrrd"}


@pytest.fixture(scope="module")
def written(its_files, tmp_path_factory):
    out = tmp_path_factory.mktemp("result")
    result = guidedmorph.register(
        its_files.fixed,
        its_files.moving,
        labels=[its_files.moving_dense],
        fixed_labels=[its_files.fixed_dense],
        fixed_points=its_files.fixed_points,
        moving_points=its_files.moving_points,
        out=out,
    )
    return result, out


@pytest.fixture
def a_tiny_scan():
    rng = np.random.default_rng(0)
    grid = oblique_grid(rng, (20, 16, 8), (0.7, 0.9, 3))
    return Volume(ndimage.gaussian_filter(rng.random(grid.shape, np.float32), 1), grid)


def mapped(transform, points):
    return np.array([transform.TransformPoint(point) for point in points])


def field_in(out):
    return sitk.DisplacementFieldTransform(sitk.ReadImage(out / "displacement.nrrd", sitk.sitkVectorFloat64))


def test_the_saved_transform_brings_the_landmarks_together_in_itk(written, a_small_pair):
    result, out = written
    fixed, moving = a_small_pair.fixed_points.lps, a_small_pair.moving_points.lps
    error_mm = np.linalg.norm(mapped(sitk.ReadTransform(out / "transform.h5"), fixed) - moving, axis=1).mean()
    assert error_mm < np.linalg.norm(fixed - moving, axis=1).mean() / 4
    assert result.report["tre_mm"]["after"]["mean"] == pytest.approx(error_mm, abs=1e-3)


def test_every_form_of_the_transform_agrees(written):
    result, out = written
    fixed = Points(result.registration.forward.grid.voxel_centres_ras()[::6, ::5, ::5].reshape(-1, 3))
    expected = Points(result.registration.fixed_to_moving(fixed.ras)).lps
    in_memory = sitk.DisplacementFieldTransform(sitk.Cast(result.itk_displacement(), sitk.sitkVectorFloat64))
    for transform in (sitk.ReadTransform(out / "transform.h5"), field_in(out), result.itk_transform(), in_memory):
        assert_allclose(mapped(transform, fixed.lps), expected, atol=1e-3)


@pytest.mark.slicer
@pytest.mark.parametrize("name", ["transform.h5", "displacement.nrrd"])
def test_slicer_reads_the_saved_transform_in_the_right_direction(written, a_small_pair, name):
    import slicer

    result, out = written
    scene = slicer.vtkMRMLScene()
    node = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    storage = scene.AddNewNodeByClass("vtkMRMLTransformStorageNode")
    storage.SetFileName(str(out / name))
    assert storage.ReadData(node)
    grid = result.registration.forward.grid
    fixed = grid.to_ras(grid.to_ijk(a_small_pair.fixed_points.ras).round())  # a voxel's vector needs no interpolation
    reached = mapped(node.GetTransformFromParent(), fixed)
    assert_allclose(reached, result.registration.fixed_to_moving(fixed), atol=1e-3)


def test_the_field_is_the_same_when_written_in_many_slabs(its_files, monkeypatch, tmp_path):
    monkeypatch.setattr("guidedmorph.geometry.sampling._THREAD_SLAB_VOXELS", 3 * 56 * 44)
    result = guidedmorph.register(its_files.fixed, its_files.moving, stop_after="stage1", out=tmp_path)
    monkeypatch.undo()
    in_slabs, whole = sitk.ReadImage(tmp_path / "displacement.nrrd"), result.itk_displacement()
    assert_allclose(sitk.GetArrayFromImage(in_slabs), sitk.GetArrayFromImage(whole), atol=1e-4)


def test_the_saved_inverse_undoes_the_transform(written, a_small_pair):
    there, back = (sitk.ReadTransform(written[1] / name) for name in ("transform.h5", "transform-inverse.h5"))
    fixed = a_small_pair.fixed_points.lps
    assert_allclose(mapped(back, mapped(there, fixed)), fixed, atol=0.1)


def test_itk_reproduces_the_warped_volume(written, its_files):
    ours = sitk.ReadImage(written[1] / "warped.nrrd", sitk.sitkFloat32)
    moving = sitk.ReadImage(its_files.moving, sitk.sitkFloat32)
    theirs = sitk.Resample(moving, sitk.ReadImage(its_files.fixed), sitk.ReadTransform(written[1] / "transform.h5"))
    assert np.quantile(np.abs(sitk.GetArrayFromImage(ours - theirs)), 0.9995) <= 0.6


def test_the_report_is_strict_json_without_paths_or_names(written, a_small_pair):
    result, out = written
    text = (out / "report.json").read_text()
    report = json.loads(text, parse_constant=pytest.fail)
    assert report == result.report
    assert {"read", "stage2", "warp", "check", "write"} <= report["seconds"].keys()
    assert {"guidedmorph", "torch", "numpy", "python"} <= report["versions"].keys()
    assert (Settings(**report["settings"]), report["format_version"]) == (Settings(), 1)
    assert not any(private in text for private in ("Doe", "fixed_dense", str(out), a_small_pair.fixed_points.names[0]))


def test_a_written_result_loads_as_it_was_returned(written):
    result, out = written
    loaded = guidedmorph.load(out)
    assert loaded.report == result.report
    assert_array_equal(loaded.warped.values, result.warped.values)
    assert_array_equal(loaded.labels[0].layers[0].values, result.labels[0].layers[0].values)
    assert loaded.itk_transform(inverse=True).GetParameters() == result.itk_transform(inverse=True).GetParameters()


def test_the_command_line_and_itk_images_give_the_same_field(written, its_files, a_command, tmp_path):
    ran = a_command("register", its_files.fixed, its_files.moving, "--out", tmp_path)
    from_images = guidedmorph.register(sitk.ReadImage(its_files.fixed), sitk.ReadImage(its_files.moving))
    expected = sitk.GetArrayFromImage(written[0].itk_displacement())
    assert ran.status == 0
    assert not ran.imported & {"scipy", "PIL", "matplotlib"}
    assert_allclose(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "displacement.nrrd")), expected, atol=1e-3)
    assert_allclose(sitk.GetArrayFromImage(from_images.itk_displacement()), expected, atol=1e-3)


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha"])
@pytest.mark.slow
def test_each_format_gives_the_same_field(written, its_files, a_small_pair, suffix, tmp_path):
    for name in ("fixed", "moving"):
        sitk.WriteImage(sitk.ReadImage(getattr(its_files, name)), tmp_path / f"{name}{suffix}")
    result = guidedmorph.register(tmp_path / f"fixed{suffix}", tmp_path / f"moving{suffix}")
    points = a_small_pair.fixed_points.lps
    assert_allclose(mapped(result.itk_transform(), points), mapped(written[0].itk_transform(), points), atol=0.05)


@pytest.mark.parametrize("shift_lps", [(3, -5, 7), (1, 2, 3), (-12, 30, 0.25)])
def test_a_shift_is_saved_in_lps_millimetres(a_tiny_scan, the_solver_finds, shift_lps, tmp_path):
    the_solver_finds(translation(np.multiply(shift_lps, (-1, -1, 1))))
    guidedmorph.register(a_tiny_scan, a_tiny_scan, out=tmp_path)
    field = sitk.ReadImage(tmp_path / "displacement.nrrd")
    assert (field.GetPixelID(), field.GetSize()) == (sitk.sitkVectorFloat32, (20, 16, 8))
    assert_allclose(field.GetSpacing(), (0.7, 0.9, 3))
    assert_allclose(sitk.GetArrayFromImage(field) - shift_lps, 0, atol=1e-5)
    assert_allclose(sitk.ReadTransform(tmp_path / "transform.h5").TransformPoint((0, 0, 0)), shift_lps)
    assert_allclose(sitk.ReadTransform(tmp_path / "transform-inverse.h5").TransformPoint(shift_lps), 0, atol=1e-9)


@pytest.mark.parametrize(("warp", "labels", "points", "write"), list(itertools.product((False, True), repeat=4)))
def test_every_combination_of_outputs_works(a_tiny_scan, the_solver_finds, warp, labels, points, write, tmp_path):
    the_solver_finds(np.eye(4))
    centre = Points.from_ras(a_tiny_scan.grid.centre_ras) if points else None
    result = guidedmorph.register(
        a_tiny_scan,
        a_tiny_scan,
        warp=warp,
        labels=[Volume(a_tiny_scan.values > 0.5, a_tiny_scan.grid)] * labels,
        fixed_points=centre,
        moving_points=centre,
        out=tmp_path if write else None,
    )
    optional = {"warped.nrrd": warp, "warped-labels-1.nrrd": labels}
    expected = ALWAYS | {name for name, wanted in optional.items() if wanted} if write else set()
    assert set(os.listdir(tmp_path)) == set(result.report["files"]) == expected
    assert (result.warped is not None, len(result.labels), "tre_mm" in result.report) == (warp, labels, points)


def test_the_chosen_outputs_replace_the_earlier_ones(a_tiny_scan, the_solver_finds, tmp_path):
    the_solver_finds(np.eye(4))
    labels = Volume(a_tiny_scan.values > 0.5, a_tiny_scan.grid)
    for outputs, expected in (
        ("Transforms, labels", {"transform.h5", "transform-inverse.h5", "warped-labels-1.nrrd"}),
        (["displacement", "warped"], {"displacement.nrrd", "warped.nrrd"}),
        ([], set()),
    ):
        result = guidedmorph.register(
            a_tiny_scan, a_tiny_scan, labels=labels, fixed_labels=labels, outputs=outputs, out=tmp_path
        )
        assert set(os.listdir(tmp_path)) == {"report.json", "result.npz", *expected}
        assert result.report["labels"][0]["after"]["dice"] == 1
    assert guidedmorph.load(tmp_path).warped is None


def test_labels_that_were_corrected_in_place_are_never_lost(a_tiny_scan, the_solver_finds, tmp_path):
    the_solver_finds(np.eye(4))
    labels = Volume(a_tiny_scan.values > 0.5, a_tiny_scan.grid)
    for _ in range(2):
        guidedmorph.register(a_tiny_scan, a_tiny_scan, labels=labels, out=tmp_path)
    path = tmp_path / "warped-labels-1.nrrd"
    sitk.WriteImage(sitk.ReadImage(path) * 2, path)
    with pytest.raises(guidedmorph.InputError, match="has been edited"):
        guidedmorph.register(a_tiny_scan, a_tiny_scan, labels=labels, out=tmp_path)
    guidedmorph.register(a_tiny_scan, a_tiny_scan, out=tmp_path)
    assert sitk.GetArrayFromImage(sitk.ReadImage(path)).max() == 2


@pytest.mark.parametrize(
    ("moving", "cause"),
    [
        (np.ones((5, 5, 5)), "cannot be a ndarray"),
        (Volume(np.ones((5, 5, 5), complex), Grid((5, 5, 5), np.eye(4))), "one real number"),
        (Volume(np.ones((5, 5, 5)), Grid((5, 5, 6), np.eye(4))), "one real number"),
        (Volume(np.ones((5, 5, 5)), Grid((5, 5, 5), np.diag([1, 1, 0, 1]))), "no valid spacing"),
        (sitk.Image((5, 5), sitk.sitkInt16), "is 2D"),
    ],
)
def test_bad_images_in_memory_are_refused_as_files_are(a_tiny_scan, moving, cause):
    with pytest.raises(guidedmorph.InputError, match=cause):
        guidedmorph.register(a_tiny_scan, moving)


def test_progress_runs_from_reading_to_writing_and_never_back(its_files, tmp_path):
    seen = []
    guidedmorph.register(
        its_files.fixed, its_files.moving, stop_after="affine", out=tmp_path, on_progress=lambda *at: seen.append(at)
    )
    names, shares = zip(*seen, strict=True)
    assert (names[0], names[-1]) == ("read", "write")
    assert list(shares) == sorted(shares)


def test_arguments_override_the_settings(a_tiny_scan):
    job = read_job(a_tiny_scan, a_tiny_scan, settings=Settings(smoothness=2, stop_after="rigid"), stop_after="affine")
    assert job.settings == Settings(smoothness=2, stop_after="affine")


@pytest.mark.parametrize("suffix", [".tfm", ".h5", ".mat"])
def test_an_initial_transform_is_read_with_its_centre(suffix, tmp_path):
    turn = sitk.Euler3DTransform((10, -20, 30), 0.2, -0.1, 0.5, (40, 5, -8))
    sitk.WriteTransform(turn, tmp_path / f"initial{suffix}")
    points = Points.from_lps([[1, 2, 3], [-50, 80, 10]])
    for source in (turn, tmp_path / f"initial{suffix}"):
        reached = Points(apply_matrix(as_matrix_ras(source, "initial transform"), points.ras))
        assert_allclose(reached.lps, mapped(turn, points.lps), atol=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's figures from /proc")
@pytest.mark.parametrize("count", [20, pytest.param(200, marks=pytest.mark.slow)])
def test_memory_and_the_temporary_folder_stay_flat_over_many_pairs(count, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    grid = oblique_grid(rng, (16, 14, 10), (5, 6, 8))

    def use_after(pairs):
        for number in range(pairs):
            values = ndimage.gaussian_filter(rng.random(grid.shape, np.float32), 1)
            sitk.WriteImage(itk_image(values, grid), tmp_path / "fixed.nrrd")
            moving = Volume(values, grid.moved(about_centre(np.eye(3), (2, -1, 1))))
            stage = "stage2" if number % 10 == 0 else "affine"  # which takes a fifth of the time
            guidedmorph.register(
                tmp_path / "fixed.nrrd", moving, preset="general", stop_after=stage, out=tmp_path / "out"
            )
        gc.collect()
        resident_mb = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
        return np.array([resident_mb, len(gc.get_objects()), len(os.listdir("/proc/self/fd"))])

    settled = use_after(12)
    megabytes, objects, open_files = use_after(count) - settled
    assert (megabytes < 10, objects < 16, open_files) == (True, True, 0), (megabytes, objects)
    assert not os.listdir(temporary)
    assert set(os.listdir(tmp_path / "out")) == ALWAYS | {"warped.nrrd"}


@pytest.mark.parametrize(("name", "what"), [("moving_mask", "moving mask"), ("labels", "moving label map")])
def test_a_wrong_path_is_refused_before_any_scan_is_read(its_files, name, what, tmp_path, monkeypatch):
    monkeypatch.setattr("guidedmorph.io.images.read_voxels", lambda *_: pytest.fail("A scan was read."))
    with pytest.raises(guidedmorph.InputError, match=f"The {what} does not exist"):
        guidedmorph.register(its_files.fixed, its_files.moving, **{name: tmp_path / "none.nrrd"})
