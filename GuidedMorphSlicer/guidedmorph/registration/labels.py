"""Carrying label maps through a transform by signed distance.

Between eight voxels, a mask's interpolated signed distance is positive where the corners inside it outweigh those
outside, each weighted by its depth. So one map of depths serves every label, and the heaviest label wins: there are no
gaps, and the cost does not grow with the number of labels.

Left at that, signed distance shrinks whatever is convex: an 8 mm lesion in 3 mm slices loses a fifth of its volume. So
each voxel starts with its nearest label, and two labels only ever trade equal numbers of voxels, the clearest first.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.distance import depth_mm
from guidedmorph.geometry.lookup import as_codes, flat_index, from_codes, positions_in, warp_nearest
from guidedmorph.geometry.masks import box_of
from guidedmorph.geometry.sampling import CPU
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Segmentation, Volume


def warp_segmentation(labels: Segmentation, transform: Transform, method: str, device: torch.device) -> Segmentation:
    return replace(labels, layers=tuple(warp_labels(layer, transform, method, device) for layer in labels.layers))


def warp_labels(labels: Volume, transform: Transform, method: str = "distance", device: torch.device = CPU) -> Volume:
    """One layer of labels on the transform's grid, by "distance" or "nearest". Values and their type are kept."""
    warp = {"distance": _warp_by_distance, "nearest": warp_nearest}[method]
    return warp(_cropped(labels), transform, device)


def _cropped(labels: Volume) -> Volume:
    """The labels' box with one voxel of background around it, which holds every boundary."""
    box = box_of(labels.values) or (slice(0, 0),) * 3
    box = tuple(slice(max(0, at.start - 1), min(at.stop + 1, n)) for at, n in zip(box, labels.grid.shape, strict=True))
    return Volume(labels.values[box], labels.grid.block(box))


def _warp_by_distance(labels: Volume, transform: Transform, device: torch.device) -> Volume:
    grid = labels.grid
    codes = as_codes(labels.values, device)
    # A corner of a cell that holds two labels is never deeper than the cell's diagonal.
    depth = depth_mm(codes, grid, float(np.linalg.norm(grid.spacing_mm)))
    mixed = _mixed_cells(codes)
    warped = codes.new_zeros(transform.grid.shape)
    claims = []
    for slab, landed, kji in positions_in(grid, transform, device):
        cells = flat_index(kji, grid.shape)
        found = _read(codes, cells)
        disputed = _read(mixed, cells).nonzero()[:, 0]
        kji = kji.index_select(1, disputed)
        found[disputed] = holders = _read(codes, flat_index(kji + 0.5, grid.shape))
        warped[slab].view(-1)[landed] = found
        claimed, claimants, leads_mm = _claims(codes, depth, kji, holders)
        claims.append((landed[disputed[claimed]] + slab.start * warped.stride(0), claimants, leads_mm))
    voxels, claimants, leads_mm = map(torch.cat, zip(*claims, strict=True))
    granted = _even_trades(_read(warped, voxels), claimants, leads_mm)
    warped.view(-1)[voxels[granted]] = claimants[granted]
    return Volume(from_codes(warped, labels.values.dtype), transform.grid)


def _read(volume: Tensor, flat: Tensor) -> Tensor:
    return volume.view(-1).index_select(0, flat.flatten()).view(flat.shape)


def _mixed_cells(codes: Tensor) -> Tensor:
    """Whether the eight voxels from each voxel onwards hold more than one label."""
    mixed = torch.zeros_like(codes, dtype=torch.bool)
    for axis, count in enumerate(codes.shape):
        differs = codes.narrow(axis, 0, count - 1) != codes.narrow(axis, 1, count - 1)
        mixed.narrow(axis, 0, count - 1).logical_or_(differs.logical_or_(mixed.narrow(axis, 1, count - 1)))
    return mixed


def _claims(codes: Tensor, depth: Tensor, kji: Tensor, holders: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Which positions signed distance would take from their nearest label, for which label, and by what lead."""
    corners, shares = _corners(kji, codes.shape)
    candidates, weights = _read(codes, corners), shares.mul_(_read(depth, corners))
    held = _weight_of(holders, candidates, weights)
    weak = (2 * held < weights.sum(0)).nonzero()[:, 0]
    candidates, weights = candidates[:, weak], weights[:, weak]
    most, row = torch.stack([_weight_of(label, candidates, weights) for label in candidates], 1).max(1)
    claimants = candidates.gather(0, row[None])[0]
    valid = (claimants != holders[weak]) & ~_on_ridge(codes, depth, (kji[:, weak] + 0.5).int())
    return weak[valid], claimants[valid], (most - held[weak])[valid]


def _corners(kji: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The flat indices (8, N) of the voxels around each position, and their shares in linear interpolation."""
    beyond = kji.frac()
    share_k, share_j, share_i = torch.stack([1 - beyond, beyond], 1)
    shares = (share_k[:, None, None] * share_j[:, None] * share_i).flatten(0, 2)
    return _block(torch.stack([kji, kji.ceil()], 1).int(), shape), shares


def _block(lines: Tensor, shape: tuple[int, ...]) -> Tensor:
    """From n indices on each axis (3, n, N), the flat indices (n cubed, N) of all their combinations."""
    k, j, i = lines
    return ((k[:, None, None] * shape[1] + j[:, None]) * shape[2] + i).flatten(0, 2)


def _weight_of(labels: Tensor, candidates: Tensor, weights: Tensor) -> Tensor:
    return (weights * (candidates == labels).view(torch.uint8)).sum(0)


def _on_ridge(codes: Tensor, depth: Tensor, kji: Tensor) -> Tensor:
    """Whether each voxel is labelled, with no deeper neighbour of its label. Every speck and strand has such voxels."""
    last = kji.new_tensor(codes.shape)[:, None, None] - 1
    around = _block((kji[:, None] + kji.new_tensor([[-1], [0], [1]])).clamp_(min=0).clamp_(max=last), codes.shape)
    labels, depths, middle = _read(codes, around), _read(depth, around), len(around) // 2
    deepest = (depths * (labels == labels[middle]).view(torch.uint8)).amax(0)
    return (labels[middle] != 0) & (deepest < 1.001 * depths[middle])


def _even_trades(holders: Tensor, claimants: Tensor, leads_mm: Tensor) -> Tensor:
    """Which claims to grant so that no label changes size: between two labels, the clearest, as many each way."""
    labels, (giver, taker) = torch.stack([holders, claimants]).long().unique(return_inverse=True)
    order = leads_mm.argsort(descending=True, stable=True)
    trades, regrouped = (giver * len(labels) + taker)[order].sort(stable=True)
    order = order[regrouped]
    returns = (taker * len(labels) + giver)[order]
    rank = torch.arange(len(trades), device=trades.device) - torch.searchsorted(trades, trades)
    return order[rank < torch.searchsorted(trades, returns, right=True) - torch.searchsorted(trades, returns)]
