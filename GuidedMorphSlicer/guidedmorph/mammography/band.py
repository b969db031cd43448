"""Where a point of one view can lie in the other: about as far from the nipple."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from guidedmorph.geometry.space import Array
from guidedmorph.mammography.breast import Breast


@dataclass(frozen=True, eq=False)
class Band:
    mask: Array  # on the other view's canonical image
    share: float  # of that breast's area


def find_band(source: Breast, at_xy: ArrayLike, other: Breast) -> Band:
    expected = source.nipple_distance_px(at_xy) * other.film_height_px / source.film_height_px
    distance = other.nipple_distance_px(np.indices(other.mask.shape).T)
    mask = other.mask & (np.abs(distance - expected) < 20)
    return Band(mask, float(mask.sum() / other.mask.sum()))
