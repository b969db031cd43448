"""A scan as the solver sees it: scaled, and at any resolution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.separable import along, gaussian, tensor
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume
from guidedmorph.registration.tune import T

_WINDOW_VOXELS = 2.5
_CONTRAST_FLOOR = 0.03  # of the scan's range: fainter texture is taken for noise, and not amplified


@dataclass(frozen=True, eq=False)
class Image:
    """Values (K, J, I) on a device. `known` is the share of each voxel that was scanned, or None if all were."""

    values: Tensor
    grid: Grid
    known: Tensor | None = None
    blur_mm: float = 0.0

    def blurred(self, grid: Grid, blur_mm: float) -> Image:
        """On a parallel grid, with this much Gaussian blur in all. Voxels that are not known have no say."""
        matrices = gaussian(self.grid, grid, max(blur_mm**2 - self.blur_mm**2, 0) ** 0.5, self.values.device)
        if self.known is None:
            return Image(along(self.values, matrices), grid, None, blur_mm)
        known = along(self.known, matrices)
        return Image(along(self.values * self.known, matrices) / known.clamp(min=1e-6), grid, known, blur_mm)

    def textured(self, voxel_mm: float) -> Image:
        """With local mean 0 and local contrast 1, so that squared error behaves as local correlation."""

        def local_mean(values: Tensor) -> Tensor:
            return Image(values, self.grid, self.known).blurred(self.grid, T.get("window", _WINDOW_VOXELS) * voxel_mm).values

        detail = self.values - local_mean(self.values)
        detail *= local_mean(detail * detail).add_(T.get("floor", _CONTRAST_FLOOR) ** 2).rsqrt_()
        return Image(detail, self.grid, self.known, self.blur_mm)


class Scan:
    """Intensities run from about 0 to about 1, whatever the scanner's units."""

    def __init__(self, volume: Volume, coarse_mm: float, device: torch.device) -> None:
        values = tensor(volume.values, device)
        low, high = _usual_range(volume.values)
        known = None
        if volume.values.dtype.kind == "f" and not values.sum().isfinite():
            known = values.isfinite().float()
            values.nan_to_num_(low, low, low)
        # One wild voxel must not outweigh its neighbourhood, nor CT's padding draw an edge round the air.
        values.sub_(low).div_(high - low).clamp_(0, 3)
        self.grid = volume.grid
        self.device = device
        self._full = Image(values, volume.grid, known)
        self._coarse = self._full.blurred(volume.grid.coarsened(coarse_mm), coarse_mm / 2)

    def level(self, voxel_mm: float, part: Grid | None = None) -> Image:
        """The scan, or a block of it, in voxels of about this size."""
        source = self._coarse if voxel_mm >= 3 * self._coarse.blur_mm else self._full
        return source.blurred((part or self.grid).coarsened(voxel_mm), voxel_mm * T.get("blur", 0.5))


def _usual_range(values: Array) -> tuple[float, float]:
    """The range of the values, leaving out a padding value and the rare extremes."""
    step = max(1, round((values.size / 100_000) ** (1 / 3)))
    for some in (values[::step, ::step, ::step], values):
        finite = some[np.isfinite(some)].astype(np.float32)
        lowest = finite.min(initial=np.inf)
        if (above := finite[finite > lowest]).size:
            low, high = np.percentile(above, (1, 99.5))
            return float(low if high - low > 0.05 * (high - lowest) else lowest), float(high)
    return 0.0, 1.0
