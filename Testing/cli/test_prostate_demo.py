import json

from PIL import Image

from guidedmorph.cli.main import main


def test_the_prostate_demo_aligns_its_phantom_and_draws_both_outlines_and_the_targets(tmp_path, capsys):
    assert main(["demo", "--preset", "prostate", "--out", str(tmp_path)]) == 0
    assert "--preset prostate" in capsys.readouterr().out.splitlines()[-1]
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["tre_mm"]["after"]["mean"] < 1 and len(report["targets"]) == 2
    with Image.open(tmp_path / "demo-targets.png") as picture:
        ultrasound = picture.crop((picture.width // 2, 0, picture.width, picture.height // 2))
        colours = {colour for _, colour in ultrasound.getcolors(2**16)}
    assert {(255, 210, 60), (60, 210, 255), (255, 70, 70), (110, 255, 110)} <= colours
