"""Point pairs and inner structures, as ties between the two scans."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy import ndimage

from guidedmorph.geometry.masks import cropped
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.registration.gland.fit import Ties

_CLICK_MM, _CENTRE_MM = 0.7, 1.0  # errors on each axis
_FARTHEST_MM = 10.0  # a structure with no partner this near, once the outlines fit, has none
_TUBE_RATIO, _TUBE_STEP_MM = 2.0, 6.0  # a piece this much longer than wide is tied across its length only
_BELIED_MM = 4.0
_LEAST_MM3, _MOST_PIECES = 2.0, 30


def point_ties(fixed: Points, moving: Points, error_mm: float = _CLICK_MM) -> Ties:
    return Ties(fixed.ras.repeat(3, 0), moving.ras.repeat(3, 0), np.tile(np.eye(3) / error_mm, (len(fixed.ras), 1)))


def structure_ties(fixed: Volume, moving: Volume, fixed_to_moving: Callable[[Array], Array]) -> list[Ties]:
    """Pieces that are each other's nearest are taken for the same cyst, or the same urethra."""
    ours, theirs = _pieces_ras(fixed), _pieces_ras(moving)
    if not ours or not theirs:
        return []
    landed = [fixed_to_moving(piece) for piece in ours]
    apart_mm = np.array([[np.linalg.norm(a.mean(0) - b.mean(0)) for b in theirs] for a in landed])
    return [
        tie
        for number, partner in enumerate(apart_mm.argmin(1))
        if apart_mm[:, partner].argmin() == number and apart_mm[number, partner] < _FARTHEST_MM
        for tie in _tied(ours[number], landed[number], theirs[partner])
    ]


def model_ties(
    inside_ras: Array, raw: Transform, validation: Mapping[str, Any], fixed_to_moving: Callable[[Array], Array]
) -> list[Ties]:
    """A network has seen the inside, which outlines do not show. An answer that the outlines belie has no say."""
    places_ras = inside_ras.mean(0) + 1.5 * inside_ras.std(0) * np.vstack([np.eye(3), -np.eye(3)])
    landed_ras = raw(places_ras)
    if not np.linalg.norm(landed_ras - fixed_to_moving(places_ras), axis=1).mean() < _BELIED_MM:
        return []
    stated_mm = validation.get("tre_mm")
    error_mm = max(_CENTRE_MM, stated_mm) if isinstance(stated_mm, float) else _BELIED_MM
    return [point_ties(Points(places_ras), Points(landed_ras), error_mm)]


def joined(ties: list[Ties]) -> Ties | None:
    return Ties(*map(np.concatenate, zip(*(vars(tie).values() for tie in ties), strict=True))) if ties else None


def _tied(fixed: Array, landed: Array, moving: Array) -> Iterator[Ties]:
    _, spread, axes = np.linalg.svd(np.cov(moving.T, bias=True) + np.eye(3))
    if spread[0] < _TUBE_RATIO**2 * spread[1]:
        yield Ties(np.tile(fixed.mean(0), (3, 1)), np.tile(moving.mean(0), (3, 1)), axes / _CENTRE_MM)
        return
    ours, theirs = landed @ axes[0], moving @ axes[0]
    first, last = max(ours.min(), theirs.min()), min(ours.max(), theirs.max())
    for level in np.arange(first + _TUBE_STEP_MM / 2, last - _TUBE_STEP_MM / 3, _TUBE_STEP_MM):
        a, b = (np.exp(-0.5 * ((along - level) / (_TUBE_STEP_MM / 3)) ** 2) + 1e-12 for along in (ours, theirs))
        centres = [np.tile(np.average(points, 0, weights), (2, 1)) for points, weights in ((fixed, a), (moving, b))]
        yield Ties(centres[0], centres[1], axes[1:] / _CENTRE_MM)


def _pieces_ras(mask: Volume) -> list[Array]:
    """The largest connected pieces, each as at most a few thousand of its voxels."""
    block = cropped(mask) or mask
    pieces, _ = ndimage.label(block.values, np.ones((3, 3, 3)))
    kji = np.argwhere(pieces)
    numbers = pieces[tuple(kji.T)]
    sizes = np.bincount(numbers)
    kept = [n for n in np.argsort(-sizes)[:_MOST_PIECES] if sizes[n] * block.grid.spacing_mm.prod() >= _LEAST_MM3]
    return [block.grid.to_ras(kji[numbers == n][:: 1 + sizes[n] // 4000, ::-1]) for n in kept]
