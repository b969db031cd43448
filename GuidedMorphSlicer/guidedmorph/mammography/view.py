"""One mammogram as its file stores it, and what a user may correct in it. Points are zero-based (column, row)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from guidedmorph.geometry.space import Array

Kind = Literal["cc", "mlo"]
Side = Literal["left", "right"]
Point = Sequence[float]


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
