import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]


def output_of(*command, **options):
    done = subprocess.run(command[0] if options.get("shell") else command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder into which the wheel has been installed. Building a copy leaves no litter in the checkout."""
    work = tmp_path_factory.mktemp("wheel")
    litter = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(ROOT / "GuidedMorphSlicer", work / "source/GuidedMorphSlicer", ignore=litter)
    for path in (ROOT / "pyproject.toml", ROOT / "LICENSE", *ROOT.glob("*.md")):
        shutil.copy(path, work / "source")
    output_of(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", work, work / "source")
    install = ("install", "--no-deps", "--no-index", "--target", work / "site", *work.glob("*.whl"))
    output_of(sys.executable, "-m", "pip", *install)
    return work / "site"


def test_the_wheel_holds_the_whole_engine_and_nothing_else(installed):
    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*") if "__pycache__" not in path.parts}

    assert files(installed / "guidedmorph") == files(ROOT / "GuidedMorphSlicer/guidedmorph")
    assert {path.name for path in installed.iterdir() if path.suffix != ".dist-info"} == {"bin", "guidedmorph"}


@pytest.fixture(scope="module")
def elsewhere(installed, tmp_path_factory):
    return {"cwd": tmp_path_factory.mktemp("elsewhere"), "env": os.environ | {"PYTHONPATH": str(installed)}}


@pytest.fixture(scope="module")
def printed(installed, elsewhere):
    return output_of(installed / "bin/guidedmorph", "demo", "--out", "my demo", **elsewhere)


def test_the_demo_runs_outside_the_checkout(installed, elsewhere, printed):
    assert str(installed) in output_of(sys.executable, "-c", "import guidedmorph; print(guidedmorph)", **elsewhere)

    before_mm, after_mm = map(float, re.search(r"error: (\S+) mm before, (\S+) mm after", printed).groups())
    assert before_mm > 10 and after_mm < 1

    with Image.open(elsewhere["cwd"] / "my demo/demo-before-after.png") as picture:
        red, green, _ = np.moveaxis(np.asarray(picture, float), -1, 0)
    colour_before, colour_after = (half.mean() for half in np.hsplit(np.abs(red - green)[: len(red) // 2], 2))
    assert colour_after < colour_before / 2


@pytest.mark.slow
def test_the_demos_printed_command_repeats_it(elsewhere, printed):
    report = elsewhere["cwd"] / "my demo/report.json"
    first = json.loads(report.read_text())
    output_of(printed.splitlines()[-1], shell=True, **elsewhere)
    second = json.loads(report.read_text())
    assert second["seconds"] != first["seconds"]
    assert second["tre_mm"]["after"] == pytest.approx(first["tre_mm"]["after"], abs=1e-3)
