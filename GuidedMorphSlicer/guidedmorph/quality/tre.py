"""Target registration error: how far apart landmark pairs lie. It loads no torch, so the panel can call it live."""

from dataclasses import dataclass

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Registration
from guidedmorph.quality.figures import Figures, figure, summary


@dataclass(frozen=True, eq=False)
class Misses:
    """For each pair, the way from the moving point to where its fixed partner lands, in RAS millimetres."""

    before_ras: Array  # (N, 3); NaN for a pair with a point outside
    after_ras: Array
    outside: list[str]  # which point lies outside its scan: "fixed", "moving", "both" or ""


def misses(registration: Registration, fixed_ras: Array, moving_ras: Array) -> Misses:
    in_fixed = registration.forward.grid.contains(fixed_ras)
    in_moving = registration.inverse.grid.contains(moving_ras)
    used = in_fixed & in_moving
    before, after = np.full((2, len(used), 3), np.nan)
    if used.any():
        before[used] = fixed_ras[used] - moving_ras[used]
        after[used] = registration.fixed_to_moving(fixed_ras[used]) - moving_ras[used]
    return Misses(before, after, np.select([used, in_fixed, in_moving], ["", "moving", "fixed"], "both").tolist())


def target_errors(registration: Registration, fixed: Points, moving: Points) -> Figures:
    """Millimetres in the moving scan, before and after, for points paired by order.

    Pairs are numbered from 1 and not named, because Slicer names points after their node, which may name the patient.
    """
    if len(fixed.ras) != len(moving.ras):
        raise InputError(
            f"There are {len(fixed.ras)} fixed points and {len(moving.ras)} moving points; give each point a partner."
        )
    found = misses(registration, fixed.ras, moving.ras)
    before, after = np.linalg.norm([found.before_ras, found.after_ras], axis=-1)
    used = np.isfinite(before)
    return {
        "before": summary(before[used]),
        "after": summary(after[used]),
        "after_by_axis": {axis: summary(np.abs(found.after_ras[used, n])) for n, axis in enumerate("ras")},
        "used": int(used.sum()),
        "points": [
            {"number": row + 1, "before": figure(before[row]), "after": figure(after[row]), "outside": scan or None}
            for row, scan in enumerate(found.outside)
        ],
    }
