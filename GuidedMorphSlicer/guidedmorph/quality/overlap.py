"""How well pairs of segments coincide: Dice and the 95th percentile Hausdorff distance."""

from collections.abc import Callable, Hashable
from functools import cache

import numpy as np
import torch
from scipy.spatial import KDTree

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.lookup import warp_nearest
from guidedmorph.geometry.sampling import CPU, unmoved
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.quality.figures import Figures, figure

_SURFACE_SAMPLES = 20_000
_FEW_POINTS = 2000  # starting threads for fewer takes longer than the search


def overlaps(
    fixed: Segmentation, moving: Segmentation, warped: Segmentation, grid: Grid, device: torch.device = CPU
) -> list[Figures]:
    """A row for each pair of segments, then for each without a partner. Dice is counted on `grid`."""
    surface_of = cache(_surface)

    @cache
    def on_grid(layer: Volume) -> Array:
        return (layer if layer.grid.matches(grid) else warp_nearest(layer, unmoved(grid), device)).values

    @cache
    def dice_of(first: Volume, second: Volume) -> Callable[[int, int], float | None]:
        return _dice_by_value(on_grid(first), on_grid(second))

    @cache
    def outline(layer: Volume, value: int) -> KDTree:
        ijk, values = surface_of(layer)
        return KDTree(layer.grid.to_ras(ijk[values == value]), leafsize=32, balanced_tree=False)

    def compare(a: Segment | None, b: Segment | None, others: Segmentation) -> Figures | None:
        if not (a and b):
            return None
        first, second = fixed.layers[a.layer], others.layers[b.layer]
        return {
            "dice": dice_of(first, second)(a.value, b.value),
            "hd95_mm": _hd95_mm(outline(first, a.value), outline(second, b.value)),
        }

    return [
        {
            "name": (a and a.name) or (b and b.name) or None,
            "fixed_value": a and int(a.value),
            "moving_value": b and int(b.value),
            "before": compare(a, b, moving),
            "after": compare(a, b, warped),
        }
        for a, b in paired(fixed.segments, moving.segments)
    ]


def paired(fixed: tuple[Segment, ...], moving: tuple[Segment, ...]) -> list[tuple[Segment | None, Segment | None]]:
    """By name, whatever its case; the rest by value. Where names pair some segments, other names are believed too."""
    partners: dict[Segment, Segment] = {}

    def pair_by(key: Callable[[Segment], Hashable], allowed: Callable[[Segment, Segment], bool]) -> None:
        taken = set(partners.values())
        left, right = (
            _sole([a for a in fixed if a not in partners], key),
            _sole([b for b in moving if b not in taken], key),
        )
        partners.update((a, right[found]) for found, a in left.items() if found in right and allowed(a, right[found]))

    pair_by(lambda segment: (segment.name or "").strip().casefold(), lambda a, b: bool(a.name))
    names_agree = bool(partners)
    for key in (lambda segment: segment.value, lambda segment: (segment.layer, segment.value)):
        pair_by(key, lambda a, b: not (names_agree and a.name and b.name) or a.name == b.name)
    taken = set(partners.values())
    return [*((a, partners.get(a)) for a in fixed), *((None, b) for b in moving if b not in taken)]


def _sole(segments: list[Segment], key: Callable[[Segment], Hashable]) -> dict[Hashable, Segment]:
    """The segments that share their key with no other."""
    groups: dict[Hashable, list[Segment]] = {}
    for segment in segments:
        groups.setdefault(key(segment), []).append(segment)
    return {found: group[0] for found, group in groups.items() if len(group) == 1}


def _dice_by_value(first: Array, second: Array) -> Callable[[int, int], float | None]:
    """Counts once for all labels. Within a run of voxels neither map changes, and runs are few."""
    first, second = first.reshape(-1), second.reshape(-1)
    starts = np.flatnonzero(np.append(True, (first[1:] != first[:-1]) | (second[1:] != second[:-1])))
    lengths, firsts, seconds = np.diff(starts, append=len(first)), first[starts], second[starts]

    def dice(a: int, b: int) -> float | None:
        in_first, in_second = firsts == a, seconds == b
        total = lengths[in_first].sum() + lengths[in_second].sum()
        return figure(2 * lengths[in_first & in_second].sum() / total) if total else None

    return dice


def _surface(layer: Volume) -> tuple[Array, Array]:
    """Indices (N, 3) and values of the labelled voxels that touch another value, or the grid's edge, by a face."""
    values = layer.values
    exposed = np.zeros(values.shape, bool)
    for axis in range(3):
        lines, marks = np.moveaxis(values, axis, 0), np.moveaxis(exposed, axis, 0)
        differs = lines[1:] != lines[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
        marks[0] = marks[-1] = True
    kji = np.unravel_index(np.flatnonzero(exposed & (values != 0)), values.shape)
    return np.transpose(kji[::-1]), values[kji]


def _hd95_mm(a: KDTree, b: KDTree) -> float | None:
    if not (a.n and b.n):
        return None
    return figure(max(_percentile_95_mm(a.data, b), _percentile_95_mm(b.data, a)))


def _percentile_95_mm(points_ras: Array, surface: KDTree) -> float:
    if len(points_ras) > _SURFACE_SAMPLES:
        points_ras = points_ras[np.sort(np.random.default_rng(0).choice(len(points_ras), _SURFACE_SAMPLES, False))]
    workers = torch.get_num_threads() if len(points_ras) > _FEW_POINTS else 1
    return float(np.percentile(surface.query(points_ras, workers=workers)[0], 95))
