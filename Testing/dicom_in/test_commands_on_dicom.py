import json
import re
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from Testing.dicom_in import phantoms
from Testing.dicom_in.phantoms import as_stored, noise, phases_of, write_series
from Testing.prostate.known import true_solution

import guidedmorph
from guidedmorph.cli.main import main
from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io.images import write_volume
from guidedmorph.io.points import write_points
from guidedmorph.io.segmentations import write_segmentation
from guidedmorph.io.series import write_sequence
from guidedmorph.prostate_phantom import prostate_pair
from guidedmorph.training.identity import voxel_digest

STORED = Path(__file__).parents[1]


@pytest.fixture
def a_study(a_small_pair, tmp_path):
    write_series(tmp_path / "study", phases_of(as_stored(a_small_pair.fixed), 2), (0, 90), SeriesNumber=5)
    write_series(tmp_path / "study", a_small_pair.moving, SeriesNumber=6)
    return tmp_path / "study"


def test_a_pair_a_series_and_a_study_are_registered_from_dicom(a_study, a_small_pair, tmp_path, the_solver_finds):
    the_solver_finds(np.eye(4))
    five, six = f"{a_study}::series=5", f"{a_study}::series=6"
    assert main(["register", f"{five}::phase=1", six, "--out", str(tmp_path / "pair")]) == 0
    assert main(["apply", str(tmp_path / "pair"), six, "--out", str(tmp_path / "a.nrrd")]) == 0
    warped, carried = (sitk.ReadImage(tmp_path / name) for name in ("pair/warped.nrrd", "a.nrrd"))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(warped), sitk.GetArrayFromImage(carried))
    assert main(["register", five, "--out", str(tmp_path / "dce")]) == 0
    assert guidedmorph.inspect(tmp_path / "dce/series/phases.seq.nrrd")["times_s"] == [0, 90]
    assert main(["register", f"{five}::phase=all", six, "--out", str(tmp_path / "visits")]) == 0
    assert guidedmorph.inspect(tmp_path / "visits/study")["holds"] == "study"


def test_no_output_goes_into_or_over_an_input_series(a_study, tmp_path, capsys):
    before = {path: path.read_bytes() for path in a_study.iterdir()}
    one = next(a_study.glob("6-*"))
    (tmp_path / "link").symlink_to(a_study)
    for moving in (f"{a_study}::series=6", str(one)):
        for out in (a_study, a_study / "new" / "result", tmp_path / "link" / "result"):
            assert main(["register", moving, moving, "--out", str(out)]) == 2
            assert "inside the folder of a DICOM input" in capsys.readouterr().err
    write_series(
        tmp_path / "small",
        Volume(
            noise(size=(6, 5, 4)).values,
            guidedmorph.load(STORED / "file_formats/stored/result-v1").registration.inverse.grid,
        ),
    )
    with pytest.raises(InputError, match="inside the folder of a DICOM input"):
        guidedmorph.apply(
            STORED / "file_formats/stored/result-v1", tmp_path / "small", out=tmp_path / "small/a.nrrd", kind="scan"
        )
    assert before == {path: path.read_bytes() for path in a_study.iterdir()}


def test_an_ultrasound_without_geometry_is_outlined_and_fused_with_a_dicom_mri(tmp_path, monkeypatch):
    pair = prostate_pair(2, small=True)
    monkeypatch.setattr("guidedmorph.running.solve", lambda given, settings, steps: true_solution(given, pair))
    grey = (pair.fixed.values * (255 / pair.fixed.values.max())).clip(0).astype(np.uint8)
    clip = phantoms.save(tmp_path / "us" / "clip", phantoms.ultrasound(np.stack([grey] * 3, -1)))
    write_series(tmp_path / "t2", pair.moving)
    with pytest.raises(InputError, match="give --fixed-spacing"):
        guidedmorph.outline_gland(clip, pair.fixed_points, modality="ultrasound")
    unplaced = Volume(pair.fixed_gland.values, Grid.from_lps(pair.fixed.grid.size, (0, 0, 0), (1, 1, 1), np.eye(3)))
    result = guidedmorph.register(
        clip,
        tmp_path / "t2",
        preset="prostate",
        fixed_mask=unplaced,
        moving_mask=pair.moving_gland,
        fixed_spacing=pair.fixed.grid.spacing_mm.tolist(),
        fixed_orientation="LPS",
    )
    np.testing.assert_allclose(result.registration.forward.grid.spacing_mm, pair.fixed.grid.spacing_mm)


@pytest.mark.parametrize(("shape", "cause"), [((5, 6, 8, 3), "is in colour"), ((5, 6, 8), "does not state its")])
def test_outline_names_its_own_option_for_an_ultrasound(shape, cause, tmp_path):
    clip = phantoms.save(tmp_path / "clip", phantoms.ultrasound(np.zeros(shape, np.uint8)))
    with pytest.raises(InputError, match=f"{cause}[^;]*;[^;]* add --modality ultrasound"):
        guidedmorph.outline_gland(clip, Points(np.zeros((6, 3))))


def test_a_manifest_of_dicom_choices_is_evaluated(a_study, tmp_path, capsys):
    (tmp_path / "pairs.csv").write_text("id,patient,fixed,moving\na,p,study::series=5::phase=0,study::series=6\n")
    assert main(["evaluate", str(tmp_path / "pairs.csv"), "--out", str(tmp_path / "scores")]) == 0
    assert re.search(r"default +1 +0 ", capsys.readouterr().out)  # one pair, and none failed
    assert main(["evaluate", str(tmp_path / "pairs.csv"), "--out", str(a_study / "scores")]) == 2


def test_a_model_knows_a_scan_as_dicom_and_as_nrrd(tmp_path):
    write_series(tmp_path / "series", noise())
    write_volume(tmp_path / "a.nrrd", noise())
    assert voxel_digest(tmp_path / "series", "scan") == voxel_digest(tmp_path / "a.nrrd", "scan")


def test_inspect_lists_choices_and_names_nobody(tmp_path, a_command, capsys):
    folder, description = tmp_path / "Doe", "dyn JANE doe MRN4711 2024-05-06 Smith"
    write_series(
        folder, phases_of(noise()), (0, 60, 150), SeriesDescription=description, ReferringPhysicianName="Smith^A"
    )
    write_series(folder, noise(), SeriesNumber=4)[2].unlink()
    (folder / "notes.txt").write_text("Doe")
    done = a_command("inspect", folder)
    assert (done.status, done.notes) == (0, []) and "torch" not in done.imported
    for words in ('::series=3  MR, "dyn * * * * *"', "3 phases, at 0, 60, 150 s", "lacks 1 slice", "1 other file"):
        assert words in done.printed
    assert main(["inspect", str(folder), "--json"]) == 0
    printed = capsys.readouterr().out
    assert json.loads(printed) == guidedmorph.inspect(folder)
    for secret in ("Doe", "Jane", "Smith", "1.2.826", *phantoms.IDENTIFIERS.values(), "20240506", "ACC0815"):
        assert secret.lower() not in (printed + done.printed).lower()


@pytest.mark.parametrize(
    ("name", "description", "shown"),
    [
        ("Müller^Zoé", "T2 Mueller MULLER zoe Müller ZOÉ zone früh", "T2 * * * * * zone früh"),
        ("MUELLER^ZOE", "Müller_Muller Mu\u0308ller T2zoë", "*_* * T2*"),
        ("Mu\u0308ller^Ömer", "Müller Oemer omer", "* * *"),
        ("Weiß^Åse^Søren", "WEISS weiß Aase Ase Soeren Soren T1", "* * * * * * T1"),
        ("Šarić^Đorđe^Łukasz", "Saric Sharich Djordje Dorde Lukasz", "* * * * *"),
        ("Öz^Iş\u0131k", "Oez oz ISIK dozen", "* * * dozen"),
    ],
)
def test_inspect_shows_no_spelling_of_a_name(name, description, shown, tmp_path):
    write_series(tmp_path, noise(), SpecificCharacterSet="ISO_IR 192", PatientName=name, SeriesDescription=description)
    assert guidedmorph.inspect(tmp_path)["volumes"][0]["description"] == shown


def test_inspect_knows_every_other_kind_of_path(tmp_path, capsys):
    volume = noise()
    write_volume(tmp_path / "a.nii.gz", volume)
    write_sequence(tmp_path / "a.seq.nrrd", phases_of(volume), (0, 5, 9))
    ones = Volume(np.ones(volume.grid.shape, np.uint8), volume.grid)
    write_segmentation(tmp_path / "a.seg.nrrd", Segmentation((ones,), (Segment(0, 1, "Doe gland"),)))
    write_points(tmp_path / "a.mrk.json", Points(np.array([[1, 2, 3], [np.nan] * 3]), ("Doe", "b")))
    (tmp_path / "a.csv").write_text("x,y,z\n1,2,3\n")
    (tmp_path / "pairs.csv").write_text("id,fixed,moving\nDoe,a.nii.gz,a.nii.gz\n")
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 2, 3)), tmp_path / "a.txt")
    sitk.WriteImage(sitk.Image(70, 80, sitk.sitkUInt8), tmp_path / "a.png")
    for path, kind, words in (
        ("a.nii.gz", "image", "9 x 7 x 6 voxels of 0.9 x 1.2 x 2.6 mm"),
        ("a.seq.nrrd", "series", "3 phases, at 0, 5, 9 s"),
        ("a.seg.nrrd", "segmentation", "Segment 1: 1.061 ml"),
        ("a.mrk.json", "points", "Placed: 1"),
        ("a.csv", "points", "States its space: no"),
        ("pairs.csv", "manifest", "Rows: 1"),
        ("a.txt", "transform", "1, 0, 0, -1; 0, 1, 0, -2; 0, 0, 1, 3"),
        ("a.png", "picture", "70 x 80 pixels"),
        (STORED / "file_formats/stored/result-v1", "result", "Verdict: good"),
        (STORED / "file_formats/stored/result-v1/displacement.nrrd", "vectors", "Components: 3"),
        (STORED / "file_formats/stored/settings-v1.json", "settings", "smoothness 0.5"),
        (STORED / "training/stored/prostate-v1.safetensors", "model", "Purpose: prostate"),
    ):
        assert json.loads(json.dumps(guidedmorph.inspect(tmp_path / path), allow_nan=False))["kind"] == kind
        assert main(["inspect", str(tmp_path / path)]) == 0
        assert words in (printed := capsys.readouterr().out) and "Doe" not in printed
    assert main(["inspect", str(tmp_path / "absent")]) == 2
    assert main(["inspect", str(tmp_path / "a.seg.nrrd"), "--names"]) == 0
    assert "Segment 1: Doe gland, 1.061 ml" in capsys.readouterr().out


def test_inspect_calls_no_series_usable_that_cannot_be_decoded(tmp_path):
    dataset = phantoms.compressed(phantoms.enhanced(noise()), "rle")
    dataset.file_meta.TransferSyntaxUID = "1.2.840.10008.1.2.4.102"
    (volume,) = guidedmorph.inspect(phantoms.save(tmp_path / "video", dataset))["volumes"]
    assert "cannot be decoded" in volume["problem"]
