"""`guidedmorph demo`."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from guidedmorph import api
from guidedmorph.carrying import Item, write_item
from guidedmorph.cli import console
from guidedmorph.cli.outcome import conclude
from guidedmorph.io import folder
from guidedmorph.io.files import replacing

INPUTS = "demo-inputs"
PICTURE = "demo-before-after.png"


def run(out: str) -> int:
    place = Path(out)
    folder.check_output_folder(place, folder.ALWAYS_WRITTEN, inputs=(), needed_bytes=0)

    from guidedmorph.cli.picture import draw_before_and_after
    from guidedmorph.phantom import breast_pair

    console.note("Making a breast phantom, and a second scan of it with a simulated deformation")
    phantom = breast_pair()

    def keep(name: str, item: Item) -> str:
        write_item(place / INPUTS / name, item)
        return str(place / INPUTS / name)

    fixed, moving = keep("fixed.nrrd", phantom.fixed), keep("moving.nrrd", phantom.moving)
    options: dict[str, Any] = {
        "labels": keep("moving-dense.nrrd", phantom.moving_dense),
        "fixed_labels": keep("fixed-dense.nrrd", phantom.fixed_dense),
        "fixed_points": keep("fixed-points.mrk.json", phantom.fixed_points),
        "moving_points": keep("moving-points.mrk.json", phantom.moving_points),
        "out": str(place),
    }
    result = api.register(fixed, moving, on_progress=console.show_progress, **options)
    with replacing(place / PICTURE) as scratch:
        draw_before_and_after(scratch, phantom, result)
    status = conclude(result, place)

    flags = [word for name, path in options.items() for word in (f"--{name.replace('_', '-')}", path)]
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    console.say(f"Picture: {place / PICTURE}\nTo repeat it:\n{join([*_program(), 'register', fixed, moving, *flags])}")
    return status


def _program() -> list[str]:
    """How to start this same installation from the user's shell, where its environment may not be active."""
    script = Path(sys.argv[0])
    if script.stem != "guidedmorph":
        return [sys.executable, "-m", "guidedmorph"]
    on_path = shutil.which("guidedmorph")
    return ["guidedmorph" if on_path and Path(on_path).resolve().parent == script.resolve().parent else sys.argv[0]]
