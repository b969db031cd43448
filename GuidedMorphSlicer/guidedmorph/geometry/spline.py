"""Cubic B-spline displacement fields, which ITK and Slicer evaluate by the same rule as we do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array

ZERO_LAYERS = 3
"""ITK stops evaluating a spline one knot inside its lattice and Slicer does not; these zeros make them agree."""

_AROUND = np.arange(-1, 3)
_POINTS_AT_ONCE = 1024


def basis(offsets: Array) -> Array:
    """The weight of a knot at these offsets from it, in knot spacings."""
    outer, inner = (np.maximum(reach - np.abs(offsets), 0) for reach in (2, 1))
    return (outer * outer * outer - 4 * inner * inner * inner) / 6  # a power takes several times as long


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

    def shifts_mm(self, points_ras: Array) -> Array:
        """Displacements (N, 3)."""
        return self._terms(points_ras, [basis])[:, :, 0, 0, 0]

    def on(self, grid: Grid) -> Array:
        """Displacements (K, J, I, 3) at the voxels of a parallel grid."""
        k, j, i = map(basis, offsets_from(self.knots, grid))
        return np.moveaxis(j @ np.einsum("kn,cnji->ckji", k, self.coefficients_mm) @ i.T, 0, -1)

    def at(self, points_ras: Array) -> tuple[Array, Array]:
        """Displacements (N, 3) and their derivatives (N, component, axis)."""
        terms = self._terms(points_ras, [basis, basis_slope])
        per_knot = np.stack([terms[..., 1, 0, 0], terms[..., 0, 1, 0], terms[..., 0, 0, 1]], axis=-1)
        return terms[..., 0, 0, 0], per_knot @ self.knots.ras_to_ijk[:3, :3]

    def _terms(self, points_ras: Array, weights: Sequence[Callable[[Array], Array]]) -> Array:
        """(N, component, i, j, k): the knots around each point, summed with each choice of weights on each axis."""
        size = self.knots.size
        coefficients_mm, steps = self.coefficients_mm.reshape(3, -1), np.array([1, size[0], size[0] * size[1]])
        around = (_AROUND[:, None, None] * steps[2] + _AROUND[:, None] * steps[1] + _AROUND)[..., None]

        def summed(some_ras: Array) -> Array:  # with the points last, so that NumPy's inner loops are long
            ijk = np.clip(self.knots.to_ijk(some_ras), 1, size - 2)
            cell = np.minimum(ijk.astype(int), size - 3)
            offsets = np.ascontiguousarray((ijk - cell).T)[:, None] - _AROUND[:, None]
            i, j, k = np.stack([weight(offsets) for weight in weights], axis=1)
            block = coefficients_mm.take(cell @ steps + around, axis=1, mode="clip").astype(float)
            lines = np.einsum("czjin,yjn->cyzin", np.einsum("ckjin,zkn->czjin", block, k), j)
            return np.einsum("cyzin,xin->cxyzn", lines, i)

        parts = np.array_split(points_ras, 1 + len(points_ras) // _POINTS_AT_ONCE)
        return np.moveaxis(np.concatenate([summed(part) for part in parts], axis=-1), -1, 0)
