"""One mammogram as its file stores it, and what a user may correct in it. Points are zero-based (column, row)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array

type Kind = Literal["cc", "mlo"]
type Side = Literal["left", "right"]
type Point = Sequence[float]


@dataclass(frozen=True, eq=False)
class View:
    """The pixels, and what is known of them. What the file does not say is None."""

    pixels: Array  # (rows, columns), in either polarity
    spacing_mm: tuple[float, float] | None = None  # from one column to the next, and from one row to the next
    spacing_plane: str | None = None  # "detector", "calibrated" or "unstated"
    kind: str | None = None  # "cc", "mlo", or the name of another view
    side: Side | None = None
    top: str | None = (
        None  # where the first row lies: "lateral" or "medial" in a CC, "superior" or "inferior" in an MLO
    )
    angle_deg: float | None = None  # of the beam, from the vertical
    patient: str | None = field(default=None, repr=False)  # only ever compared


@dataclass(frozen=True)
class Corrections:
    """What the user has put right in one view, in the stored file's pixels. The rest is found."""

    nipple_xy: Point | None = None
    pectoral_line_xy: Sequence[Point] | None = None  # two points on the muscle's front edge, or on the chest wall
    nipple_line_end_xy: Point | None = None  # where the posterior nipple line ends
    outline_xy: Sequence[Point] | None = None  # a closed polygon
    chest_wall: Side | None = None  # the edge of the image at which it lies

    def __post_init__(self) -> None:
        for point, what in ((self.nipple_xy, "nipple"), (self.nipple_line_end_xy, "end of the nipple line")):
            if point is not None:
                as_point(point, what)
        if self.pectoral_line_xy is not None and _shape(self.pectoral_line_xy) != (2, 2):
            raise InputError("The pectoral line must be two points; give a column and a row for each.")
        if self.outline_xy is not None and not (_shape(self.outline_xy)[1:] == (2,) and len(self.outline_xy) >= 3):
            raise InputError("The outline must be three points or more; give a column and a row for each.")
        if self.chest_wall not in (None, "left", "right"):
            raise InputError(f"The chest wall cannot be {self.chest_wall!r}; give left or right.")


def as_point(point: Point, what: str) -> Array:
    if _shape(point) != (2,):
        raise InputError(f"The {what} must be two finite numbers; give its column and its row.")
    return np.asarray(point, float)


def _shape(points: object) -> tuple[int, ...]:
    """Empty unless these are all numbers that could be pixels."""
    try:
        values = np.asarray(points, float)
    except (TypeError, ValueError):
        return ()
    return values.shape if (np.abs(values) < 1e6).all() else ()
