"""`guidedmorph outline`."""

from typing import Any

import numpy as np

from guidedmorph.cli import console
from guidedmorph.outlining.api import outline_gland
from guidedmorph.prostate.ultrasound import corrected_grid


def run(out: str, **options: Any) -> int:
    gland = outline_gland(out=out, **options).layers[0]
    grid = corrected_grid(gland.grid, options["fixed_spacing"], options["fixed_orientation"])
    volume_ml = np.count_nonzero(gland.values) * grid.spacing_mm.prod() / 1000
    console.say(f"Proposed an outline of {volume_ml:.0f} mL; check it on every slice\nWritten to {out}")
    return 0
