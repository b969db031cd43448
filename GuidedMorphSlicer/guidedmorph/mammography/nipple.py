"""The nipple, from the outline of a canonical image."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from guidedmorph.geometry.space import Array
from guidedmorph.mammography.canonical import SIZE
from guidedmorph.mammography.view import Kind

# What each pixel counts for a row: reaching forward, lying lower, a bump the size of a nipple, a pointed breast.
# Chosen on half of the patients, so that a mass's two distances from the nipple agree.
_VOTES = {"cc": (0.41, 0.0, 1.3, 0.35), "mlo": (0.63, 0.2, 0.3, 0.3)}
_ROWS = slice(40, 244)  # above lies the arm, and below the abdomen or a film's edge


def find_nipple(mask: Array, kind: Kind) -> Array:
    """A weighted mean over the skin's rows, which a ragged outline moves less than it moves the best row."""
    rows = np.arange(SIZE, dtype=float)
    skin = np.where(mask.any(1), SIZE - 1.0 - mask[:, ::-1].argmax(1), 0)
    fine, near, middle, wide = (gaussian_filter1d(skin, sigma, mode="nearest") for sigma in (1.5, 4, 5, 14))
    slant = np.hypot(1, np.gradient(middle))
    cues = np.array([near, rows, (fine - middle) / slant, (near - wide) / slant])
    votes = np.array(_VOTES[kind]) @ cues[:, _ROWS]
    row = np.average(rows[_ROWS], weights=np.exp(votes - votes.max()))
    return np.array([np.interp(row, rows, fine), row])
