"""Where a point of one view can lie in the other: about as far behind the nipple."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from guidedmorph.geometry.space import Array
from guidedmorph.mammography.breast import Breast

# Chosen on half of the patients, for the narrowest band that holds 93% of their masses.
_ACROSS = 0.25  # 0 would give a straight strip, and 1 an arc about the nipple
_OWN_LENGTHS = 0.25  # how far the two breasts' lengths correct the scale between the films
_HALF_WIDTH_PX = 22.0
_MOST_STRETCH = 1.4  # past this, the films' heights are no guide: one was cropped, or is of another size


@dataclass(frozen=True, eq=False)
class Band:
    mask: Array  # on the other view's canonical image
    share: float  # of that breast's area


def depth_px(breast: Breast, points_xy: ArrayLike) -> Array:
    """The distance from the nipple that two views agree on best: each sees another part of the way across."""
    along, across = breast.along_and_across_px(points_xy)
    return np.sqrt(along**2 + _ACROSS * across**2)


def scale_between(source: Breast, other: Breast, films: float | None = None) -> float:
    """Pixels of `other` for each pixel of `source`. `films` is that by their spacings, where known."""
    lengths = other.nipple_line_px / source.nipple_line_px
    stretch = (films or other.film_height_px / source.film_height_px) / lengths
    return lengths * float(np.clip(stretch, 1 / _MOST_STRETCH, _MOST_STRETCH)) ** (1 - _OWN_LENGTHS)


def find_band(source: Breast, at_xy: ArrayLike, other: Breast, films: float | None = None) -> Band:
    depths = depth_px(other, np.argwhere(other.mask)[:, ::-1])
    # A point deeper than the other view reaches gets that view's deepest tissue.
    expected = min(depth_px(source, at_xy) * scale_between(source, other, films), np.percentile(depths, 99))
    inside = np.abs(depths - expected) <= _HALF_WIDTH_PX
    mask = np.zeros_like(other.mask)
    mask[other.mask] = inside
    return Band(mask, float(inside.mean()))
