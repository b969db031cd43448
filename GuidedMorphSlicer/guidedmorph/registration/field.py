"""The displacement that the deformable stages solve for: B-spline coefficients on a device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry import spline
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import ras_to_sampler
from guidedmorph.geometry.separable import Matrices, along, along_axis, slopes, tensor
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.spline import SplineField


@dataclass(frozen=True, eq=False)
class Field:
    """x -> x + shift(x). The components lie along the lattice's own axes (k, j, i), in millimetres."""

    shift_mm: Tensor  # (3, K, J, I)
    knots: Grid

    @classmethod
    def zero(cls, grid: Grid, device: torch.device) -> Field:
        """On the smallest lattice that covers the grid."""
        knots = grid.covering(grid.corners_ras, grid.extent_mm, beyond=1)
        return cls(torch.zeros(3, *knots.shape, device=device), knots)

    @classmethod
    def from_ras(cls, field: SplineField, device: torch.device) -> Field:
        to_axes = tensor(np.linalg.inv(field.knots.axes_ras), device)
        return cls(torch.tensordot(to_axes, tensor(field.coefficients_mm, device), 1), field.knots)

    @classmethod
    def through(cls, shifts_ras: Callable[[Array], Array], knots: Grid, device: torch.device) -> Field:
        """The spline that equals a function of points (N, 3) at each knot."""
        shifts_mm = np.linalg.solve(knots.axes_ras, shifts_ras(knots.voxel_centres_ras().reshape(-1, 3)).T)
        matrices = [tensor(interpolating(count), device) for count in knots.shape]
        return cls(along(tensor(shifts_mm.reshape(3, *knots.shape), device), matrices), knots)

    def refitted(self, knots: Grid) -> Field:
        """Nearly the same field on a parallel lattice. It is continued level past this lattice's edge."""
        matrices = []
        for at, count in zip(knots.indices_in(self.knots), self.knots.shape, strict=True):
            values = spline.basis(np.clip(at, 0, count - 1)[:, None] - np.arange(-2, count + 2))
            values = values @ np.pad(np.eye(count), [(2, 2), (0, 0)], mode="reflect", reflect_type="odd")
            matrices.append(tensor(interpolating(len(at)) @ values, self.shift_mm.device))
        return Field(along(self.shift_mm, matrices), knots)

    def in_ras(self) -> SplineField:
        shift_ras = torch.tensordot(tensor(self.knots.axes_ras, self.shift_mm.device), self.shift_mm, 1)
        return SplineField(shift_ras.cpu().numpy(), self.knots)


class Placing:
    """Where a field on these knots, followed by the affine, reads a moving image."""

    def __init__(self, knots: Grid, affine_ras: Array, moving: Grid, device: torch.device) -> None:
        matrix = ras_to_sampler(moving) @ affine_ras
        self._per_mm = tensor(matrix[:3, :3] @ knots.axes_ras, device)
        self._unmoved = knot_places(knots, matrix, device).movedim(-1, 0).contiguous()

    def __call__(self, shift_mm: Tensor) -> Tensor:
        """Coefficients (K, J, I, 3), in sampler units."""
        places = torch.addmm(self._unmoved.flatten(1), self._per_mm, shift_mm.flatten(1))
        return places.view(shift_mm.shape).movedim(0, -1)


def knot_places(knots: Grid, matrix_ras: Array, device: torch.device) -> Tensor:
    """Each knot's position sent through a 4x4 matrix, as (K, J, I, 3)."""
    steps = tensor((matrix_ras @ knots.ijk_to_ras)[:3].T, device)
    k, j, i = (torch.arange(count, device=device)[:, None] for count in knots.shape)
    return (k * steps[2] + steps[3])[:, None, None] + ((j * steps[1])[:, None] + i * steps[0])


def interpolating(count: int) -> Array:
    """From values at the knots to the coefficients of the spline through them."""
    at_knots = spline.basis(np.arange(count)[:, None] - np.arange(count))
    at_knots[[0, -1]] = np.eye(count)[[0, -1]]
    matrix = np.linalg.inv(at_knots)
    return np.where(np.abs(matrix) > 1e-7, matrix, 0)  # denormal numbers are slow


def derivatives(shift_mm: Tensor, differences: Matrices) -> Tensor:
    """(axis, component, K, J, I)."""
    return torch.stack([along_axis(shift_mm, matrix, axis) for axis, matrix in enumerate(differences)])


def jacobians(field: Field) -> Tensor:
    """The derivative of x + shift(x) at each knot, as (axis, component, K, J, I)."""
    return with_identity(derivatives(field.shift_mm, slopes(field.knots, field.shift_mm.device)))


def with_identity(matrices: Tensor) -> Tensor:
    matrices.diagonal().add_(1)
    return matrices


def cofactors(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """For matrices (3, 3, ...), the determinant's derivative by each entry, and the determinant."""
    cofactor = torch.empty_like(matrices)
    for row in range(3):
        a, b = matrices[row - 2], matrices[row - 1]
        for column in range(3):
            torch.mul(a[column - 2], b[column - 1], out=cofactor[row, column])
            cofactor[row, column].addcmul_(a[column - 1], b[column - 2], value=-1)
    return cofactor, (cofactor[0] * matrices[0]).sum(0)
