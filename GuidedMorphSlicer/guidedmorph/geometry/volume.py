"""Images and segmentations on a grid."""

from dataclasses import dataclass, field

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


def nearest_on(grid: Grid, volume: Volume) -> Array:
    """The volume's nearest values on a parallel grid that lies within it."""
    indices = zip(grid.indices_in(volume.grid), volume.grid.shape, strict=True)
    return volume.values[np.ix_(*(np.clip(np.round(index), 0, n - 1).astype(int) for index, n in indices))]
