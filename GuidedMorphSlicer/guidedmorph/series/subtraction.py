"""Subtracting two resampled scans so that neither their blur nor their edges show as a difference.

Linear interpolation at a fraction f of a voxel blurs with a variance of f(1 - f) along that axis. A scan that was not
resampled is sharper, so its edges and noise would show in the subtraction. Voxel by voxel and axis by axis, the sharper
of the two is given the variance that it lacks.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from guidedmorph.geometry.compose import is_unmoved
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.resampling import Places, interpolated, slabs_of, warp_volume
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.threads import in_threads

_MOST_VARIANCE = 0.5  # of a three-voxel kernel that has no dip in its middle


@dataclass(frozen=True, eq=False)
class Resampled:
    """A scan on the common grid, with what is needed to tell where it has data and how it was blurred."""

    volume: Volume
    transform: Transform
    source: Grid
    holes: Array | None  # on the source grid: NaN where the scan is not finite, and zero elsewhere

    @classmethod
    def of(cls, original: Volume, transform: Transform, warped: Volume | None = None) -> Resampled:
        """A scan that stays where it is keeps its very values. `warped` spares resampling one again."""
        values = original.values
        holes = None
        if values.dtype.kind == "f" and not (is_known := np.isfinite(values, order="C")).all():
            holes = np.where(is_known, np.float16(0), np.float16(np.nan))
        if _stays(transform, original.grid):
            warped = Volume(values, transform.grid)
        return cls(warped or warp_volume(original, transform), transform, original.grid, holes)

    def covered(self) -> Array:
        """Whether each voxel holds data."""
        footprint = _Footprint(self)
        return np.concatenate(in_threads(lambda slab: footprint(slab)[0], slabs_of(self.volume.grid)))


class _Footprint:
    def __init__(self, scan: Resampled) -> None:
        self._scan, grid = scan, scan.transform.grid
        self._places = None if _stays(scan.transform, scan.source) else Places(scan.transform, scan.source)
        steps_ijk = (grid.ras_to_ijk @ np.linalg.inv(scan.transform.affine_ras) @ scan.source.ijk_to_ras)[:3, :3]
        self._spread = (steps_ijk[::-1, ::-1] ** 2).astype(np.float32)

    def __call__(self, slab: slice) -> tuple[Array, Array | None]:
        """Where there is data, and any blur's variance (3, k, J, I) in voxels along k, j and i."""
        if not self._places:
            return np.isfinite(self._scan.volume.values[slab]), None
        kji, covered = self._places(slab)
        if self._scan.holes is not None:
            covered &= np.isfinite(interpolated(self._scan.holes, kji))
        kji -= np.floor(kji)
        return covered, np.einsum("ab,bkji->akji", self._spread, kji * (1 - kji))


def subtracted(later: Resampled, earlier: Resampled) -> Volume:
    """`later` minus `earlier`, in a signed type that holds every difference. Zero where either has no data."""
    grid, footprints = later.volume.grid, (_Footprint(later), _Footprint(earlier))
    found = np.empty(grid.shape, _difference_type(later.volume.values, earlier.volume.values))
    precision = np.result_type(later.volume.values, earlier.volume.values, np.float32)

    def fill(slab: slice) -> None:
        (first, blur), (second, other_blur) = (footprint(slab) for footprint in footprints)
        lacking = (other_blur, blur)
        if blur is not None and other_blur is not None:
            lacking = (other_blur - blur, blur - other_blur)
        with np.errstate(all="ignore"):  # a voxel without data is set to zero next
            part = _blurred(later, slab, precision, lacking[0], first)
            part -= _blurred(earlier, slab, precision, lacking[1], second)
        np.copyto(part, 0, where=~(first & second))
        found[slab] = part if found.dtype.kind == "f" else np.rint(part, out=part)

    in_threads(fill, slabs_of(grid))
    return Volume(found, grid)


def _stays(transform: Transform, source: Grid) -> bool:
    return is_unmoved(transform) and source.matches(transform.grid)


def _difference_type(later: Array, earlier: Array) -> np.dtype:
    if "f" in (later.dtype.kind, earlier.dtype.kind):
        return np.result_type(later, earlier, np.float32)
    reach = max(int(later.max()) - int(earlier.min()), int(earlier.max()) - int(later.min()))
    return np.dtype(next((kind for kind in (np.int16, np.int32) if reach <= np.iinfo(kind).max), np.float64))


def _blurred(scan: Resampled, slab: slice, precision: np.dtype, variance: Array | None, covered: Array) -> Array:
    """A copy of a slab, with any positive variance added. Nothing spreads across the edge of the data."""
    whole = scan.volume.values
    if variance is None:
        return whole[slab].astype(precision)
    rows = np.clip(np.arange(slab.start - 1, slab.start + len(covered) + 1), 0, len(whole) - 1)
    values = whole[rows].astype(precision, copy=False)
    usable = None
    if not _stays(scan.transform, scan.source) or scan.holes is not None:
        # Beyond the slab only the value is at hand, and a voxel without data holds zero or NaN.
        ends = np.isfinite(values[[0, -1]]) & (values[[0, -1]] != 0)
        usable = np.concatenate([ends[:1], covered, ends[1:]])
    for axis, weight in enumerate(variance.clip(0, _MOST_VARIANCE) / 2):
        lower, upper = ((*[slice(None)] * axis, part) for part in (slice(-1), slice(1, None)))
        flow = values[upper] - values[lower]
        if usable is not None:
            np.copyto(flow, 0, where=~(usable[lower] & usable[upper]))
        if axis == 0:
            values = values[1:-1] + weight * (flow[1:] - flow[:-1])
            usable = None if usable is None else covered
        else:
            values[lower] += weight[lower] * flow
            values[upper] -= weight[upper] * flow
    return values
