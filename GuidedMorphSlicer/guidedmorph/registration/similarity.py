"""The terms of the objective that compare images, and their Gauss-Newton linearisation."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from guidedmorph.geometry.blur import Blur
from guidedmorph.geometry.sampling import expanded, inside, sample, slabs
from guidedmorph.geometry.separable import Matrices, along_axis, cubic, slopes
from guidedmorph.geometry.space import Array
from guidedmorph.registration.field import Field
from guidedmorph.registration.scan import Image

_SYMMETRIC = ((3, 4, 5), (4, 6, 7), (5, 7, 8))


@dataclass(frozen=True, eq=False)
class Linearised:
    """Weighted sums over the voxels, for a shift along the fixed grid's axes (k, j, i) in millimetres."""

    pull: Tensor  # (3, ...): residual x gradient
    stiffness: Tensor  # (3, 3, ...): gradient x gradient
    misfit: Tensor  # residual squared
    weight: Tensor


class ImageTerm:
    """The robust squared difference between a fixed image and a warped one, with a weight for each fixed voxel."""

    def __init__(self, fixed: Image, moving: Image, weight: Tensor) -> None:
        self.fixed, self.moving = fixed, moving
        self.weight = weight if fixed.known is None else weight * fixed.known
        self._channels = moving.values[None] if moving.known is None else torch.stack([moving.values, moving.known])
        self._slopes = [matrix / 2 for matrix in slopes(fixed.grid, weight.device)]

    def reweighted(self, weight: Tensor) -> ImageTerm:
        term = copy(self)
        term.weight = weight
        return term

    def reading(self, affine_ras: Array, field: Field | None = None) -> tuple[Tensor, Matrices]:
        """The `places` and `bases` that read the moving image through a transform."""
        grid, device = self.fixed.grid, self.weight.device
        field = field or Field.zero(grid, device)
        return field.places(affine_ras, self.moving.grid), cubic(field.knots, grid, device)

    def warped(self, places: Tensor, bases: Matrices) -> tuple[Tensor, Tensor]:
        """The moving image read at `places` (sampler units, weighting `bases`), and the weights where it is known."""
        warped, weight = torch.empty_like(self.fixed.values), torch.empty_like(self.fixed.values)
        for slab, where in expanded(places, bases, self.fixed.grid):
            warped[slab], *known = sample(self._channels, where)
            torch.mul(self.weight[slab], inside(where) * known[0] if known else inside(where), out=weight[slab])
        return warped, weight

    def linearised(self, places: Tensor, bases: Matrices, gather: Matrices, outlier: float) -> Linearised:
        """The sums that `gather` takes along each axis. A residual of `outlier` has half the weight of a small one."""
        warped, weights = self.warped(places, bases)
        both = warped.add_(self.fixed.values)  # the mean of both images' gradients converges faster than either
        one, rows = both.new_ones(()), []
        for slab in slabs(self.fixed.grid, both.device):
            residual = both[slab].sub(self.fixed.values[slab], alpha=2)
            near = slice(max(slab.start - 1, 0), slab.stop + 1)
            k = along_axis(both[near], self._slopes[0][slab, near], 0)
            j, i = (along_axis(both[slab], self._slopes[axis], axis) for axis in (1, 2))
            squared = residual * residual
            weight = weights[slab].div_(torch.add(one, squared, alpha=outlier**-2))
            wk, wj, wi = weight * k, weight * j, weight * i
            factors = [(wk, residual), (wj, residual), (wi, residual), (wk, k), (wk, j), (wk, i), (wj, j), (wj, i)]
            factors += [(wi, i), (weight, squared)]
            sums = [gather[1] @ (a * b) for a, b in factors] + [gather[1] @ weight]
            rows.append(torch.stack(sums) @ gather[2].T)
        total = along_axis(torch.cat(rows, dim=1), gather[0], 0)
        return Linearised(total[:3], total[list(map(list, _SYMMETRIC)), ...], total[9], total[10])

    def local_correlation(self, places: Tensor, bases: Matrices, sigma_mm: float) -> Tensor:
        """At each fixed voxel, for images whose local mean is zero."""
        warped, weight = self.warped(places, bases)
        grid, fixed = self.fixed.grid, self.fixed.values
        coarse = grid.coarsened(sigma_mm / 2)
        blur = Blur(grid, coarse, sigma_mm, weight.device)
        spread = (blur(weight * fixed * fixed) * blur(weight * warped * warped) + 1e-6).sqrt()
        return Image(blur(weight * fixed * warped) / spread, coarse).on_parallel(grid)

    def agreement(self, places: Tensor, bases: Matrices) -> tuple[float, float]:
        """The weighted correlation of the two images, and the share of the weight that the moving one covers."""
        warped, weight = self.warped(places, bases)
        total = weight.sum().clamp(min=1e-9)
        a, b = (values - (weight * values).sum() / total for values in (self.fixed.values, warped))
        spread = ((weight * a * a).sum() * (weight * b * b).sum()).sqrt()
        return float((weight * a * b).sum() / spread.clamp(min=1e-9)), float(total / self.weight.sum().clamp(min=1e-9))


def is_as_good(misfit: float, least_misfit: float) -> bool:
    """Whether a simpler transform, with this 1 - correlation, explains the images as well as the best one does."""
    return misfit <= 1.05 * least_misfit + 0.005
