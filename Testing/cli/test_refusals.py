"""Each refusal must end with one sentence, and without having loaded torch."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk

NOISE = np.random.default_rng(0).random((6, 7, 8), np.float32)
IMAGES = {
    "constant.nrrd": np.full_like(NOISE, 5),
    "constant-but-nan.nrrd": np.where(NOISE > 0.5, np.nan, 5),
    "nan.nrrd": NOISE * np.nan,
    "thin.nrrd": NOISE[:3],
    "flat.nrrd": NOISE[0],
    "empty.nrrd": np.zeros_like(NOISE),
    "fractions.nrrd": NOISE,
    "scan.nrrd": np.random.default_rng(0).integers(1, 900, (6, 12, 12), np.int16),
    **dict.fromkeys(("short.nrrd", "short.nii.gz", "short.mha"), NOISE),
}
# Runs a command for each line of input. It captures by descriptor, to hear ITK's C++ too.
COMMANDS = """
import json, os, sys, tempfile
from guidedmorph.cli.main import main

answers = os.fdopen(os.dup(1), "w")
for line in sys.stdin:
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        os.dup2(out.fileno(), 1), os.dup2(err.fileno(), 2)
        try:
            status = main(json.loads(line))
        except SystemExit as leaving:
            status = leaving.code
        sys.stdout.flush(), sys.stderr.flush(), out.seek(0), err.seek(0)
        ran = {"status": status, "printed": out.read(), "notes": err.read().splitlines(), "imported": [*sys.modules]}
    print(json.dumps(ran), file=answers, flush=True)
"""


@pytest.fixture(scope="module")
def bad_files(its_files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("Doe")
    for path in vars(its_files).values():
        shutil.copy(path, folder)
    for name, values in IMAGES.items():
        sitk.WriteImage(sitk.GetImageFromArray(values), folder / name)
    for path in folder.glob("short.*"):
        path.write_bytes(path.read_bytes()[:-100])
    sitk.WriteImage(sitk.Compose([sitk.GetImageFromArray(NOISE)] * 3), folder / "colour.nrrd")
    sitk.WriteImage(sitk.JoinSeries([sitk.GetImageFromArray(NOISE)] * 5), folder / "series.nii")
    elsewhere = sitk.GetImageFromArray(np.ones((4, 4, 4), np.uint8))
    elsewhere.SetOrigin((900, 0, 0))
    sitk.WriteImage(elsewhere, folder / "elsewhere.nrrd")
    sitk.WriteTransform(sitk.BSplineTransform(3), folder / "bendy.tfm")
    sitk.WriteTransform(sitk.ScaleTransform(3, (-1, 1, 1)), folder / "mirror.tfm")
    (folder / "damaged.h5").write_text("not a transform")
    (folder / "one.csv").write_text("r,a,s\n0,0,0\n")
    (folder / "far.csv").write_text("r,a,s\n900,0,0\n")
    (folder / "series").mkdir()
    (folder / "blank.nrrd").touch()
    return folder


@pytest.fixture(scope="module")
def run_among_them(bad_files):
    """The cases share a process, since starting one takes far longer than a refusal."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", COMMANDS], cwd=bad_files, **pipes) as process:

        def run(*arguments):
            print(json.dumps(list(map(str, arguments))), file=process.stdin, flush=True)
            return SimpleNamespace(**json.loads(process.stdout.readline()))

        yield run


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.nrrd", "moving image does not exist"),
        ("blank.nrrd", "empty file"),
        ("short.nrrd", "truncated"),
        ("short.nii.gz", "truncated"),
        ("short.mha", "truncated"),
        ("constant.nrrd", "same value in every voxel"),
        ("constant-but-nan.nrrd", "same value in every voxel"),
        ("nan.nrrd", "only NaN"),
        ("colour.nrrd", "colour image"),
        ("flat.nrrd", "is 2D"),
        ("moving.nrrd --fixed-mask series.nii", "is 4D"),
        ("series.nii --preset breast-phases", "takes it alone"),
        ("--preset breast-phases", "only one phase"),
        ("--preset general", "No moving scan"),
        ("moving.nrrd --preset breast-phases --times 0", "give 2 different numbers"),
        ("moving.nrrd constant.nrrd --preset breast-phases", "phase 2 has the same value"),
        ("moving.nrrd --fixed-phases fixed.nrrd --reference 2", "from 0 to 1"),
        ("moving.nrrd fixed.nrrd --moving-phases moving.nrrd", "once for each MOVING"),
        ("moving.nrrd --moving-others missing.nrrd", "other series 1 of the prior visit does not exist"),
        ("thin.nrrd", "8 x 7 x 3 voxels, which is too thin"),
        ("series", "DICOM"),
        ("one.csv", "not a NRRD, NIfTI or MetaImage file"),
        ("moving.nrrd --fixed-mask empty.nrrd", "fixed mask is empty"),
        ("moving.nrrd --moving-guidance nan.nrrd", "moving guidance mask is empty"),
        ("moving.nrrd --moving-mask elsewhere.nrrd", "lies outside its scan"),
        ("moving.nrrd --labels fractions.nrrd", "not whole numbers"),
        ("moving.nrrd --labels scan.nrrd", "moving label map changes from voxel to voxel"),
        ("moving.nrrd --fixed-mask fixed.nrrd", "fixed mask has the values of a scan"),
        ("moving.nrrd --moving-guidance scan.nrrd", "moving guidance mask has the values of a scan"),
        ("moving.nrrd --fixed-labels fixed_dense.nrrd", "more fixed label maps"),
        ("moving.nrrd --fixed-points fixed_points.csv --moving-points one.csv", "the moving one has 1"),
        ("moving.nrrd --fixed-points one.csv --moving-points far.csv", "No point of the moving point list"),
        ("moving.nrrd --fixed-points one.csv", "Only one point list"),
        ("moving.nrrd --initial bendy.tfm", "not a linear"),
        ("moving.nrrd --initial mirror.tfm", "mirrors"),
        ("moving.nrrd --initial damaged.h5", "not an ITK transform"),
        ("moving.nrrd --settings one.csv", "not valid JSON"),
        ("moving.nrrd --device tpu", "device cannot be 'tpu'"),
        ("moving.nrrd --preset lung", "invalid choice"),
        ("moving.nrrd --out one.csv", "output folder cannot be written"),
        ("moving.nrrd --out one.csv/below", "output folder cannot be written"),
        ("moving.nrrd constant.nrrd", "Pair 2 of 2: The moving image has the same value"),
        ("moving.nrrd fixed.nrrd --labels moving_dense.nrrd", "belongs to one moving image"),
    ],
)
def test_bad_input_gets_one_sentence_before_any_solving(arguments, cause, bad_files, run_among_them):
    before = sorted(os.listdir(bad_files))
    ran = run_among_them("register", "--out", "out", bad_files / "fixed.nrrd", *arguments.split())
    assert (ran.status, ran.printed, len(ran.notes)) == (2, "", 1), ran.notes
    assert cause in ran.notes[0]
    assert ran.notes[0].endswith(".") and "Doe" not in ran.notes[0]
    assert "argparse" in ran.imported and "torch" not in ran.imported
    assert sorted(os.listdir(bad_files)) == before


@pytest.mark.parametrize("command", ["", "demo", "register", "apply"])
def test_help_loads_nothing_heavy(command, a_command):
    ran = a_command(*command.split(), "--help")
    assert ran.status == 0 and ran.printed.startswith("usage: guidedmorph")
    assert "argparse" in ran.imported and not ran.imported & {"numpy", "SimpleITK", "torch"}


def test_the_demo_and_apply_refuse_without_torch_too(bad_files, a_command):
    for arguments in ("demo --out one.csv", "apply series moving.nrrd --out out.nrrd"):
        ran = a_command(*arguments.split(), cwd=bad_files)
        assert (ran.status, len(ran.notes), "torch" in ran.imported) == (2, 1, False)
