import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from Testing.mammography.films import phantom, write_dicom

import guidedmorph
from guidedmorph import Corrections, InputError, Mammograms, Model
from guidedmorph.cli import match_picture
from guidedmorph.cli.main import main
from guidedmorph.mammography.matcher import Matcher

NEAR_PX = 3 / phantom().spacing_mm


def off_by(candidate, true_xy):
    return np.linalg.norm(np.array([candidate["x"], candidate["y"]]) - true_xy)


@pytest.fixture
def files(tmp_path):
    """A right breast, in MONOCHROME1."""
    tags = {
        "PhotometricInterpretation": "MONOCHROME1",
        "ImageLaterality": "R",
        "ImagerPixelSpacing": [phantom().spacing_mm] * 2,
    }
    cc = write_dicom(tmp_path / "cc", 4095 - phantom().cc[:, ::-1], PatientOrientation=["P", "L"], **tags)
    return str(cc), str(write_dicom(tmp_path / "mlo", 4095 - phantom().mlo[:, ::-1], **tags))


def test_the_command_finds_the_mass_in_the_files_own_pixels_and_says_where_it_is(files, capsys):
    (x, y), (true_x, true_y) = phantom().mlo_mass_xy, phantom().cc_mass_xy
    command = ["match", *files, "--at", f"{383 - x},{y}", "--from", "MLO"]
    assert main([*command, "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    scores = [candidate["score"] for candidate in answer["candidates"]]
    assert answer["answer"] == "match" and scores == sorted(scores, reverse=True)
    assert off_by(answer["candidates"][0], (383 - true_x, true_y)) < NEAR_PX
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert (
        "mm (at the detector)" in printed and "Right breast, upper outer quadrant, 10 o'clock, middle third" in printed
    )


@pytest.mark.slow
def test_with_no_click_the_first_pair_is_the_mass(files, tmp_path, capsys):
    first = guidedmorph.match(phantom().cc, phantom().mlo)["pairs"][0]
    assert max(off_by(first["cc"], phantom().cc_mass_xy), off_by(first["mlo"], phantom().mlo_mass_xy)) < NEAR_PX
    assert main(["match", *files, "--picture", str(tmp_path / "pairs.png")]) == 0
    assert capsys.readouterr().out.startswith("Likely pairs:") and (tmp_path / "pairs.png").exists()


def test_normal_tissue_has_no_convincing_match_but_still_its_candidates():
    answer = guidedmorph.match(phantom().cc, phantom().mlo, at=(30, 370), side="left", cc_top="lateral")
    assert (answer["answer"], answer["convincing"], answer["location"]) == ("no convincing match", False, None)
    assert answer["candidates"] and answer["band"]["polygons"]


@pytest.mark.slow
def test_the_network_reads_a_view_again_only_when_its_picture_changes(monkeypatch):
    passes, read = [], Matcher.read
    monkeypatch.setattr(Matcher, "read", lambda self, breast: passes.append(breast.kind) or read(self, breast))
    views = Mammograms(phantom().cc, phantom().mlo)
    for corrections in (
        Corrections(),
        Corrections((220, 350)),
        Corrections(outline_xy=views.geometry("mlo")["outline_xy"]),
    ):
        views.correct("mlo", corrections)
        assert off_by(views.match(phantom().cc_mass_xy)["candidates"][0], phantom().mlo_mass_xy) < NEAR_PX
    assert passes == ["cc", "mlo", "mlo"]


def test_a_model_for_another_purpose_is_refused():
    model = Model("prostate", architecture={}, preprocessing={}, weights={"weight": np.zeros(1)})
    with pytest.raises(InputError, match="give a model for mammography,"):
        guidedmorph.match(phantom().cc, phantom().mlo, model=model)


def test_the_demo_draws_its_answer_and_its_printed_command_repeats_it(tmp_path, capsys):
    assert main(["demo", "--preset", "mammography", "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert "Left breast, upper outer quadrant, 2 o'clock" in printed
    with Image.open(tmp_path / "demo-match.png") as picture:
        colours = {colour for _, colour in picture.getcolors(2**16)}
    assert {match_picture.BAND, match_picture.CLICK, match_picture.LIKELY, match_picture.LANDMARK} <= colours
    command = shlex.split(printed.splitlines()[-1])
    assert main(command[command.index("match") :]) == 0
    assert printed.startswith(capsys.readouterr().out)


def test_the_picture_never_replaces_a_view_and_a_point_needs_two_numbers(tmp_path, capsys):
    cc, mlo = str(tmp_path / "cc.png"), str(tmp_path / "mlo.png")
    Image.fromarray(phantom().cc).save(cc)
    for options, cause in ((["--picture", cc], "would replace"), (["--at", "12"], "a column and a row")):
        assert main(["match", cc, mlo, *options]) == 2
        assert cause in capsys.readouterr().err


def test_geometry_and_a_refusal_load_no_torch(files):
    script = "import sys; from guidedmorph.cli.main import main; print(main(sys.argv[1:]), 'torch' in sys.modules)"
    home = Path(guidedmorph.__file__).parents[1]
    command = [sys.executable, "-c", script, "match", *files, "--at", "5,5"]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=home)
    assert ran.stdout == "2 False\n" and ran.stderr.count("\n") == 1 and "outside the breast" in ran.stderr


@pytest.mark.slow
def test_both_shipped_models_run_without_any_optional_package(files, tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['monai', 'einops', 'matplotlib', 'huggingface_hub'])); "
        "from guidedmorph.cli.main import main; *views, out = sys.argv[1:]; "
        "sys.exit(main(['match', *views, '--picture', out + '.png']) or main(['warp', *views, '--out', out]))"
    )
    command = [sys.executable, "-c", script, *files, str(tmp_path / "out")]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=Path(guidedmorph.__file__).parents[1])
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.startswith("Likely pairs:") and (tmp_path / "out/mlo-to-cc.h5").exists()


def test_a_top_of_the_cc_that_contradicts_the_tags_is_pointed_out(files):
    assert Mammograms(*files, cc_top="lateral").notes == []
    assert "tags put its lateral side at the top" in Mammograms(*files, cc_top="medial").notes[0]
