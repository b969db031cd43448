"""`guidedmorph demo`."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from guidedmorph import api
from guidedmorph.carrying import Item, write_item
from guidedmorph.cli import console
from guidedmorph.cli.outcome import conclude
from guidedmorph.io import folder
from guidedmorph.io.files import check_writable, replacing
from guidedmorph.job import files_of
from guidedmorph.result import Result
from guidedmorph.settings import USUAL_OUTPUTS

INPUTS = "demo-inputs"
PICTURES = {"breast": "demo-before-after.png", "prostate": "demo-targets.png", "mammography": "demo-match.png"}

type Draw = Callable[[Path, Result], None]
type Files = dict[str, tuple[str, Item]]  # for each argument of `register`, a file's name and what it holds


def run(out: str, preset: str) -> int:
    place = Path(out)
    if preset == "mammography":
        return _mammography(place)
    folder.check_output_folder(place, files_of(USUAL_OUTPUTS), inputs=(), needed_bytes=0)
    files, draw = _prostate() if preset == "prostate" else _breast()
    options: dict[str, Any] = {"preset": preset} if preset == "prostate" else {}
    for argument, (name, item) in files.items():
        write_item(place / INPUTS / name, item)
        options[argument] = str(place / INPUTS / name)
    fixed, moving, options["out"] = options.pop("fixed"), options.pop("moving"), str(place)
    result = api.register(fixed, moving, on_progress=console.show_progress, **options)
    with replacing(place / PICTURES[preset]) as scratch:
        draw(scratch, result)
    status = conclude(result, place)

    flags = [word for name, path in options.items() for word in (f"--{name.replace('_', '-')}", path)]
    _say_how_to_repeat(place / PICTURES[preset], ["register", fixed, moving, *flags])
    return status


def _say_how_to_repeat(picture: Path, arguments: list[str]) -> None:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    console.say(f"Picture: {picture}\nTo repeat it:\n{join([*_program(), *arguments])}")


def _mammography(place: Path) -> int:
    from PIL import Image

    from guidedmorph.cli import match
    from guidedmorph.mammogram_phantom import mammogram_pair

    check_writable(place / INPUTS, "output folder")
    console.note("Making a CC and an MLO of a phantom, and clicking on its mass in the CC")
    phantom = mammogram_pair()
    cc, mlo, picture = place / INPUTS / "cc.png", place / INPUTS / "mlo.png", place / PICTURES["mammography"]
    for path, pixels in ((cc, phantom.cc), (mlo, phantom.mlo)):
        with replacing(path) as scratch:
            Image.fromarray(pixels << 4).save(scratch)
    x, y = map(round, phantom.cc_mass_xy)
    status = match.run(str(cc), str(mlo), (x, y), picture=str(picture), side="left", cc_top="lateral")
    console.say("The mass was drawn at {:.0f},{:.0f} in the MLO.".format(*phantom.mlo_mass_xy))
    flags = ["--at", f"{x},{y}", "--side", "left", "--cc-top", "lateral", "--picture", str(picture)]
    _say_how_to_repeat(picture, ["match", str(cc), str(mlo), *flags])
    return status


def _breast() -> tuple[Files, Draw]:
    from guidedmorph.cli.picture import draw_before_and_after
    from guidedmorph.phantom import breast_pair

    console.note("Making a breast phantom, and a second scan of it with a simulated deformation")
    phantom = breast_pair()
    files: Files = {
        "fixed": ("fixed.nrrd", phantom.fixed),
        "moving": ("moving.nrrd", phantom.moving),
        "labels": ("moving-dense.nrrd", phantom.moving_dense),
        "fixed_labels": ("fixed-dense.nrrd", phantom.fixed_dense),
        "fixed_points": ("fixed-points.mrk.json", phantom.fixed_points),
        "moving_points": ("moving-points.mrk.json", phantom.moving_points),
    }
    return files, lambda path, result: draw_before_and_after(path, phantom, result)


def _prostate() -> tuple[Files, Draw]:
    from guidedmorph.cli.target_picture import draw_targets
    from guidedmorph.prostate_phantom import prostate_pair

    console.note("Making a prostate phantom on T2, and on ultrasound with a simulated push from the probe")
    phantom = prostate_pair()
    files: Files = {
        "fixed": ("ultrasound.nrrd", phantom.fixed),
        "moving": ("t2.nrrd", phantom.moving),
        "fixed_mask": ("ultrasound-gland.nrrd", phantom.fixed_gland),
        "moving_mask": ("t2-gland.nrrd", phantom.moving_gland),
        "targets": ("t2-targets.mrk.json", phantom.moving_targets),
        "fixed_points": ("ultrasound-points.mrk.json", phantom.fixed_points),
        "moving_points": ("t2-points.mrk.json", phantom.moving_points),
    }
    return files, lambda path, result: draw_targets(path, phantom, result)


def _program() -> list[str]:
    """How to start this same installation from the user's shell, where its environment may not be active."""
    script = Path(sys.argv[0])
    if script.stem != "guidedmorph":
        return [sys.executable, "-m", "guidedmorph"]
    on_path = shutil.which("guidedmorph")
    return ["guidedmorph" if on_path and Path(on_path).resolve().parent == script.resolve().parent else sys.argv[0]]
