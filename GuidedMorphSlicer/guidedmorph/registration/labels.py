"""Carrying label maps through a transform by signed distance.

Between eight voxels, a mask's interpolated signed distance is positive where the corners inside it outweigh those
outside, each weighted by its depth. So one map of depths serves every label, and the heaviest label wins: there are no
gaps, and the cost does not grow with the number of labels.
"""

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.distance import depth_mm
from guidedmorph.geometry.lookup import as_codes, flat_index, from_codes, positions_in, warp_nearest
from guidedmorph.geometry.sampling import CPU
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume


def warp_labels(labels: Volume, transform: Transform, method: str = "distance", device: torch.device = CPU) -> Volume:
    """One layer of labels on the transform's grid, by "distance" or "nearest". Values and their type are kept."""
    warp = {"distance": _warp_by_distance, "nearest": warp_nearest}[method]
    return warp(_cropped(labels), transform, device)


def _cropped(labels: Volume) -> Volume:
    """The labels' box with one voxel of background around it, which holds every boundary."""
    filled = labels.values != 0
    plane = filled.any(0)
    spans = [np.flatnonzero(line) for line in (filled.any((1, 2)), plane.any(1), plane.any(0))]
    box = tuple(slice(max(0, span[0] - 1), span[-1] + 2) if len(span) else slice(0, 1) for span in spans)
    values = labels.values[box]
    return Volume(values, labels.grid.parallel([side.start for side in box[::-1]], values.shape[::-1]))


def _warp_by_distance(labels: Volume, transform: Transform, device: torch.device) -> Volume:
    grid = labels.grid
    codes = as_codes(labels.values, device)
    # A corner of a cell that holds two labels is never deeper than the cell's diagonal.
    depth = depth_mm(codes, grid, float(np.linalg.norm(grid.spacing_mm))).flatten()
    mixed = _mixed_cells(codes).flatten()
    codes = codes.flatten()
    warped = codes.new_zeros(transform.grid.shape)
    for slab, landed, kji in positions_in(grid, transform, device):
        cells = flat_index(kji, grid.shape)
        found = codes.index_select(0, cells)
        disputed = mixed.index_select(0, cells).nonzero()[:, 0]
        corners, shares = _corners(kji[:, disputed], grid.shape)
        found[disputed] = _heaviest(codes[corners], shares * depth[corners])
        warped[slab].view(-1)[landed] = found
    return Volume(from_codes(warped, labels.values.dtype), transform.grid)


def _mixed_cells(codes: Tensor) -> Tensor:
    """Whether the eight voxels from each voxel onwards hold more than one label."""
    mixed = torch.zeros_like(codes, dtype=torch.bool)
    for axis, count in enumerate(codes.shape):
        differs = codes.narrow(axis, 0, count - 1) != codes.narrow(axis, 1, count - 1)
        mixed.narrow(axis, 0, count - 1).logical_or_(differs.logical_or_(mixed.narrow(axis, 1, count - 1)))
    return mixed


def _corners(kji: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The flat indices (8, N) of the voxels around each position, and their shares in linear interpolation."""
    below, beyond = kji.floor(), kji.frac()
    k, j, i = torch.stack([below, kji.ceil()], 1).int()
    share_k, share_j, share_i = torch.stack([1 - beyond, beyond], 1)
    corners = (k[:, None, None] * shape[1] + j[:, None]) * shape[2] + i
    return corners.flatten(0, 2), (share_k[:, None, None] * share_j[:, None] * share_i).flatten(0, 2)


def _heaviest(candidates: Tensor, weights: Tensor) -> Tensor:
    """In each column, the label whose rows weigh most together."""
    winner, most = candidates[0], torch.zeros_like(weights[0])
    for row, label in enumerate(candidates):
        total = (weights[row:] * (candidates[row:] == label)).sum(0)  # a label's first row sees all of its weight
        winner, most = torch.where(total > most, label, winner), torch.maximum(total, most)
    return winner
