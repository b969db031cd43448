"""Displacements as networks give them: (batch, 3, K, J, I), along the axes (k, j, i), in voxels of the image.

A flow may be coarser than its image. Both span the same box. All of this runs in float32, under autocast too.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.separable import Matrices, along, linear, tensor


def box(shape: Sequence[int], within: Sequence[int] | None = None) -> Grid:
    """Voxels of size one; or as many as `shape` says, filling the box of `within` such voxels."""
    step = np.divide(within or shape, shape)[::-1]
    return Grid(tuple(shape), np.eye(4)).parallel((step - 1) / 2, shape[::-1], step)


def filtered(values: Tensor, matrices: Matrices) -> Tensor:
    with torch.autocast(values.device.type, enabled=False):
        return along(values.float().contiguous(), matrices)


def resized(values: Tensor, shape: Sequence[int]) -> Tensor:
    """Linearly. With its gradient it is several times quicker than `interpolate`."""
    if tuple(shape) == values.shape[-3:]:
        return values
    matrices = linear(box(values.shape[-3:], shape), box(shape))
    return filtered(values, [tensor(matrix, values.device) for matrix in matrices])


def warped(values: Tensor, flow: Tensor, image_shape: Sequence[int] | None = None) -> Tensor:
    """values(x + flow(x)), repeating the edge. `image_shape` is needed if the values are coarser than the image."""
    shape, device = values.shape[-3:], values.device
    per_voxel = 2 / torch.tensor(tuple(image_shape or shape), device=device)
    coarse = (flow.float() * per_voxel[:, None, None, None]).flip(1)
    where = resized(coarse, shape)
    for component, count in enumerate(reversed(shape)):
        centres = (2 * torch.arange(count, device=device) + 1) / count - 1
        where[:, component] += centres.view(-1, *[1] * component)
    return grid_sample(values.float(), where.movedim(1, -1), padding_mode="border", align_corners=False)


def fused(flows: Sequence[Tensor], image_shape: Sequence[int]) -> Tensor:
    """The one flow that does what warping by each in turn does: u2(x) + u1(x + u2(x))."""
    total = flows[0]
    for later in flows[1:]:
        total = later + warped(total, later, image_shape)
    return total


def roughness(flow: Tensor, image_shape: Sequence[int]) -> Tensor:
    """The mean squared derivative, as in VoxelMorph."""
    cells = np.divide(image_shape, flow.shape[-3:])
    return torch.stack([flow.diff(dim=axis + 2).square().mean() / cells[axis] ** 2 for axis in range(3)]).mean()
