"""A breast's geometry in one view, found with no weights."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.mammography.canonical import Canonical, canonical
from guidedmorph.mammography.muscle import CHEST_WALL_XY, find_muscle, mlo_log_odds
from guidedmorph.mammography.nipple import find_nipple
from guidedmorph.mammography.view import Corrections, Kind, View

_SHORTEST_LINE_PX = 5
_FARTHEST_NIPPLE_PX = 64  # from the outline, which may miss the skin or be cut off by the film's edge
_PLAIN_EDGE = 3.3  # a muscle this plain in the lower corner alone shows that an MLO is upside down


@dataclass(frozen=True, eq=False)
class Breast(Canonical):
    """Every point and length is in the pixels of `image`; `to_file` and `from_file` convert points."""

    kind: Kind
    nipple_xy: Array
    pectoral_line_xy: Array  # (2, 2): two points on the muscle's front edge; in a CC, on the chest wall
    nipple_line_end_xy: Array  # the posterior nipple line runs from the nipple to here

    @property
    def nipple_line_px(self) -> float:
        return float(np.linalg.norm(self.nipple_line_end_xy - self.nipple_xy))

    @property
    def nipple_line_direction(self) -> Array:
        """A unit vector, from the nipple towards the chest."""
        return (self.nipple_line_end_xy - self.nipple_xy) / self.nipple_line_px

    @cached_property
    def skin_px(self) -> Array:
        """How far each pixel lies inside the outline. The film's edge is no skin."""
        return np.minimum(ndimage.distance_transform_edt(self.mask), len(self.mask))

    def nipple_distance_px(self, points_xy: ArrayLike) -> Array:
        return np.linalg.norm(np.asarray(points_xy, float) - self.nipple_xy, axis=-1)

    def along_and_across_px(self, points_xy: ArrayLike) -> tuple[Array, Array]:
        """How far behind the nipple the points lie along the posterior nipple line, and how far above that line."""
        offset = np.asarray(points_xy, float) - self.nipple_xy
        x, y = self.nipple_line_direction
        return offset @ np.array([x, y]), offset @ np.array([-y, x])


def find_breast(view: View | Array, kind: Kind, corrections: Corrections | None = None) -> Breast:
    corrections = corrections or Corrections()
    view = view if isinstance(view, View) else View(view)
    picture = canonical(view, kind, corrections)
    if kind == "mlo" and view.top is None and (edge := find_muscle(picture)[1]) < _PLAIN_EDGE:
        turned = canonical(replace(view, top="inferior"), kind, corrections)
        if (
            find_muscle(turned)[1] > max(_PLAIN_EDGE, edge + 1.5)
            and mlo_log_odds(turned) > max(mlo_log_odds(picture), 0) + 3
        ):
            picture = turned
    return with_landmarks(picture, kind, corrections)


def with_landmarks(picture: Canonical, kind: Kind, corrections: Corrections) -> Breast:
    """Shares the picture's arrays, so a dragged landmark needs no new pass of a network."""
    if corrections.pectoral_line_xy is not None:
        pectoral = picture.from_file(corrections.pectoral_line_xy)
    else:
        pectoral = CHEST_WALL_XY if kind == "cc" else find_muscle(picture)[0]
    nipple = (
        find_nipple(picture.mask, kind) if corrections.nipple_xy is None else picture.from_file(corrections.nipple_xy)
    )
    if corrections.pectoral_line_xy is None and nipple[0] - _foot(nipple, pectoral)[0] < nipple[0] / 4:
        pectoral = CHEST_WALL_XY  # what was found is no muscle
    if np.linalg.norm(pectoral[1] - pectoral[0]) < _SHORTEST_LINE_PX:
        raise InputError(f"The two points of the {kind.upper()} view's pectoral line coincide; move them apart.")
    if corrections.nipple_line_end_xy is None:
        end = _foot(nipple, pectoral)
    else:
        end = picture.from_file(corrections.nipple_line_end_xy)
    if nipple[0] - end[0] < _SHORTEST_LINE_PX:
        raise InputError(
            f"The {kind.upper()} view's nipple does not lie in front of its chest wall; "
            "correct the nipple, the pectoral line or the chest wall's side."
        )
    if corrections.nipple_xy is not None and picture.outside_px(nipple) > _FARTHEST_NIPPLE_PX:
        raise InputError(
            f"The {kind.upper()} view's nipple lies far outside the breast; put it on the skin, or correct the outline."
        )
    frame = (picture.image, picture.mask, picture.origin_xy, picture.step_xy, picture.film_height_px)
    return Breast(*frame, kind, nipple, pectoral, end)


def _foot(nipple_xy: Array, line_xy: Array) -> Array:
    """Square to the muscle, as far as the muscle or the film's edge, whichever comes first."""
    along = (line_xy[1] - line_xy[0]) / np.linalg.norm(line_xy[1] - line_xy[0])
    foot = line_xy[0] + along * ((nipple_xy - line_xy[0]) @ along)
    return (
        nipple_xy + (foot - nipple_xy) * nipple_xy[0] / (nipple_xy[0] - foot[0]) if foot[0] < 0 < nipple_xy[0] else foot
    )
