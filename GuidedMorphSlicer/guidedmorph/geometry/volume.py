"""Images and segmentations on a grid."""

from dataclasses import dataclass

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


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Label maps on one grid. Segments that overlap lie in different layers; a plain label map has one."""

    layers: tuple[Volume, ...]
    segments: tuple[Segment, ...]
