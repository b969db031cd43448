"""Cubic B-spline displacement fields, which ITK and Slicer evaluate by the same rule as we do."""

from dataclasses import dataclass

import numpy as np

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array

ZERO_LAYERS = 3
"""ITK stops evaluating a spline one knot inside its lattice and Slicer does not; these zeros make them agree."""


def basis(offsets: Array) -> Array:
    """The weight of a knot at these offsets from it, in knot spacings."""
    t = np.abs(offsets)
    return (np.maximum(2 - t, 0) ** 3 - 4 * np.maximum(1 - t, 0) ** 3) / 6


def basis_slope(offsets: Array) -> Array:
    t = np.abs(offsets)
    return np.sign(offsets) * (4 * np.maximum(1 - t, 0) ** 2 - np.maximum(2 - t, 0) ** 2) / 2


def offsets_from(knots: Grid, grid: Grid) -> list[Array]:
    """For each array axis, the (voxels, knots) table of offsets between a grid and a parallel lattice."""
    return [at[:, None] - np.arange(count) for at, count in zip(grid.indices_in(knots), knots.shape, strict=True)]


@dataclass(frozen=True, eq=False)
class SplineField:
    """A displacement in RAS millimetres. The outer `ZERO_LAYERS` of knots are zero, and so is the field beyond them."""

    coefficients_mm: Array  # float32 (3, K, J, I), components R, A, S
    knots: Grid

    def at(self, points_ras: Array) -> tuple[Array, Array]:
        """Displacements (N, 3) and their derivatives (N, component, axis)."""
        ijk = np.clip(self.knots.to_ijk(points_ras), 1, self.knots.size - 2)
        near = np.minimum(ijk.astype(int), self.knots.size - 3)[..., None] + np.arange(-1, 3)
        offsets = ijk[..., None] - near
        i, j, k = np.moveaxis(np.stack([basis(offsets), basis_slope(offsets)], axis=2), 1, 0)
        block = self.coefficients_mm[:, near[:, 2, :, None, None], near[:, 1, None, :, None], near[:, 0, None, None, :]]
        terms = np.einsum("cnkji,nxi,nyj,nzk->ncxyz", block, i, j, k, optimize=["einsum_path", (0, 1), (0, 2), (0, 1)])
        per_knot = np.stack([terms[..., 1, 0, 0], terms[..., 0, 1, 0], terms[..., 0, 0, 1]], axis=-1)
        return terms[..., 0, 0, 0], per_knot @ self.knots.ras_to_ijk[:3, :3]
