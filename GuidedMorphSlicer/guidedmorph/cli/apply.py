"""`guidedmorph apply`."""

from typing import Any

import numpy as np

from guidedmorph import api
from guidedmorph.cli import console
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.volume import Segmentation


def run(out: str, **options: Any) -> int:
    carried = api.apply(out=out, **options)
    if isinstance(carried, Points):
        mapped = int(np.isfinite(carried.ras).all(1).sum())
        how = f"{mapped} of {len(carried.ras)} points"
    elif isinstance(carried, Segmentation):
        how = f"it as labels, with {len(carried.segments)} kept unblended"
    else:
        how = "it as a scan, interpolating its values"
    console.say(f"Carried {how}\nWritten to {out}")
    return 0
