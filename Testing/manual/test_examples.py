"""Runs each page's shell and Python examples, in order, on small phantoms under the names that the page uses.

The examples of slicer.md and install.md need a scene, and run in `slicer_side` and `panel`. Those of networks.md need
films that are not in the repository, and are only parsed, as are those that need a cluster.
"""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from Testing.dicom_in.phantoms import write_series
from Testing.manual.pages import FENCE, PAGES, commands

import guidedmorph
from guidedmorph.carrying import write_item
from guidedmorph.cli.main import main
from guidedmorph.io.series import write_sequence
from guidedmorph.mammogram_phantom import mammogram_pair
from guidedmorph.phantom import breast_series, scan_grid
from guidedmorph.presets import PRESETS
from guidedmorph.prostate_phantom import prostate_pair

ELSEWHERE = {"install.md", "networks.md", "slicer.md"}
TIMES_S = (0, 90, 240)
# Training is cut to the least that still trains.
BRIEF_COMMANDS = {"generate": ["--pairs", "3"], "train": ["--steps", "1"]}
BRIEF_CALLS = {"generate": {"pairs": 3}, "train": {"steps": 1}}


def examples(page):
    blocks = FENCE.findall(page.read_text("utf-8"))
    here = [(kind, code) for kind, code in blocks if not re.search("torchrun|#SBATCH", code)]
    return [(kind, code) for kind, code in here if kind == "python" or (kind == "sh" and commands(code))]


def with_options(function, brief):
    return lambda *arguments, **options: function(*arguments, **options | brief)


def extremes(gland):
    """Six clicks: the outline's outermost voxels along each axis."""
    ras = np.argwhere(gland.values)[:, ::-1] @ gland.grid.ijk_to_ras[:3, :3].T + gland.grid.ijk_to_ras[:3, 3]
    tips = [ras[side >= side.max() - 1].mean(0) for side in (*ras.T, *-ras.T)]
    return guidedmorph.Points.from_ras(tips)


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    grids = [scan_grid((48, 36, 20), tilt_degrees=(6, 0, 3))] * 3
    now, before = (breast_series(1, grids=grids, visit=visit, lesion_radius_mm=12) for visit in (0, 1))
    prostate, films = prostate_pair(small=True), mammogram_pair()
    items = {
        "current.nrrd": now.phases[1],
        "prior.nrrd": before.phases[1],
        "oldest.nrrd": before.phases[2],
        "prior-t2.nrrd": before.phases[0],
        "old-t2.nii": before.phases[0],
        "current.seg.nrrd": now.lesion,
        "dce-lesion.nrrd": now.lesion,
        "prior.seg.nrrd": before.lesion,
        "current-clicks.mrk.json": guidedmorph.Points.from_ras(now.landmarks_ras[1, :2]),
        "prior-clicks.mrk.json": guidedmorph.Points.from_ras(before.landmarks_ras[1, :2]),
        "trus.nrrd": prostate.fixed,
        "t2.nrrd": prostate.moving,
        "t2-lesions.nrrd": prostate.moving_lesions,
        "trus-clicks.mrk.json": extremes(prostate.fixed_gland),
        "t2-clicks.mrk.json": extremes(prostate.moving_gland),
    }
    for prefix, visit in (("", now), ("old-", before)):
        items |= {f"{prefix}{name}.nii": visit.phases[n] for n, name in enumerate(("pre", "post1", "post2"))}
    for name, item in items.items():
        write_item(folder / name, item)
    write_sequence(folder / "dce.seq.nrrd", now.phases, TIMES_S)
    for name, visit in (("visit-2", now), ("visit-1", before)):
        write_series(folder / name, list(visit.phases), TIMES_S)
    for name, visit in (("current", now), ("prior", before)):
        write_series(folder / name, visit.phases[1])
    for name, pixels in (("cc", films.cc), ("mlo", films.mlo)):
        Image.fromarray(pixels << 4).save(folder / f"{name}.png", compress_level=1)
    (folder / "pairs.csv").write_text("id,fixed,moving\n007,current.nrrd,prior.nrrd\n")
    return folder


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name == "training.md"))
        for page in PAGES
        if page.name not in ELSEWHERE and examples(page)
    ],
)
def test_the_examples_run(page, phantoms, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(phantoms, tmp_path / "work"))
    if page.name == "training.md":
        for name, brief in BRIEF_CALLS.items():
            monkeypatch.setattr(guidedmorph, name, with_options(getattr(guidedmorph, name), brief))
        preset = PRESETS["breast-visits"]  # evaluation solves each pair several times
        short = replace(preset, stage1=preset.stage1[:2], stage2=(replace(preset.stage1[-1], iterations=1),))
        monkeypatch.setitem(PRESETS, "breast-visits", short)
    names = {}
    for kind, code in examples(page):
        if kind == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            for arguments in commands(code):
                assert main([*arguments, *BRIEF_COMMANDS.get(arguments[0], ())]) == 0, arguments
