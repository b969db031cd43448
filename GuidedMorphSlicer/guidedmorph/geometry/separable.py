"""Filters and resampling that act on one axis at a time, as matrix products: far faster than conv3d on a CPU."""

import math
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

_ROWS_AT_ONCE = 8
_GROWTH = 2  # slices that grow more than this are cheaper to make first
_SMALL_VOXELS = 2**18  # below this, and on a GPU, one product is quicker than several


def tensor(values: ArrayLike, device: torch.device) -> Tensor:
    """A float32 copy, so that nothing done to it reaches the caller's array. A GPU is not waited for."""
    return torch.from_numpy(np.array(values, dtype=np.float32, order="C")).to(device, non_blocking=True)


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


class Banded:
    """A matrix whose zeros are skipped, a few rows at a time."""

    def __init__(self, matrix: Array, rows_at_once: int, device: torch.device) -> None:
        whole = tensor(matrix, device)
        self.length = len(matrix)
        runs = (slice(first, first + rows_at_once) for first in range(0, len(matrix), rows_at_once))
        self.blocks = [(rows, columns := band(matrix[rows]), whole[rows, columns]) for rows in runs]

    def __call__(self, values: Tensor) -> Tensor:
        """Acts on the last axis, which comes out first. So nothing is copied, and three in turn restore the order."""
        lines = values.reshape(-1, values.shape[-1]).T
        found = values.new_empty(self.length, lines.shape[1])
        for rows, columns, block in self.blocks:
            torch.mm(block, lines[columns], out=found[rows])
        return found.view(-1, *values.shape[:-1])


class Separable:
    """Applies a banded matrix to each array axis (k, j, i). Unlike `along` it carries no gradient."""

    def __init__(self, matrices: Sequence[Array], device: torch.device) -> None:
        is_small = max(map(math.prod, zip(*(matrix.shape for matrix in matrices), strict=True))) < _SMALL_VOXELS
        is_whole = is_small or device.type != "cpu"
        self.k, self.j, self.i = (Banded(m, len(m) if is_whole else _ROWS_AT_ONCE, device) for m in matrices)

    def __call__(self, values: Tensor) -> Tensor:
        if len(self.k.blocks) == 1 or self.j.length * self.i.length > _GROWTH * values[0].numel():
            return self.k(self.j(self.i(values)))
        # A few slices at a time stay in the cache, and no whole volume is made but the result.
        found, slices = values.new_empty(self.k.length, self.j.length, self.i.length), values.flatten(1)
        for rows, columns, block in self.k.blocks:
            slab = (block @ slices[columns]).unflatten(1, values.shape[1:])
            found[rows] = self.j(self.i(slab)).movedim(-1, 0)
        return found


def band(matrix: Array) -> slice:
    """The columns from the first to the last that holds more than zeros."""
    is_used = np.asarray(matrix.any(0))
    return slice(int(is_used.argmax()), len(is_used) - int(is_used[::-1].argmax()))


def transposed(matrices: Matrices) -> Matrices:
    return [matrix.T for matrix in matrices]


def linear(source: Grid, target: Grid) -> list[Array]:
    """The matrices that interpolate on to a parallel grid, repeating the edge."""
    return [
        np.maximum(0, 1 - np.abs(np.clip(at, 0, count - 1)[:, None] - np.arange(count)))
        for at, count in zip(target.indices_in(source), source.shape, strict=True)
    ]


def cubic(knots: Grid, target: Grid, device: torch.device) -> Matrices:
    """Evaluate B-spline coefficients on a parallel grid."""
    return [tensor(spline.basis(offsets), device) for offsets in spline.offsets_from(knots, target)]


def slope(values: Tensor, axis: int, step_mm: float) -> Tensor:
    """As `torch.gradient` along an axis of (K, J, I), without its copies. Quicker than `slopes` on a long axis."""
    found = torch.empty_like(values)
    lines, out = values.movedim(axis, 0), found.movedim(axis, 0)
    torch.sub(lines[2:], lines[:-2], out=out[1:-1])
    torch.sub(lines[1], lines[0], out=out[0]).mul_(2)
    torch.sub(lines[-1], lines[-2], out=out[-1]).mul_(2)
    return found.mul_(0.5 / step_mm)


def slopes(grid: Grid, device: torch.device) -> Matrices:
    """Central differences per millimetre, one-sided at the edges. Use each with `along_axis`."""
    return [
        tensor(np.gradient(np.eye(count), voxel_mm, axis=0), device)
        for count, voxel_mm in zip(grid.shape, grid.spacing_mm[::-1], strict=True)
    ]
