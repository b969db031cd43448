"""The pectoral muscle's front edge, in a canonical image."""

import numpy as np
from scipy import ndimage

from guidedmorph.geometry.space import Array
from guidedmorph.mammography.canonical import SIZE, Canonical

CHEST_WALL_XY = np.array([[0.0, 0.0], [0.0, SIZE - 1.0]])
_ANGLES_DEG = np.arange(4, 46, 1.5)
_UNUSUAL = ((_ANGLES_DEG[:, None] - 20) / 25) ** 2  # settles a tie in favour of the usual slope
_SLOPES = np.tan(np.radians(_ANGLES_DEG))  # columns lost for each row down
_TOPS = np.arange(8, 124)  # the column at which the edge meets the first row
_ROWS = np.arange(4, 200, 3)


def find_muscle(picture: Canonical) -> tuple[Array, float]:
    """The straight line along which the upper corner darkens most steadily, and how plain that edge is."""
    smooth = ndimage.gaussian_filter(picture.image[:204, :132], 1.5)
    inner = ndimage.minimum_filter(picture.mask[:204, :132], 11)[_ROWS]
    fall = np.zeros((len(_ROWS), 132), np.float32)
    fall[:, 2:-2] = smooth[_ROWS, :-4] - smooth[_ROWS, 4:]
    # The slow fall towards the skin is no edge, and one bright fold must not outvote a long, faint one.
    fall = np.tanh((fall - ndimage.uniform_filter1d(fall * inner, 25, axis=1)) / 0.025) * inner
    fall[:, :4] = 0
    columns = _TOPS[:, None] - np.rint(_SLOPES[:, None, None] * _ROWS).astype(int)
    sums = fall[np.arange(len(_ROWS)), columns.clip(0)].sum(-1)
    scores = ndimage.gaussian_filter(sums / np.sqrt((columns >= 4).sum(-1) + 10), 0.7)
    # Level with the nipple, an edge in the front half is the gland's.
    is_far = _TOPS - _SLOPES[:, None] * 170 > picture.mask.sum(1).max() / 2
    slope, top = np.unravel_index((scores - _UNUSUAL - 9 * is_far).argmax(), scores.shape)
    bottom = min(_TOPS[top] / _SLOPES[slope], SIZE - 1)
    return np.array([[_TOPS[top], 0], [_TOPS[top] - bottom * _SLOPES[slope], bottom]]), float(scores.max())


def mlo_log_odds(picture: Canonical) -> float:
    """That this is an MLO and not a CC: it shows the muscle, and runs on up into the armpit."""
    widths = picture.mask.sum(1)
    return 2.1 * find_muscle(picture)[1] + 10.7 * float(widths[4:24].mean() / widths.max()) - 9.3
