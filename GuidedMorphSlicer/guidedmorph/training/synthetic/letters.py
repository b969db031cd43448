"""Walton et al.'s stand-in for a breast: three solid letters in a cylinder, X-rayed from two angles.

The cylinder's axis runs along the images' rows, from the "chest wall" on the left, so a letter has the same column in
both views. Lengths are in widths of the image.
"""

import string
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from scipy.spatial.transform import Rotation

from guidedmorph.geometry.space import Array

_SIZE_PX = {"small": 128, "paper": 1024}
_FINEST_PX = 256  # a larger image is enlarged from this, since the points grow with its cube
_BINS_X = (0.23, 0.5, 0.77)
_SLIDE = 0.05  # from a bin's middle, so that neighbours may overlap
_RADIUS = 0.24  # within which a letter's middle lies
_EM, _DEPTH = 0.3, 0.07  # of the font, and of the solid
_ANGLES_DEG = (40, 50)
_ATTENUATION = 40.0  # the thinnest way through a stroke stops about four fifths of the beam


def pair(seed: int, size: str) -> dict[str, Image.Image]:
    """The labels are 1 to 3 from the left. Where letters overlap, a pixel belongs to the thickest."""
    random, size_px = np.random.default_rng([seed, 7]), _SIZE_PX[size]
    drawn_px, solids = min(size_px, _FINEST_PX), []
    for letter, bin_x in zip(random.choice(list(string.ascii_uppercase), 3, replace=False), _BINS_X, strict=True):
        reach, bearing = _RADIUS * np.sqrt(random.random()), random.uniform(0, 2 * np.pi)
        middle = [bin_x - 0.5 + random.uniform(-_SLIDE, _SLIDE), reach * np.cos(bearing), reach * np.sin(bearing)]
        solids.append(Rotation.from_quat(random.normal(size=4)).apply(_solid(letter, drawn_px)) + middle)
    items = {}
    for side, angle in (("fixed", 0), ("moving", np.radians(random.uniform(*_ANGLES_DEG)))):
        to_film = np.array([[1, 0], [0, np.cos(angle)], [0, np.sin(angle)]])
        paths = np.stack([_path_lengths(solid @ to_film + 0.5, drawn_px, size_px) for solid in solids])
        stopped = 1 - np.exp(-_ATTENUATION * paths.sum(0))
        items[side] = Image.fromarray(np.round(255 * stopped).astype(np.uint8))
        items[f"{side}_lesions"] = Image.fromarray(np.where(stopped > 0.5, paths.argmax(0) + 1, 0).astype(np.uint8))
    return items


@cache
def _solid(letter: str, size_px: int) -> Array:
    """Points half a pixel apart that fill a bold letter, about its centre of mass."""
    per_width = 2 * size_px
    em = round(_EM * per_width)
    page = Image.new("L", (2 * em, 2 * em))
    ImageDraw.Draw(page).text((em, em), letter, 255, ImageFont.load_default(em), "mm", stroke_width=em // 32)
    face = np.asarray(page) > 127
    points = np.argwhere(np.broadcast_to(face, (round(_DEPTH * per_width), *face.shape)))
    return (points - points.mean(0)) / per_width


def _path_lengths(points_xy: Array, drawn_px: int, size_px: int) -> Array:
    """How far each pixel's ray runs inside the solid."""
    fine = 2 * drawn_px
    x, y = np.clip(points_xy * fine, 0, fine - 1).astype(int).T
    lengths = np.bincount(y * fine + x, minlength=fine**2).reshape(fine, fine).astype(np.float32) / fine
    smooth = Image.fromarray(ndimage.gaussian_filter(lengths, 1.0))  # hides the points' lattice
    return np.asarray(smooth.resize((size_px, size_px), Image.Resampling.BILINEAR))
