"""Quadrant, clock position and depth, from one point in each view."""

import math
from dataclasses import dataclass

from numpy.typing import ArrayLike

from guidedmorph.mammography.breast import Breast
from guidedmorph.mammography.view import Side

USUAL_ANGLE_DEG = 45.0
_CENTRAL = 0.12  # of the posterior nipple line's length: nearer to that line, the hour is noise
_DEPTHS = ("anterior", "middle", "posterior")


@dataclass(frozen=True)
class Location:
    side: Side
    quadrant: str  # such as "upper outer"; on the posterior nipple line, "central" or "retroareolar"
    clock: int | None  # from 1 to 12, facing the patient; None on that line
    depth: str  # "anterior", "middle" or "posterior"

    def __str__(self) -> str:
        place = f"{self.quadrant} quadrant, {self.clock} o'clock" if self.clock else self.quadrant
        return f"{self.side.capitalize()} breast, {place}, {self.depth} third"


def locate(cc: Breast, cc_xy: ArrayLike, mlo: Breast, mlo_xy: ArrayLike, side: Side, angle_deg: float) -> Location:
    """The CC's canonical image must have its lateral side at the top. The angle is the beam's, from the vertical."""
    # Both posterior nipple lines show the same length of breast, so each is its view's unit.
    cc_depth, lateral = (float(px) / cc.nipple_line_px for px in cc.along_and_across_px(cc_xy))
    mlo_depth, oblique = (float(px) / mlo.nipple_line_px for px in mlo.along_and_across_px(mlo_xy))
    # The MLO's detector leans towards the armpit, so a point rises in that view by lying higher or further out.
    angle = math.radians(angle_deg)
    superior = (oblique - lateral * math.cos(angle)) / math.sin(angle)
    depth = _DEPTHS[min(max(int((cc_depth + mlo_depth) / 2 * 3), 0), 2)]
    if math.hypot(lateral, superior) < _CENTRAL:
        return Location(side, "retroareolar" if depth == "anterior" else "central", None, depth)
    hours = math.atan2(lateral if side == "left" else -lateral, superior) / math.tau * 12
    quadrant = f"{'upper' if superior > 0 else 'lower'} {'outer' if lateral > 0 else 'inner'}"
    return Location(side, quadrant, round(hours) % 12 or 12, depth)
