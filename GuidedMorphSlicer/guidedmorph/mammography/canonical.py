"""Any mammogram as one standard picture: the breast alone, bright on black, its chest wall on the left."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
from scipy import ndimage

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.mammography.view import Corrections, Kind, Side, View

SIZE = 256
_BRIGHT = 0.85  # what the breast's 99.5th percentile becomes, as in the median training film
_LEAST_BACKGROUND = 0.08  # of the image; a crop has less
_LEAST_BASE = 0.6  # of the breast's height, at the chest wall; real films have 0.85 or more
_THINNEST_PX = 7  # anything thinner is a film's edge or a label's stroke


@dataclass(frozen=True, eq=False)
class Canonical:
    image: Array  # float32 (256, 256), from 0 to 1, and exactly 0 outside the mask
    mask: Array
    origin_xy: Array  # the stored file's column and row at this image's pixel (0, 0)
    step_xy: Array  # file pixels for each pixel of this image; negative along an axis that was mirrored
    film_height_px: float  # the whole film's height, in this image's pixels

    @property
    def chest_wall(self) -> Side:
        """The edge of the stored image at which it lies."""
        return "left" if self.step_xy[0] > 0 else "right"

    def to_file(self, points_xy: ArrayLike) -> Array:
        return self.origin_xy + np.asarray(points_xy, float) * self.step_xy

    def outside_px(self, point_xy: Array) -> float:
        """How far the point lies from the breast's nearest pixel."""
        return float(np.linalg.norm(np.argwhere(self.mask)[:, ::-1] - point_xy, axis=1).min())

    def from_file(self, points_xy: ArrayLike) -> Array:
        return (np.asarray(points_xy, float) - self.origin_xy) / self.step_xy


def canonical(view: View, kind: Kind, corrections: Corrections) -> Canonical:
    film = Image.fromarray(np.ascontiguousarray(view.pixels, np.float32))
    aspect = view.spacing_mm[0] / view.spacing_mm[1] if view.spacing_mm else 1.0
    size_xy = np.array(film.size, float)
    small_size = np.array([np.clip(round(SIZE * aspect * film.width / film.height), 16, 8 * SIZE), SIZE])
    small = _resampled(film, np.zeros(2), size_xy, small_size)
    to_film = size_xy / small_size

    background, sign, floor = _background(small)
    small = sign * (small - background)
    if corrections.outline_xy is None:
        whole = _largest(_without_frame(small) > floor)
        body = _body(whole)
    else:
        whole = body = _filled((np.asarray(corrections.outline_xy, float) + 0.5) / to_film - 0.5, small.shape)
    if not 0.02 < body.mean() < (0.97 if corrections.outline_xy is None else 2):
        raise _no_breast(kind)

    mirrored = corrections.chest_wall == "right" if corrections.chest_wall else _leans_right(body)
    upside_down = view.top == "medial" if kind == "cc" else view.top == "inferior"
    rows, columns = np.flatnonzero(whole.any(1)), np.flatnonzero(body.any(0))
    low, high = np.array([columns[0], rows[0]]) * to_film, np.array([columns[-1] + 1, rows[-1] + 1]) * to_film
    step = np.array([1 / aspect, 1]) * max(high[1] - low[1], (high[0] - low[0]) * aspect) / SIZE

    # Whole pixels of the new image, counted from the chest wall, that lie on the film.
    room = np.array([high[0] if mirrored else size_xy[0] - low[0], size_xy[1] - low[1]])
    count = np.minimum(room / step + 1e-6, SIZE).astype(int)
    corner = np.array([high[0] - count[0] * step[0] if mirrored else low[0], low[1]])
    values = sign * (_resampled(film, corner, corner + count * step, count) - background)
    centres = [(corner[axis] + (np.arange(count[axis]) + 0.5) * step[axis]) / to_film[axis] - 0.5 for axis in (1, 0)]
    inside = ndimage.map_coordinates(
        body.astype(np.float32), np.meshgrid(*centres, indexing="ij"), order=1, mode="nearest"
    )
    mask = inside > 0.5
    if corrections.outline_xy is None:
        mask &= ndimage.binary_fill_holes(values > floor)
    bright = np.percentile(values[mask], 99.5) if mask.any() else 0
    if bright <= 0:
        raise _no_breast(kind)
    image = np.where(mask, np.clip(values * (_BRIGHT / bright), 1 / 255, 1), 0).astype(np.float32)

    direction = np.where([mirrored, upside_down], -1, 1)
    image = np.pad(image[:: direction[1], :: direction[0]], ((0, SIZE - count[1]), (0, SIZE - count[0])))
    heights = np.count_nonzero(image, axis=0)
    if (
        heights[:12].max() < _LEAST_BASE * heights.max()
        and not corrections.chest_wall
        and corrections.outline_xy is None
    ):
        raise InputError(
            f"The {kind.upper()} view's chest wall lies at neither its left nor its right edge; "
            "turn the image upright, or name the chest wall's side."
        )
    origin = corner + np.where(direction < 0, count - 0.5, 0.5) * step - 0.5
    return Canonical(image, image > 0, origin, step * direction, float(size_xy[1] / step[1]))


def plain(view: View) -> Canonical:
    """The whole image, from 0 to 1: for the surrogate letters, which have no breast to find."""
    values = view.pixels.astype(np.float32)
    values = (values - values.min()) / (np.ptp(values) or 1)
    return Canonical(values, values > 0, np.zeros(2), np.ones(2), len(values))


def resized(whole: Canonical, size_xy: ArrayLike) -> Canonical:
    """One number gives a square."""
    columns, rows = np.broadcast_to(size_xy, 2).tolist()
    step = np.divide(whole.image.shape[::-1], (columns, rows))
    image = np.array(Image.fromarray(whole.image).resize((columns, rows), Image.Resampling.BILINEAR))
    origin_xy = whole.to_file(step / 2 - 0.5)
    return Canonical(image, image > 0, origin_xy, whole.step_xy * step, whole.film_height_px / step[1])


def _no_breast(kind: Kind) -> InputError:
    return InputError(
        f"The {kind.upper()} view shows no breast against a plain background; "
        "give the whole view and not a crop, or correct its outline."
    )


def _resampled(film: Image.Image, low_xy: Array, high_xy: Array, size_xy: Array) -> Array:
    """The corners are pixel edges. This filter has no ripple that could be taken for tissue."""
    (left, top), (right, bottom) = np.maximum(low_xy, 0), np.minimum(high_xy, film.size)
    size = (int(size_xy[0]), int(size_xy[1]))
    shrinks = (bottom - top) > 1.5 * size[1]
    method = Image.Resampling.BOX if shrinks else Image.Resampling.BICUBIC
    return np.asarray(film.resize(size, method, (left, top, right, bottom)))


def _background(small: Array) -> tuple[float, int, float]:
    """Its level, the sign of tissue against it, and how far from it tissue begins. It is the widest flat area."""
    low, high = np.percentile(small[::2, ::2], (0.5, 99.5))
    span = float(high - low)
    roughness = (ndimage.maximum_filter(small, 5) - ndimage.minimum_filter(small, 5))[::2, ::2]
    flat = small[::2, ::2][roughness <= max(np.percentile(roughness, 10) * 2, 0.01 * span)]
    dark, light = flat[flat <= low + 0.25 * span], flat[flat >= high - 0.25 * span]
    sign, plain = (1, dark) if len(dark) >= len(light) else (-1, light)
    level = float(np.median(plain)) if len(plain) else np.inf
    above = sign * (plain - level)
    share = np.count_nonzero(np.abs(above) <= 0.05 * span) / roughness.size
    if share >= _LEAST_BACKGROUND:
        floor = float(0.0197 * span + 1.5 * np.percentile(above[above <= 0.1 * span], 95))
        if share > 0.55 * np.mean(sign * (small - level) <= floor):  # otherwise it is a slope of tissue
            return level, sign, floor
    return float(low), 1, -np.inf


def _without_frame(small: Array) -> Array:
    """Blank the evenly bright rows and columns near the edges, where a scanner saw past the film."""
    small = small.copy()
    bright = np.percentile(small[::2, ::2], 99)
    for lines in (small, small[::-1], small.T, small.T[::-1]):
        dim, light = np.percentile(lines[: len(lines) // 8, ::4], (10, 90), axis=1)
        if len(frame := np.flatnonzero((dim > 0.5 * bright) & (light - dim < 0.04 * bright))):
            lines[: frame[-1] + 2] = np.where(lines[: frame[-1] + 2] > 0, -1e-9, lines[: frame[-1] + 2])
    return small


def _largest(mask: Array) -> Array:
    labels, count = ndimage.label(mask)
    return labels == 1 + np.bincount(labels.ravel())[1:].argmax() if count else mask


def _body(whole: Array) -> Array:
    """Without thin strips, nor the labels that hang on them. A nipple is near enough to stay."""
    core = _largest(ndimage.minimum_filter(whole, _THINNEST_PX, mode="constant"))
    return ndimage.binary_fill_holes(whole & ndimage.maximum_filter(core, 2 * _THINNEST_PX + 1))


def _filled(polygon_xy: Array, shape: tuple[int, ...]) -> Array:
    picture = Image.new("1", (shape[1], shape[0]))
    ImageDraw.Draw(picture).polygon([(round(x), round(y)) for x, y in polygon_xy], fill=1)
    return np.array(picture)


def _leans_right(body: Array) -> bool:
    """A breast is taller at its base than at its tip."""
    heights = np.trim_zeros(body.sum(0))
    third = max(len(heights) // 3, 1)
    return bool(heights[-third:].sum() > heights[:third].sum())
