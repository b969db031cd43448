"""The terms of the objective that compare images, and their Gauss-Newton linearisation."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from itertools import chain, pairwise

import torch
from torch import Tensor

from guidedmorph.geometry.blur import Blur
from guidedmorph.geometry.sampling import expanded, inside_share, sample_roughly
from guidedmorph.geometry.separable import Matrices, Separable, cubic, slope
from guidedmorph.geometry.space import Array
from guidedmorph.registration.field import Field, Placing
from guidedmorph.registration.scan import Image

_SYMMETRIC = (3, 4, 5, 4, 6, 7, 5, 7, 8)


@dataclass(frozen=True, eq=False)
class Linearised:
    """Weighted sums over the voxels, for a shift along the fixed grid's axes (k, j, i) in millimetres."""

    stacked: Tensor  # (11, ...), in the order below

    @property
    def pull(self) -> Tensor:
        """(3, ...): residual x gradient."""
        return self.stacked[:3]

    @property
    def stiffness(self) -> Tensor:
        """(3, 3, ...): gradient x gradient."""
        return torch.stack([self.stacked[n] for n in _SYMMETRIC]).unflatten(0, (3, 3))

    @property
    def misfit(self) -> Tensor:
        """The residual squared."""
        return self.stacked[9]

    @property
    def weight(self) -> Tensor:
        return self.stacked[10]


@dataclass(frozen=True, eq=False)
class Warped:
    """A moving image on a fixed one's grid."""

    fixed: Image
    values: Tensor
    weight: Tensor  # what is left of `full_weight` where the moving image is known
    full_weight: Tensor

    def within(self, share: Tensor) -> Warped:
        return Warped(self.fixed, self.values, self.weight * share, self.full_weight * share)

    @property
    def correlation(self) -> float:
        weight, total = self.weight.flatten(), self.weight.sum().clamp(min=1e-9)
        a, b = (values.flatten() - weight @ values.flatten() / total for values in (self.fixed.values, self.values))
        weighted = weight * a
        return float(weighted @ b / ((weighted @ a) * (weight @ b.square())).sqrt().clamp(min=1e-9))

    @property
    def covered(self) -> float:
        """The share of the weight at which the moving image is known."""
        return float(self.weight.sum() / self.full_weight.sum().clamp(min=1e-9))

    def local_correlation(self, sigma_mm: float) -> Tensor:
        """At each fixed voxel, for images whose local mean is zero."""
        grid, fixed, warped = self.fixed.grid, self.fixed.values, self.values
        coarse = grid.coarsened(sigma_mm / 2)
        blur, weighted = Blur(grid, coarse, sigma_mm, warped.device), self.weight * fixed
        spread = (blur(weighted * fixed) * blur(warped.square().mul_(self.weight)) + 1e-6).sqrt()
        return Image(blur(weighted.mul_(warped)) / spread, coarse).on_parallel(grid)


class ImageTerm:
    """The robust squared difference between a fixed image and a warped one, with a weight for each fixed voxel."""

    def __init__(self, fixed: Image, moving: Image, weight: Tensor) -> None:
        self.fixed, self.moving = fixed, moving
        self.weight = weight if fixed.known is None else weight * fixed.known

    def reweighted(self, weight: Tensor) -> ImageTerm:
        term = copy(self)
        term.weight = weight
        return term

    def through(self, affine_ras: Array, field: Field | None = None) -> Warped:
        grid, device = self.fixed.grid, self.weight.device
        field = field or Field.zero(grid, device)
        placing = Placing(field.knots, affine_ras, self.moving.grid, device)
        return self.at(placing(field.shift_mm), cubic(field.knots, grid, device))

    def at(self, places: Tensor, bases: Matrices) -> Warped:
        """The moving image read at `places`, which are in sampler units and weight `bases`."""
        warped, weight = torch.empty_like(self.fixed.values), torch.empty_like(self.fixed.values)
        for slab, values, weights in self._slabs(places, bases):
            warped[slab], weight[slab] = values, weights
        return Warped(self.fixed, warped, weight, self.weight)

    def linearised(self, places: Tensor, bases: Matrices, gather: Separable, outlier: float) -> Linearised:
        """The sums that `gather` takes along each axis. A residual of `outlier` has half the weight of a small one."""
        fixed, (k_mm, j_mm, i_mm) = self.fixed.values, self.fixed.grid.spacing_mm[::-1]
        # The mean of both images' gradients converges faster than either.
        sums = ((slab, warped.add_(fixed[slab]), weight) for slab, warped, weight in self._slabs(places, bases))
        one, before, products, columns = fixed.new_ones(()), fixed[:0], fixed[:0], []
        for (slab, both, weight), (_, after, _) in pairwise(chain(sums, [(slice(0), fixed[:0], one)])):
            residual = both.sub(fixed[slab], alpha=2)
            k = slope(torch.cat([before, both, after[:1]]), 0, 2 * k_mm)[len(before) :][: len(both)]
            j, i, before = slope(both, 1, 2 * j_mm), slope(both, 2, 2 * i_mm), both[-1:]
            squared = residual * residual
            weight /= torch.add(one, squared, alpha=outlier**-2)
            wk, wj, wi = weight * k, weight * j, weight * i
            factors = [(wk, residual), (wj, residual), (wi, residual), (wk, k), (wk, j), (wk, i), (wj, j), (wj, i)]
            factors += [(wi, i), (weight, squared), (weight, one)]
            if products.shape[1:] != both.shape:
                products = both.new_empty(len(factors), *both.shape)
            for (a, b), product in zip(factors, products, strict=True):
                torch.mul(a, b, out=product)
            columns.append(gather.j(gather.i(products)))
        return Linearised(gather.k(torch.cat(columns, dim=-1)).movedim(-1, 0).contiguous())

    def _slabs(self, places: Tensor, bases: Matrices) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """The warped image and its weights, a slab at a time."""
        for slab, where in expanded(places, bases, self.fixed.grid):
            weight = inside_share(where).mul_(self.weight[slab])
            if self.moving.known is not None:
                weight *= sample_roughly(self.moving.known, where)
            yield slab, sample_roughly(self.moving.values, where), weight


def is_as_good(misfit: float, least_misfit: float) -> bool:
    """Whether a simpler transform, with this 1 - correlation, explains the images as well as the best one does."""
    return misfit <= 1.05 * least_misfit + 0.005
