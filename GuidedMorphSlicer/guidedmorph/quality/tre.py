"""Target registration error: how far apart landmark pairs lie. It loads no torch, so the panel can call it live."""

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.transform import Registration
from guidedmorph.quality.figures import Figures, figure, summary


def target_errors(registration: Registration, fixed: Points, moving: Points) -> Figures:
    """Millimetres in the moving scan, before and after, for points paired by order.

    Pairs are numbered from 1 and not named, because Slicer names points after their node, which may name the patient.
    """
    if len(fixed.ras) != len(moving.ras):
        raise InputError(
            f"There are {len(fixed.ras)} fixed points and {len(moving.ras)} moving points; give each point a partner."
        )
    in_fixed = registration.forward.grid.contains(fixed.ras)
    in_moving = registration.inverse.grid.contains(moving.ras)
    used = in_fixed & in_moving
    before, after = np.full((2, len(used)), np.nan)
    if used.any():
        before[used] = np.linalg.norm(fixed.ras[used] - moving.ras[used], axis=1)
        after[used] = np.linalg.norm(registration.fixed_to_moving(fixed.ras[used]) - moving.ras[used], axis=1)
    outside = np.select([used, in_fixed, in_moving], ["", "moving", "fixed"], "both").tolist()
    return {
        "before": summary(before[used]),
        "after": summary(after[used]),
        "used": int(used.sum()),
        "points": [
            {"number": row + 1, "before": figure(before[row]), "after": figure(after[row]), "outside": scan or None}
            for row, scan in enumerate(outside)
        ],
    }
