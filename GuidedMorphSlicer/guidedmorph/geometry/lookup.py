"""Reading a label map without mixing its values."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import CPU, inside, mapped_voxels, ras_to_sampler
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume


def as_codes(values: Array, device: torch.device) -> Tensor:
    """A copy of the values' bits as signed integers: exact for every type, and zero stays zero. NaN becomes zero."""
    if values.dtype.kind == "f":
        values = np.where(np.isfinite(values) & (values != 0), values, 0).astype(values.dtype)
    return torch.from_numpy(np.array(values, order="C").view(f"i{values.itemsize}")).to(device)


def from_codes(codes: Tensor, dtype: np.dtype) -> Array:
    return codes.cpu().numpy().view(dtype)


def positions_in(source: Grid, transform: Transform, device: torch.device) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Slab by slab: which of the transform's voxels land in `source`, as flat indices, and where, as (3, N) k, j, i."""
    size = torch.tensor(source.shape, device=device, dtype=torch.float32)[:, None]
    for slab, where in mapped_voxels(transform, ras_to_sampler(source), device):
        landed = inside(where).flatten().nonzero()[:, 0]
        kji = torch.stack([axis.index_select(0, landed) for axis in where.reshape(-1, 3).unbind(1)[::-1]])
        yield slab, landed, kji.mul_(size / 2).add_((size - 1) / 2).clamp_(min=0).clamp_(max=size - 1)


def flat_index(kji: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Of the voxels at or below the positions (3, N), which are not negative."""
    k, j, i = kji.int()
    return i.add(j, alpha=shape[2]).add_(k, alpha=shape[1] * shape[2])


def warp_nearest(labels: Volume, transform: Transform, device: torch.device = CPU) -> Volume:
    """Each voxel of the transform's grid takes the nearest value; outside the label map is zero."""
    codes = as_codes(labels.values, device).flatten()
    warped = codes.new_zeros(transform.grid.shape)
    for slab, landed, kji in positions_in(labels.grid, transform, device):
        warped[slab].view(-1)[landed] = codes.index_select(0, flat_index(kji + 0.5, labels.grid.shape))
    return Volume(from_codes(warped, labels.values.dtype), transform.grid)
