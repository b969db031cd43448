"""Subtracting two resampled scans so that neither their blur nor their edges show as a difference.

Linear interpolation at a fraction f of a voxel blurs with a variance of f(1 - f) along that axis. A scan that was not
resampled is sharper, so its edges and noise would show in the subtraction. Voxel by voxel and axis by axis, the sharper
of the two is given the variance that it lacks.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.compose import is_unmoved
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import CPU, mapped_voxels, ras_to_sampler, sample, slabs, warp_volume
from guidedmorph.geometry.separable import tensor
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume

_MOST_VARIANCE = 0.5  # of a three-voxel kernel that has no dip in its middle


@dataclass(frozen=True, eq=False)
class Resampled:
    """A scan on the common grid, with what is needed to tell where it has data and how it was blurred."""

    volume: Volume
    transform: Transform
    source: Grid
    holes: Array | None  # on the source grid: the voxels that are not finite

    @classmethod
    def of(cls, original: Volume, transform: Transform, warped: Volume | None = None) -> Resampled:
        """A scan that stays where it is keeps its very values. `warped` spares resampling one again."""
        values = original.values
        holes = None if values.dtype.kind != "f" or np.isfinite(values).all() else ~np.isfinite(values)
        if _stays(transform, original.grid):
            warped = Volume(values, transform.grid)
        return cls(warped or warp_volume(original, transform), transform, original.grid, holes)

    def covered(self) -> Array:
        """Whether each voxel holds data."""
        found = np.ones(self.volume.grid.shape, bool)
        for slab, (covered, _) in zip(slabs(self.volume.grid, CPU), self.footprints(), strict=True):
            found[slab] = covered.numpy()
        return found

    def footprints(self) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Slab by slab: where there is data, and any blur's variance (3, k, J, I) in voxels along k, j and i."""
        grid = self.transform.grid
        if _stays(self.transform, self.source):
            for slab in slabs(grid, CPU):
                yield torch.from_numpy(np.isfinite(self.volume.values[slab])), None
            return
        holes = None if self.holes is None else tensor(self.holes, CPU)[None]
        size = tensor(self.source.size, CPU).view(3, 1, 1, 1)
        steps_ijk = (grid.ras_to_ijk @ np.linalg.inv(self.transform.affine_ras) @ self.source.ijk_to_ras)[:3, :3]
        spread = tensor(steps_ijk[::-1] ** 2, CPU)
        for _, where in mapped_voxels(self.transform, ras_to_sampler(self.source), CPU):
            at = where.permute(3, 0, 1, 2).contiguous()
            covered = at.abs().amax(0) <= 1
            if holes is not None:
                covered &= sample(holes, where)[0] == 0
            fraction = at.mul_(size / 2).add_((size - 1) / 2).clamp_(min=0).clamp_(max=size - 1).frac_()
            yield covered, (spread @ fraction.addcmul_(fraction, fraction, value=-1).flatten(1)).view(at.shape)


def subtracted(later: Resampled, earlier: Resampled) -> Volume:
    """`later` minus `earlier`, in a signed type that holds every difference. Zero where either has no data."""
    grid, scans = later.volume.grid, (later, earlier)
    found = np.empty(grid.shape, _difference_type(later.volume.values, earlier.volume.values))
    precision = np.result_type(later.volume.values, earlier.volume.values, np.float32)
    for slab, (first, blur), (second, other_blur) in zip(
        slabs(grid, CPU), later.footprints(), earlier.footprints(), strict=True
    ):
        covered = first & second
        lacking = (other_blur, blur)
        if blur is not None and other_blur is not None:
            lacking = ((other_blur - blur).clamp_(min=0), (blur - other_blur).clamp_(min=0))
        minuend, subtrahend = (
            _blurred(scan, slab, precision, variance, own)
            for scan, variance, own in zip(scans, lacking, (first, second), strict=True)
        )
        part = minuend.sub_(subtrahend).masked_fill_(~covered, 0)
        found[slab] = (part if found.dtype.kind == "f" else part.round_()).numpy()
    return Volume(found, grid)


def _stays(transform: Transform, source: Grid) -> bool:
    return is_unmoved(transform) and source.matches(transform.grid)


def _difference_type(later: Array, earlier: Array) -> np.dtype:
    if "f" in (later.dtype.kind, earlier.dtype.kind):
        return np.result_type(later, earlier, np.float32)
    reach = max(int(later.max()) - int(earlier.min()), int(earlier.max()) - int(later.min()))
    return np.dtype(next((kind for kind in (np.int16, np.int32) if reach <= np.iinfo(kind).max), np.float64))


def _blurred(scan: Resampled, slab: slice, precision: np.dtype, variance: Tensor | None, covered: Tensor) -> Tensor:
    """A copy of a slab, with this variance added. Nothing spreads across the edge of the data."""
    whole = scan.volume.values
    if variance is None:
        return torch.from_numpy(whole[slab].astype(precision, order="C"))
    rows = np.clip(np.arange(slab.start - 1, slab.start + len(covered) + 1), 0, len(whole) - 1)
    padded = torch.from_numpy(whole[rows].astype(precision, order="C"))
    usable = None
    if not _stays(scan.transform, scan.source) or scan.holes is not None:
        # Beyond the slab only the value is at hand, and a voxel without data holds zero or NaN.
        ends = padded[[0, -1]].nan_to_num(0, 0, 0) != 0
        usable = torch.cat([ends[:1], covered, ends[1:]])
    for axis, weight in enumerate(variance.clamp(max=_MOST_VARIANCE).mul_(0.5).to(padded.dtype)):
        count = padded.shape[axis] - 1
        flow = padded.diff(dim=axis)
        if usable is not None:
            flow.masked_fill_(~(usable.narrow(axis, 0, count) & usable.narrow(axis, 1, count)), 0)
        if axis == 0:
            padded = padded[1:-1].addcmul_(weight, flow.diff(dim=0))
            usable = None if usable is None else covered
        else:
            padded.narrow(axis, 0, count).addcmul_(weight.narrow(axis, 0, count), flow)
            padded.narrow(axis, 1, count).addcmul_(weight.narrow(axis, 1, count), flow, value=-1)
    return padded
