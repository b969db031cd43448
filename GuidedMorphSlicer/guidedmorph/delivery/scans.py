"""A scan as a derived object refers to it: whose it is, where its slices lie, and which instances hold them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from pydicom.dataset import Dataset

from guidedmorph.delivery.tags import item
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume, reordered, reordering


@dataclass(frozen=True)
class Instance:
    """One slice."""

    sop_class: str
    sop_instance: str
    frame: int | None = None  # from 1, in a multi-frame instance

    def reference(self) -> Dataset:
        frame = {} if self.frame is None else {"ReferencedFrameNumber": self.frame}
        return item(ReferencedSOPClassUID=self.sop_class, ReferencedSOPInstanceUID=self.sop_instance, **frame)


@dataclass(frozen=True, eq=False)
class Scan:
    """One that is not DICOM has no tags and no instances."""

    volume: Volume
    tags: Dataset  # of its first slice, with a multi-frame instance's functional groups laid flat
    instances: tuple[Instance, ...] = ()  # in slice order
    positions_lps: Array | None = None  # of each slice's first pixel, as its file states it

    @property
    def grid(self) -> Grid:
        return self.volume.grid


def series_reference(scan: Scan, instances: Iterable[Instance]) -> Dataset:
    whole = dict.fromkeys(Instance(each.sop_class, each.sop_instance) for each in instances)
    return item(
        SeriesInstanceUID=scan.tags.SeriesInstanceUID, ReferencedInstanceSequence=[each.reference() for each in whole]
    )


def has_voxels_of(grid: Grid, other: Grid) -> bool:
    """Whether the two differ at most in the order and sense of their axes, as converters change them."""
    return grid.lies_on(other) and reordering(grid, other).grid.matches(other)


def reindexed(volume: Volume, grid: Grid) -> Volume:
    """The same voxels in the order of a grid that they lie on. It is zero where they do not reach."""
    volume = reordered(volume, grid)
    values, turned = volume.values, volume.grid
    if turned.matches(grid):
        return Volume(values, grid)
    first = np.round(grid.to_ijk(turned.to_ras([0, 0, 0]))).astype(int)[::-1]
    low, high = np.clip([first, first + values.shape], 0, grid.shape)
    padded = np.zeros(grid.shape, values.dtype)
    if (low < high).all():
        padded[*map(slice, low, high)] = values[*map(slice, low - first, high - first)]
    return Volume(padded, grid)
