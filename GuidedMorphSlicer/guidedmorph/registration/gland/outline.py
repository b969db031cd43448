"""A gland's outline as the solver sees it: a signed distance, and where the scan shows it."""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool3d, normalize

from guidedmorph.geometry.blur import Blur, gaussians
from guidedmorph.geometry.distance import depth_mm
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.masks import cropped, volume_mm3
from guidedmorph.geometry.sampling import ras_to_sampler, sample
from guidedmorph.geometry.separable import along, along_axis, slopes, tensor, through_matrix
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume, reordered
from guidedmorph.registration.dice import one_sided
from guidedmorph.registration.scan import Image

_USUAL_ML = 45.0
_MOST_VOXELS = 70  # across the outline
_REACH_VOXELS = 14
_TERRACE_SHARE = 0.55
_MOSTLY = 0.55  # a voxel often lies just half way between two of the view, where rounding errors would choose
_EDGE_VOXELS = 2  # an outline this near the edge of the view may follow that edge, and not the gland


class Outline:
    """On a grid of about a millimetre, parallel to the mask's. Points are (N, 3) in RAS."""

    def __init__(self, mask: Volume, shown: Volume, hidden: Volume | None, device: torch.device) -> None:
        """The outline counts inside `shown` and outside `hidden`."""
        # Points are picked by counting voxels, whose stored order means nothing.
        mask = reordered(cropped(mask) or mask)
        self.volume_ml = volume_mm3(mask) / 1000
        self.scale = float(np.cbrt(self.volume_ml / _USUAL_ML))
        voxel_mm = max(min(self.scale, 1.0), mask.grid.extent_mm.max() / _MOST_VOXELS)
        self.grid = grid = mask.grid.covering(mask.grid.corners_ras, voxel_mm, beyond=_REACH_VOXELS)
        share = share_on(mask, grid, device)
        self.inside = Blur(grid, grid, 0.8 * voxel_mm, device)(share) > 0.5 * share.max()
        depth = depth_mm(self.inside, grid, _REACH_VOXELS * voxel_mm) - voxel_mm / 2
        # Thick slices leave terraces, which are no part of the gland.
        sigmas_mm = np.hypot(voxel_mm, _TERRACE_SHARE * mask.grid.spacing_mm[::-1])
        blur = [tensor(gaussians(grid, grid, mm)[axis], device) for axis, mm in enumerate(sigmas_mm)]
        self.distance_mm = along(torch.where(self.inside, -depth, depth), blur)
        self._shown = share_on(shown, grid, device) > _MOSTLY
        if hidden:
            self._shown &= share_on(hidden, grid, device) < 1 - _MOSTLY
        unsure = (~self._shown).float()[None]
        for window in 1 + 2 * _EDGE_VOXELS * np.eye(3, dtype=int):
            unsure = max_pool3d(unsure, window.tolist(), 1, (window // 2).tolist())
        by_axis = torch.stack([along_axis(self.distance_mm, m, axis) for axis, m in enumerate(slopes(grid, device))])
        slope = torch.tensordot(tensor(np.linalg.inv(grid.axes_ras).T, device), by_axis, 1)
        self._channels = torch.cat([self.distance_mm[None], slope, 1 - unsure])
        self._to_sampler = ras_to_sampler(grid)

    def at(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The signed distance, its slope, and whether the scan shows the place."""
        found = sample(self._channels, through_matrix(self._to_sampler, points)).movedim(0, -1)
        return found[..., 0], found[..., 1:4], found[..., 4] > 0.5

    def with_blurred_slope(self, blur_mm: float) -> Self:
        blur, (distance, *slope, shown) = Blur(self.grid, self.grid, blur_mm, self.inside.device), self._channels
        blurred = copy(self)
        blurred._channels = torch.stack([distance, *map(blur, slope), shown])
        return blurred

    def shows(self, points_ras: Array) -> Array:
        """Whether the scan shows each place, right up to the edge of its view."""
        ijk = np.clip(self.grid.to_ijk(points_ras).round().astype(int), 0, self.grid.size - 1)
        return np.asarray(self._shown.cpu().numpy()[*ijk.T[::-1]])

    def nearest(self, points: Tensor) -> Tensor:
        for _ in range(3):
            distance, slope, _ = self.at(points)
            points = points - distance[..., None] * normalize(slope, dim=-1)
        return points

    def surface(self, step_mm: float) -> Tensor:
        """Points about this far apart, on the part of the surface that the scan shows."""
        voxel_mm = float(self.grid.spacing_mm[0])
        voxels = (self.distance_mm.abs() < voxel_mm / 2).nonzero().cpu().numpy()
        cells = np.ravel_multi_index(tuple((voxels * voxel_mm / step_mm).astype(int).T), self.grid.shape)
        counts = np.bincount(cells)
        full = counts > (step_mm / voxel_mm) ** 2 / 5
        centres = np.stack([np.bincount(cells, axis)[full] for axis in voxels.T[::-1]], axis=1) / counts[full, None]
        points = self.nearest(tensor(self.grid.to_ras(centres), self.inside.device))
        return points[self.at(points)[2]]

    @cached_property
    def interior_ras(self) -> Array:
        """One voxel in eight."""
        return self.grid.to_ras(2 * self.inside[::2, ::2, ::2].nonzero().flip(1).cpu().numpy())

    def soft(self) -> Image:
        return Image(one_sided(self.distance_mm), self.grid, self._shown.float())


def share_on(mask: Volume, grid: Grid, device: torch.device) -> Tensor:
    """The mask read linearly on any grid. It ends at its own grid's faces."""
    padded = mask.grid.parallel([-1] * 3, mask.grid.size + 2)
    return Image(tensor(np.pad(mask.values != 0, 1), device), padded).on_any(grid)
