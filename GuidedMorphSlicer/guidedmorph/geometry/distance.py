"""Euclidean distances in label maps, for all labels at once."""

import math

import torch
from torch import Tensor

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import slabs


def depth_mm(codes: Tensor, grid: Grid, limit_mm: float) -> Tensor:
    """From each voxel to the nearest voxel with another value: exact up to the limit, and the limit beyond it."""
    k_mm, j_mm, i_mm = grid.spacing_mm[::-1].tolist()
    halo = _reach(k_mm, limit_mm)
    depth = torch.empty(codes.shape, device=codes.device)
    for slab in slabs(grid, codes.device):
        first = max(0, slab.start - halo)
        block = codes[first : slab.stop + halo]
        squared = _spread(depth.new_full(block.shape, limit_mm**2), block, 0, k_mm, limit_mm)
        squared = squared[slab.start - first : slab.stop - first]
        squared = _spread(squared, codes[slab], 1, j_mm, limit_mm)
        depth[slab] = _spread(squared, codes[slab], 2, i_mm, limit_mm).sqrt_()
    return depth


def _reach(voxel_mm: float, limit_mm: float) -> int:
    return math.ceil(limit_mm / voxel_mm) - 1


def _spread(squared: Tensor, codes: Tensor, axis: int, voxel_mm: float, limit_mm: float) -> Tensor:
    """One axis of the separable transform. A neighbour offers its own squared depth, or zero if its value differs."""
    best, count = squared.clone(), codes.shape[axis]
    for step in range(1, min(_reach(voxel_mm, limit_mm), count - 1) + 1):
        length = count - step
        same = torch.eq(codes.narrow(axis, 0, length), codes.narrow(axis, step, length)).view(torch.uint8).float()
        for here, there in ((0, step), (step, 0)):
            offered = (squared.narrow(axis, there, length) * same).add_((step * voxel_mm) ** 2)
            best.narrow(axis, here, length).clamp_(max=offered)
    return best
