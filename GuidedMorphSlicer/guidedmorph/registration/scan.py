"""A scan as the solver sees it: scaled, and at any resolution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.blur import Blur
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import inside_share, mapped_voxels, ras_to_sampler, sample_roughly, unmoved
from guidedmorph.geometry.separable import Separable, linear, tensor
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume

_CONTRAST_FLOOR = 0.03  # of the scan's range: fainter texture is taken for noise, and not amplified
_BRIGHTEST = 3.0  # one wild voxel must not outweigh its neighbourhood


@dataclass(frozen=True, eq=False)
class Image:
    """Values (K, J, I) on a device. `known` is the share of each voxel that was scanned, or None if all were."""

    values: Tensor
    grid: Grid
    known: Tensor | None = None
    blur_mm: float = 0.0

    def blurred(self, grid: Grid, blur_mm: float) -> Image:
        """On a parallel grid, with this much Gaussian blur in all. Voxels that are not known have no say."""
        blur = Blur(self.grid, grid, max(blur_mm**2 - self.blur_mm**2, 0) ** 0.5, self.values.device)
        known = None if self.known is None else blur(self.known)
        return Image(self._mean_of_known(self.values, blur, known), grid, known, blur_mm)

    def textured(self, window_mm: float) -> Image:
        """With local mean 0 and local contrast 1, so that squared error behaves as local correlation."""
        blur = Blur(self.grid, self.grid, window_mm, self.values.device)
        share = None if self.known is None else blur(self.known)
        mean = self._mean_of_known(self.values, blur, share)
        detail = torch.sub(self.values, mean, out=mean)
        detail *= self._mean_of_known(detail.square(), blur, share).add_(_CONTRAST_FLOOR**2).rsqrt_()
        return Image(detail, self.grid, self.known, self.blur_mm)

    def _mean_of_known(self, values: Tensor, blur: Blur, blurred_known: Tensor | None) -> Tensor:
        if self.known is None or blurred_known is None:
            return blur(values)
        return blur(values * self.known).div_(blurred_known.clamp(min=1e-6))

    def cropped(self, block: Grid) -> Image:
        """To a block of its own voxels."""
        kept = tuple(slice(round(at[0]), round(at[-1]) + 1) for at in block.indices_in(self.grid))
        known = None if self.known is None else self.known[kept].contiguous()
        return Image(self.values[kept].contiguous(), block, known, self.blur_mm)

    def known_share(self) -> Image:
        return Image(torch.ones_like(self.values) if self.known is None else self.known, self.grid)

    def on_parallel(self, grid: Grid) -> Tensor:
        """The values on a parallel grid, blurred if that is coarser and interpolated if it is finer."""
        voxel_mm = float(grid.spacing_mm.min())
        if voxel_mm > 1.5 * self.grid.spacing_mm.min():
            return Blur(self.grid, grid, voxel_mm / 2, self.values.device)(self.values)
        return Separable(linear(self.grid, grid), self.values.device)(self.values)

    def on_any(self, grid: Grid) -> Tensor:
        """The values interpolated on any grid; zero beyond this one."""
        places = mapped_voxels(unmoved(grid), ras_to_sampler(self.grid), self.values.device)
        return torch.cat([sample_roughly(self.values, where) * inside_share(where) for _, where in places])


class Scan:
    """Intensities run from about 0 to about 1, whatever the scanner's units."""

    def __init__(self, volume: Volume, device: torch.device, excluded: Image | None = None) -> None:
        """`excluded` counts as not scanned."""
        self.excluded = excluded
        values = tensor(volume.values, device)
        low, high = _usual_range(volume.values)
        known = None
        if volume.values.dtype.kind == "f" and not values.sum().isfinite():
            known = values.isfinite().float()
            values.nan_to_num_(low, low, low)
        if excluded:
            included = 1 - excluded.on_parallel(volume.grid)
            known = included if known is None else known * included
        values.sub_(low).mul_(1 / (high - low)).clamp_(0, _BRIGHTEST)
        self.grid = volume.grid
        self._full = Image(values, volume.grid, known)
        # Coarse levels are made from a reduced copy, so that their cost does not follow the matrix size.
        reduced_mm = max(float(self.grid.extent_mm.prod()) ** (1 / 3) / 110, 1.5 * float(self.grid.spacing_mm.min()))
        self._reduced = self._full.blurred(self.grid.coarsened(reduced_mm), reduced_mm / 2)

    def level(self, voxel_mm: float, block: Grid | None = None, border_voxels: int = 0) -> Image:
        """The scan, or a block of its voxels and a border round it, in voxels of about this size."""
        source = self._reduced if voxel_mm >= 2.5 * self._reduced.blur_mm else self._full
        return source.blurred(self.level_grid(voxel_mm, block, border_voxels), voxel_mm / 2)

    def level_grid(self, voxel_mm: float, block: Grid | None, border_voxels: int = 0) -> Grid:
        # Cropped after coarsening, so that scans on one grid stay on one grid, and tissue that lay still stays still.
        grid = self.grid.coarsened(voxel_mm)
        if block is None:
            return grid
        ijk = grid.to_ijk(block.corners_ras)
        part = grid.cropped_around(grid.to_ras([ijk.min(0) - border_voxels, ijk.max(0) + border_voxels]))
        return part if part.size.min() >= 3 else grid


def _usual_range(values: Array) -> tuple[float, float]:
    """The range of the values without the rare extremes, nor CT's padding, which would draw an edge round the air."""
    step = max(1, round((values.size / 100_000) ** (1 / 3)))
    for some in (values[::step, ::step, ::step], values):
        finite = some[np.isfinite(some)].astype(np.float32)
        lowest = finite.min(initial=np.inf)
        if (above := finite[finite > lowest]).size:
            low, high = np.percentile(above, (1, 99.5))
            is_flat = high - low < 0.05 * (high - lowest)  # as in a mask, where the lowest value is no padding
            return float(lowest if is_flat else low), float(high)
    return 0.0, 1.0
