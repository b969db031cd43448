"""Reading a volume at the places that a transform names."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from guidedmorph.geometry import spline
from guidedmorph.geometry.compose import is_unmoved
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.separable import Matrices, along_axis, tensor
from guidedmorph.geometry.space import RAS_LPS, Array, translation
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume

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
    parts = max(1, min(torch.get_num_threads(), count // 2048))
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
    """mix @ field + ramp @ (i, j, k, 1), as vectors and bases. The ramp rides along as two more knots on each axis."""
    grid, field = transform.grid, transform.field
    bases = [np.stack([np.ones(count), np.arange(count)], axis=1) for count in grid.shape]
    core = np.zeros((2, 2, 2, 3), np.float32)
    if field:
        offsets = spline.offsets_from(field.knots, grid)
        bases = [np.hstack([line, spline.basis(table)]) for line, table in zip(bases, offsets, strict=True)]
        core = np.pad(np.tensordot(field.coefficients_mm, mix.astype(np.float32), (0, 1)), [(2, 0)] * 3 + [(0, 0)])
    core[0, 0, 1], core[0, 1, 0], core[1, 0, 0], core[0, 0, 0] = ramp[:3].T
    return tensor(core, device), [tensor(matrix, device) for matrix in bases]


def expanded(vectors: Tensor, bases: Matrices, grid: Grid) -> Iterator[tuple[slice, Tensor]]:
    """Slab by slab, the values (k, J, I, 3) on a grid of the vectors (K', J', I', 3) that weight a separable basis."""
    k, j, i = bases
    rows = vectors.movedim(-1, 0) @ i.T
    for slab in slabs(grid, vectors.device):
        yield slab, (j @ along_axis(rows, k[slab], 0)).movedim(0, -1)  # each component stays in one piece


def warp_volume(volume: Volume, transform: Transform, device: torch.device = CPU) -> Volume:
    """Resample once, linearly, on to the transform's grid. The value type is kept; outside the scan is air."""
    air = _air(volume.values)
    if is_unmoved(transform) and volume.grid.matches(transform.grid):  # sampling would round a float's last digits
        return Volume(np.nan_to_num(volume.values, nan=air, posinf=air, neginf=air), transform.grid)
    source = tensor(volume.values, device)[None]
    warped = np.empty(transform.grid.shape, volume.values.dtype)
    for slab, where in mapped_voxels(transform, ras_to_sampler(volume.grid), device):
        part = sample(source, where)[0].nan_to_num_(air, air, air).masked_fill_(~inside(where), air)
        warped[slab] = (part if warped.dtype.kind == "f" else part.round_()).cpu().numpy()
    return Volume(warped, transform.grid)


def _air(values: Array) -> float:
    """Zero, but in CT that is water: a scan whose corners are negative gives their median."""
    corners = values[np.ix_(*[[0, -1]] * 3)].astype(float)
    return float(np.median(corners)) if (corners < 0).sum() >= 6 else 0.0


def unmoved(grid: Grid) -> Transform:
    """The transform that only carries a volume on to another grid."""
    return Transform(np.eye(4), None, grid)
