"""Images and segmentations on a grid."""

from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple

import numpy as np

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array


@dataclass(frozen=True, eq=False)
class Volume:
    """A scan, mask or label map. The engine never writes to `values`; a voxel that is not finite is outside it."""

    values: Array  # (K, J, I)
    grid: Grid


@dataclass(frozen=True)
class Segment:
    """The voxels of one layer that hold one value."""

    layer: int
    value: int
    name: str | None = None
    colour: tuple[float, ...] | None = None  # red, green and blue, from 0 to 1
    id: str | None = field(default=None, compare=False)  # Slicer's segment ID
    terminology: str | None = None  # Slicer's TerminologyEntry tag: context~category~type~modifier~context~region~...


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Label maps on one grid. Segments that overlap lie in different layers; a plain label map has one."""

    layers: tuple[Volume, ...]
    segments: tuple[Segment, ...]


class Reordering(NamedTuple):
    order: list[int]  # the transposition of an array
    flips: tuple[int, ...]  # its axes that are then reversed
    grid: Grid


def reordering(grid: Grid, like: Grid | None = None) -> Reordering:
    """What makes i, j and k run most nearly along another grid's, or else to the right, forward and up."""
    cosines = (like.axes_ras if like else np.eye(3)[:, ::-1]).T @ grid.axes_ras
    order = list(max(permutations(range(3)), key=lambda order: np.abs(cosines[:, order].diagonal()).sum()))
    flips = tuple(np.flatnonzero(cosines[:, order].diagonal() < 0).tolist())
    new_to_old = np.diag([0.0, 0, 0, 1])
    for new, old in enumerate(order):
        new_to_old[2 - old, [2 - new, 3]] = (-1, grid.shape[old] - 1) if new in flips else (1, 0)
    return Reordering(order, flips, Grid(tuple(grid.shape[old] for old in order), grid.ijk_to_ras @ new_to_old))


def reordered(volume: Volume, like: Grid | None = None) -> Volume:
    """The same voxels in the same places, after the `reordering`."""
    order, flips, grid = reordering(volume.grid, like)
    return Volume(np.flip(volume.values.transpose(order), flips), grid)


def nearest_on(grid: Grid, volume: Volume) -> Array:
    """The volume's nearest values on a parallel grid that lies within it."""
    indices = zip(grid.indices_in(volume.grid), volume.grid.shape, strict=True)
    # Halving a grid puts every index half way, where rounding errors would choose.
    return volume.values[np.ix_(*(np.clip(np.floor(index + 0.499), 0, n - 1).astype(int) for index, n in indices))]
