import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import vtk
from numpy.testing import assert_allclose, assert_array_equal
from Testing.geometry.awkward import itk_image
from Testing.series.test_phases import STILL, noise, shift
from vtk.util.numpy_support import vtk_to_numpy

import guidedmorph
from guidedmorph.cli.main import main
from guidedmorph.geometry.volume import Volume
from guidedmorph.io.images import write_volume
from guidedmorph.io.nrrd import write_nrrd
from guidedmorph.io.series import is_series, read_frames, write_sequence

pytestmark = pytest.mark.both

STORED = Path(__file__).parent / "stored"
PHASES = noise(3)


def command(*arguments):
    return main([str(argument) for argument in arguments])


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert one.grid.matches(other.grid)
        assert_array_equal(one.values, other.values)


def joined(step_s):
    return sitk.JoinSeries([itk_image(phase.values, phase.grid) for phase in PHASES], 0, step_s)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.NII", "a.nrrd"])
@pytest.mark.parametrize(("step_s", "times_s"), [(60, (0, 60, 120)), (1, None)])
def test_a_4d_file_gives_its_phases_and_times(name, step_s, times_s, tmp_path):
    sitk.WriteImage(joined(step_s), tmp_path / name.lower())
    for source in ((tmp_path / name.lower()).rename(tmp_path / name), joined(step_s)):
        assert is_series(source)
        phases, found_s = read_frames(source, "series")
        assert_same(phases, PHASES)
        assert found_s == times_s


def test_a_truncated_4d_file_is_refused(tmp_path):
    path = tmp_path / "a.nii"
    sitk.WriteImage(joined(60), path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(guidedmorph.InputError, match="truncated"):
        guidedmorph.correct_phases(path)


@pytest.mark.parametrize(
    ("tag", "unit", "times_s"), [("TriggerTime", "ms", (0, 90.5, 200)), ("EchoTime", "ms", None), ("NA", "na", None)]
)
def test_a_multivolume_gives_its_labels_if_they_are_times(tag, unit, times_s, tmp_path):
    keys = {"FrameLabels": "0.0,90500.0,200000.0", "FrameIdentifyingDICOMTagName": tag}
    keys = {f"MultiVolume.{key}": text for key, text in (keys | {"FrameIdentifyingDICOMTagUnits": unit}).items()}
    write_nrrd(tmp_path / "a.nrrd", [np.stack([p.values for p in PHASES], -1)], PHASES[0].grid, kind="list", keys=keys)
    phases, found_s = read_frames(tmp_path / "a.nrrd", "series")
    assert_same(phases, PHASES)
    assert found_s == times_s


@pytest.mark.slicer
def test_slicer_reads_our_sequence_and_we_read_slicers(tmp_path):
    import slicer

    write_sequence(tmp_path / "ours.seq.nrrd", PHASES, (0.0, 90.5, 200.0))
    scene = slicer.vtkMRMLScene()
    sequence, storage = map(scene.AddNewNodeByClass, ("vtkMRMLSequenceNode", "vtkMRMLVolumeSequenceStorageNode"))
    storage.SetFileName(str(tmp_path / "ours.seq.nrrd"))
    assert storage.ReadData(sequence)
    assert (sequence.GetIndexName(), sequence.GetIndexUnit(), sequence.GetNthIndexValue(1)) == ("time", "s", "90.5")
    last, matrix = sequence.GetNthDataNode(2), vtk.vtkMatrix4x4()
    last.GetIJKToRASMatrix(matrix)
    # Slicer reverses the slices of a left-handed grid, such as this one.
    grid = PHASES[0].grid.parallel((0, 0, PHASES[0].grid.size[2] - 1), PHASES[0].grid.size, (1, 1, -1))
    flipped = [Volume(phase.values[::-1], grid) for phase in PHASES]
    assert_allclose(np.reshape(matrix.GetData(), (4, 4)), grid.ijk_to_ras, atol=1e-4)
    assert_array_equal(vtk_to_numpy(last.GetImageData().GetPointData().GetScalars()), flipped[2].values.ravel())
    sequence.SetIndexUnit("ms")
    storage.SetFileName(str(tmp_path / "theirs.seq.nrrd"))
    assert storage.WriteData(sequence)
    phases, times_s = read_frames(tmp_path / "theirs.seq.nrrd", "series")
    assert_same(phases, flipped)
    assert times_s == (0, 0.0905, 0.2)


@pytest.fixture
def files(tmp_path):
    """Three phases, a lesion and the 4D file. Their folder's name stands for a patient's."""
    place = tmp_path / "Doe"
    place.mkdir()
    lesion = Volume(np.pad(np.ones((4, 6, 6), np.uint8), ((4, 4), (10, 10), (12, 12))), PHASES[0].grid)
    names = ("pre.nrrd", "post.nrrd", "series.nrrd", "lesion.nrrd")
    for name, volume in zip(names, (*noise(3, "float32"), lesion), strict=True):
        write_volume(place / name, volume)
    sitk.WriteImage(joined(60), place / "dce.nii.gz")
    return [place / name for name in (*names, "dce.nii.gz")]


def test_each_phase_keeps_its_own_result_beside_the_series(files, the_fits_are, tmp_path, capsys):
    pre, post, named_series, lesion, dce = files
    the_fits_are(*[STILL] * 4, (STILL, 0.0))
    preset = ("--preset", "breast-phases")
    assert command("register", pre, *preset, post, "--fixed-lesions", lesion, "--out", tmp_path / "a") == 0
    assert "Enhancement after correction" in capsys.readouterr().out
    assert (tmp_path / "a/displacement.nrrd").exists()
    assert_same([guidedmorph.load(tmp_path / "a").warped], noise(2, "float32")[1:])
    assert len(guidedmorph.load_series(tmp_path / "a").phases) == 2
    assert command("register", pre, post, named_series, *preset, "--out", tmp_path / "b") == 0
    assert {path.name for path in (tmp_path / "b").iterdir()} == {"1-post", "2-series", "series"}
    assert command("register", dce, "--reference", 1, "--out", tmp_path / "c") == 3
    assert {path.name for path in (tmp_path / "c").iterdir()} == {"phase-0", "phase-2", "series"}
    series = guidedmorph.load_series(tmp_path / "c")
    assert (series.reference, series.times_s, series.verdict) == (1, (0, 60, 120), "failed")


def test_a_study_is_given_as_4d_files_or_as_lists(files, the_fits_are, tmp_path, capsys):
    pre, post, other, lesion, dce = files
    the_fits_are(*[STILL] * 4, shift(PHASES[0].grid, (1, 0, 0)), *[STILL] * 7)
    lesions = ("--fixed-lesions", lesion, "--moving-lesions", lesion)
    assert command("register", dce, dce, *lesions, "--out", tmp_path / "a") == 0
    printed = capsys.readouterr().out
    assert "drove the fit" in printed and "Longest diameter" in printed
    (prior,) = guidedmorph.load_study(tmp_path / "a").priors
    assert_same([guidedmorph.load(tmp_path / "a").warped], [prior.result.warped])
    assert_array_equal(prior.series.phases[2].values[..., :-1], PHASES[2].values[..., 1:])

    lists = ("--fixed-phases", post, "--moving-phases", post, "--moving-phases")
    lists += ("--moving-others", "--moving-others", other)
    assert command("register", pre, pre, dce, *lists, "--out", tmp_path / "b") == 0
    priors = guidedmorph.load_study(tmp_path / "b").priors
    assert [(len(prior.series.phases), len(prior.series.others)) for prior in priors] == [(2, 0), (3, 1)]
    written = [path for place in "ab" for path in (tmp_path / place).rglob("*") if path.is_file()]
    assert not any(b"Doe" in path.read_bytes() for path in written)


def test_the_stored_series_opens_whole(tmp_path):
    series = guidedmorph.load_series(STORED / "series-v1")
    phases = noise(2, size=(6, 5, 4))
    assert (series.times_s, series.reference, series.verdict) == ((0, 90.5), 0, "good")
    assert_array_equal(series.phases[1].values[..., :-1], phases[1].values[..., 1:])
    assert_array_equal(series.subtractions[1].values[..., :-1], phases[1].values[..., 1:] - phases[0].values[..., :-1])
    assert_allclose(series.registrations[1].forward.affine_ras, shift(phases[0].grid, (1, 0, 0)))
    assert len(series.report["curves"][0]["after"]["mean"]) == 2

    newer = shutil.copytree(STORED / "series-v1", tmp_path / "newer")
    (newer / "report.json").write_text(json.dumps(series.report | {"layout_version": 2}))
    with pytest.raises(guidedmorph.InputError, match="newer than this release"):
        guidedmorph.load_series(newer)


def test_the_stored_study_opens_whole():
    study = guidedmorph.load_study(STORED / "study-v1")
    phases = noise(5, size=(6, 5, 4))
    phases[2] = Volume(2 * phases[0].values, phases[0].grid)
    (prior,) = study.priors
    assert_same(study.current.phases, phases[:2])
    assert_same([*prior.series.phases, *prior.series.others], phases[2:])
    assert prior.partners == {0: 0, 1: 1} and prior.series.times_s == (0, 80)
    assert_allclose(prior.differences[1].values, phases[1].values - phases[3].values / 2, atol=0.01)
    assert prior.result.unmatched.segments[0].name == "not matched" and prior.result.doubt.values.max() == 0.5
    assert prior.result.labels[0].layers[0].values.sum() == 8


def test_a_series_folder_is_not_mistaken_for_a_pairs_result():
    folder, point = STORED / "series-v1", guidedmorph.Points.from_ras([[0, 0, 0]])
    for use in (
        lambda: guidedmorph.load(folder),
        lambda: guidedmorph.apply(folder, point),
        lambda: guidedmorph.register(*PHASES[:2], previous=folder, drive_points=(point, point)),
    ):
        with pytest.raises(guidedmorph.InputError, match="whole series or study"):
            use()
