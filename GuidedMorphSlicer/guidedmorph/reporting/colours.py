"""From brightness (0 is black, 1 white, NaN outside the scan) to pixels that colour-blind readers can tell apart."""

import numpy as np

from guidedmorph.geometry.space import Array

FIXED_OUTLINE, MOVING_OUTLINE, TARGET = "#ffd23c", "#3cd2ff", "#ff4646"
UNSEEN = (16, 32, 72)  # where a subtraction lacks one of its scans
JACOBIAN_RANGE = 2.0
JACOBIAN_STOPS = ((5, 80, 170), (120, 175, 220), (245, 245, 245), (250, 175, 90), (180, 70, 0))
DOUBTFUL = (255, 150, 0)
_SUBTRACTION_GAIN = 0.8


def grey(brightness: Array) -> Array:
    return (np.fmin(np.fmax(brightness, 0), 1) * 255).astype(np.uint8)


def overlay(fixed: Array, moving: Array) -> Array:
    """Green and magenta, as in the panel, which add up to grey where the scans agree."""
    magenta = grey(moving)
    return np.stack([magenta, grey(fixed), magenta], axis=-1)


def subtraction(difference: Array) -> Array:
    pixels = np.repeat(grey(0.5 + _SUBTRACTION_GAIN * difference)[..., None], 3, -1)
    pixels[np.isnan(difference)] = UNSEEN
    return pixels


def jacobian(determinants: Array, anatomy: Array) -> Array:
    """On a logarithmic scale, shaded by the anatomy. A fold is striped in black and white."""
    steps = np.linspace(0, 255, len(JACOBIAN_STOPS))
    table = np.transpose([np.interp(np.arange(256), steps, channel) for channel in np.transpose(JACOBIAN_STOPS)])
    place = grey(0.5 + np.log(np.fmax(determinants, 1e-6)) / (2 * np.log(JACOBIAN_RANGE)))
    light = np.where(np.isnan(anatomy), 0, 0.72 + 0.28 * np.clip(2.5 * anatomy, 0, 1))
    pixels = (table.astype(np.float32).take(place, 0) * light[..., None]).astype(np.uint8)
    rows, columns = np.nonzero(~(determinants > 0) & ~np.isnan(anatomy))
    pixels[rows, columns] = 255 * ((rows + columns)[:, None] // 2 % 2)
    return pixels


def doubt(doubts: Array, anatomy: Array) -> Array:
    """The scan, tinted where the match is doubtful or was not made."""
    tint = 1 - np.nan_to_num(doubts, nan=1)[..., None] * (1 - np.array(DOUBTFUL, np.float32) / 255)
    return (grey(np.sqrt(np.fmax(anatomy, 0)))[..., None] * tint).astype(np.uint8)
