"""Filters and resampling that act on one axis at a time, as matrix products: far faster than conv3d on a CPU."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from guidedmorph.geometry import spline
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array

Matrices = Sequence[Tensor]
"""One matrix for each array axis (k, j, i), each of shape (new length, old length)."""


def tensor(values: ArrayLike, device: torch.device) -> Tensor:
    """A float32 copy, so that nothing done to it reaches the caller's array."""
    return torch.from_numpy(np.array(values, dtype=np.float32, order="C")).to(device)


def through_matrix(matrix: Array, points: Tensor) -> Tensor:
    """Send points (..., 3) on a device through a 4x4 matrix."""
    rows = tensor(matrix[:3], points.device)
    return points @ rows[:, :3].T + rows[:, 3]


def along(values: Tensor, matrices: Matrices) -> Tensor:
    """Apply each matrix to its axis, the last three of `values`."""
    k, j, i = matrices
    if k.shape[0] * j.shape[0] * i.shape[0] > k.shape[1] * j.shape[1] * i.shape[1]:
        return j @ (along_axis(values, k, 0) @ i.T)
    return along_axis((j @ values) @ i.T, k, 0)


def along_axis(values: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """Apply a matrix to axis k (0), j (1) or i (2)."""
    if axis == 0:
        return (matrix @ values.flatten(-2)).unflatten(-1, values.shape[-2:])
    return matrix @ values if axis == 1 else values @ matrix.T


def transposed(matrices: Matrices) -> Matrices:
    return [matrix.T for matrix in matrices]


def linear(source: Grid, target: Grid, device: torch.device) -> Matrices:
    """Interpolate on to a parallel grid, repeating the edge."""
    return [
        tensor(np.maximum(0, 1 - np.abs(np.clip(at, 0, count - 1)[:, None] - np.arange(count))), device)
        for at, count in zip(target.indices_in(source), source.shape, strict=True)
    ]


def cubic(knots: Grid, target: Grid, device: torch.device) -> Matrices:
    """Evaluate B-spline coefficients on a parallel grid."""
    return [tensor(spline.basis(offsets), device) for offsets in spline.offsets_from(knots, target)]


def slopes(grid: Grid, device: torch.device) -> Matrices:
    """Central differences per millimetre, one-sided at the edges. Use each with `along_axis`."""
    return [
        tensor(np.gradient(np.eye(count), voxel_mm, axis=0), device)
        for count, voxel_mm in zip(grid.shape, grid.spacing_mm[::-1], strict=True)
    ]
