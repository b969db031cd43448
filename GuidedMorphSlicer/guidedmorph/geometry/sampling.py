"""Reading a volume at the places that a transform names."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.resampling import separable_form
from guidedmorph.geometry.separable import Matrices, along_axis, tensor
from guidedmorph.geometry.space import RAS_LPS, Array, translation
from guidedmorph.geometry.transform import Transform

CPU = torch.device("cpu")
_THREAD_SLAB_VOXELS, _GPU_SLAB_VOXELS = 2**17, 2**24
_MOST_ROWS = 2**16  # float32 places a point among this many to a hundredth of a row


def ras_to_sampler(grid: Grid) -> Array:
    """To the units of `sample`: (i, j, k), each from -1 to 1 between the volume's outer faces."""
    return translation(1 / grid.size - 1) @ np.diag([*(2 / grid.size), 1]) @ grid.ras_to_ijk


def sample(values: Tensor, where: Tensor, mode: str = "bilinear") -> Tensor:
    """Interpolate (C, K, J, I) at (..., 3) in sampler units, repeating the edge. Returns (C, ...)."""
    points = where.reshape(-1, 3)
    count = len(points)
    # On the CPU, grid_sample gives each thread one item of the batch.
    parts = max(1, min(torch.get_num_threads(), count // 2048)) if values.device.type == "cpu" else 1
    if count % parts:
        points = torch.cat([points, points[: -count % parts]])
    batch = values.expand(parts, *values.shape)
    found = grid_sample(batch, points.view(parts, 1, 1, -1, 3), mode, padding_mode="border", align_corners=False)
    return found.transpose(0, 1).reshape(len(values), -1)[:, :count].reshape(len(values), *where.shape[:-1])


def sample_roughly(values: Tensor, where: Tensor) -> Tensor:
    """Interpolate (K, J, I) as `sample` does, but to about a hundredth of a voxel, and four times as fast on a CPU.

    There only the 2D kernel is vectorised. So the slices are read as one tall picture, with the next as a channel.
    """
    depth, height, width = values.shape
    if values.device.type != "cpu" or depth < 2 or height < 2 or depth * height > _MOST_ROWS:
        return sample(values[None], where)[0]
    i, j, k = where.reshape(-1, 3).unbind(-1)
    count, rows = len(i), (depth - 1) * height
    parts = max(1, min(torch.get_num_threads(), count // 2048))
    flat = where.new_empty(2, -(count // -parts) * parts)
    flat[:, count:] = 0
    k = k.mul(depth / 2).add_((depth - 1) / 2).clamp_(0, depth - 1)
    lower = k.floor().clamp_(max=depth - 2)
    flat[0, :count] = i
    last = 1 - (1 + rows * 2**-22) / height  # just short of a slice's end, so that rounding never reaches the next
    row = torch.clamp(j, -last, last, out=flat[1, :count])
    row.add_(lower, alpha=2).add_(2 - depth).mul_(1 / (depth - 1))
    picture = values.contiguous().as_strided((parts, 2, rows, width), (0, height * width, width, 1))
    found = grid_sample(picture, flat.T.view(parts, 1, -1, 2), padding_mode="border", align_corners=False)
    below, above = (plane.reshape(-1)[:count] for plane in found.unbind(1))
    return torch.lerp(below, above, k.sub_(lower)).view(where.shape[:-1])


def inside(where: Tensor) -> Tensor:
    return _reach(where) <= 1


def inside_share(where: Tensor) -> Tensor:
    """`inside` as ones and zeros, which are quicker to multiply by than booleans."""
    return _reach(where).le_(1)


def _reach(where: Tensor) -> Tensor:
    i, j, k = where.abs().unbind(-1)
    return torch.maximum(i, j).clamp_(min=k)


def slabs(grid: Grid, device: torch.device) -> Iterator[slice]:
    """Runs of slices small enough to stay in a CPU's cache, or large enough to fill a GPU."""
    voxels = _THREAD_SLAB_VOXELS * torch.get_num_threads() if device.type == "cpu" else _GPU_SLAB_VOXELS
    step = max(1, voxels // (grid.shape[1] * grid.shape[2]))
    return (slice(first, first + step) for first in range(0, grid.shape[0], step))


def mapped_voxels(transform: Transform, then: Array, device: torch.device) -> Iterator[tuple[slice, Tensor]]:
    """Slab by slab, where each voxel of the transform's grid goes, passed through the 4x4 matrix `then`."""
    matrix = then @ transform.affine_ras
    return expanded(*_spline(transform, matrix[:3, :3], matrix @ transform.grid.ijk_to_ras, device), transform.grid)


def displacement_slabs_lps(transform: Transform, device: torch.device = CPU) -> Iterator[Array]:
    """The whole transform as ITK's displacement field on its grid: float32 (k, J, I, 3) in LPS millimetres."""
    ramp = RAS_LPS @ (transform.affine_ras - np.eye(4)) @ transform.grid.ijk_to_ras
    vectors, (k, j, i) = _spline(transform, (RAS_LPS @ transform.affine_ras)[:3, :3], ramp, device)
    rows = (i @ vectors).flatten(-2)  # unlike in `expanded`, each voxel's components lie together
    for slab in slabs(transform.grid, device):
        yield (j @ along_axis(rows, k[slab], 0)).unflatten(-1, (-1, 3)).cpu().numpy()


def displacement_lps(transform: Transform, device: torch.device = CPU) -> Array:
    vectors = np.empty((*transform.grid.shape, 3), np.float32)
    for slab, part in zip(slabs(transform.grid, device), displacement_slabs_lps(transform, device), strict=True):
        vectors[slab] = part
    return vectors


def _spline(transform: Transform, mix: Array, ramp: Array, device: torch.device) -> tuple[Tensor, Matrices]:
    vectors, bases = separable_form(transform, mix, ramp)
    return tensor(vectors, device), [tensor(matrix, device) for matrix in bases]


def expanded(vectors: Tensor, bases: Matrices, grid: Grid) -> Iterator[tuple[slice, Tensor]]:
    """Slab by slab, the values (k, J, I, 3) on a grid of the vectors (K', J', I', 3) that weight a separable basis."""
    k, j, i = bases
    rows = vectors.movedim(-1, 0) @ i.T
    for slab in slabs(grid, vectors.device):
        yield slab, (j @ along_axis(rows, k[slab], 0)).movedim(0, -1)  # each component stays in one piece


def unmoved(grid: Grid) -> Transform:
    """The transform that only carries a volume on to another grid."""
    return Transform(np.eye(4), None, grid)
