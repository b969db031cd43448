"""Whether a transform is physically plausible: its changes of volume, and how well its inverse undoes it."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry import spline
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import CPU
from guidedmorph.geometry.separable import along_axis, tensor
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.quality.figures import Figures, figure, summary

_SAMPLES_PER_KNOT = 3
_INVERSE_SAMPLES = 2000


def jacobian_figures(transform: Transform, region: Volume, device: torch.device = CPU) -> Figures:
    """Folding and the range of the determinant: over the transform's whole grid, and in a region parallel to it."""
    grid = transform.grid
    step_mm = transform.field.knots.spacing_mm.min() / _SAMPLES_PER_KNOT if transform.field else region.grid.spacing_mm
    samples = grid.coarsened(float(np.min(step_mm)))
    in_region = _nearest_mask(region, samples)
    found = np.empty(samples.shape, np.float32)
    for slab, part in determinants(transform, samples, device):
        torch.from_numpy(found[slab]).copy_(part)
    return _spread(found) | {
        "region": _spread(found[in_region]) if in_region.any() else None,
        "sample_spacing_mm": [figure(step) for step in samples.spacing_mm],
    }


def determinants(transform: Transform, samples: Grid, device: torch.device = CPU) -> Iterator[tuple[slice, Tensor]]:
    """Slab by slab, the whole transform's Jacobian determinant at the voxels of a grid parallel to its own."""
    scale, field = float(np.linalg.det(transform.affine_ras[:3, :3])), transform.field
    if not field:
        yield slice(None), torch.full(samples.shape, scale, device=device)
        return
    # A determinant is the same in any axes, and in the knots' own the spline's slopes are separable.
    shifts_ijk = torch.tensordot(
        tensor(field.knots.ras_to_ijk[:3, :3], device), tensor(field.coefficients_mm, device), 1
    )
    offsets = spline.offsets_from(field.knots, samples)
    k, j, i = (tensor(spline.basis(table), device) for table in offsets)
    dk, dj, di = (tensor(spline.basis_slope(table), device) for table in offsets)
    step = max(1, (2**16 if device.type == "cpu" else 2**22) // (samples.shape[1] * samples.shape[2]))
    for first in range(0, samples.shape[0], step):
        slab = slice(first, first + step)
        planes, slopes = along_axis(shifts_ijk, k[slab], 0), along_axis(shifts_ijk, dk[slab], 0)
        a, b, c = (j @ planes) @ di.T, (dj @ planes) @ i.T, (j @ slopes) @ i.T
        for axis, column in enumerate((a, b, c)):
            column[axis] += 1
        volume = torch.zeros_like(a[0])
        for x, y, z in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            volume.addcmul_(a[x], (b[y] * c[z]).addcmul_(b[z], c[y], value=-1), value=scale)
        yield slab, volume


def inverse_error(registration: Registration, region: Volume) -> Figures | None:
    """How far a moving point lands from itself after the stored inverse and then the forward transform."""
    voxels = np.flatnonzero(region.values)
    voxels = np.random.default_rng(0).choice(voxels, min(len(voxels), _INVERSE_SAMPLES), replace=False)
    if not len(voxels):
        return None
    moving_ras = registration.forward(
        region.grid.to_ras(np.transpose(np.unravel_index(voxels, region.grid.shape)[::-1]))
    )
    moving_ras = moving_ras[registration.inverse.grid.contains(moving_ras)]
    if not len(moving_ras):
        return None
    return summary(np.linalg.norm(registration.forward(registration.inverse(moving_ras)) - moving_ras, axis=1))


def _nearest_mask(mask: Volume, grid: Grid) -> Array:
    found = np.pad(mask.values != 0, 1)
    for axis, at in reversed(list(enumerate(grid.indices_in(mask.grid)))):
        found = found.take(np.floor(at + 1.5).astype(int), axis, mode="clip")
    return found


def _spread(found: Array) -> Figures:
    # The share is not rounded, so that a single fold shows; NaN counts as folded.
    folded = found.size - int(np.count_nonzero(found > 0))
    return {"folded_share": folded / found.size, "min": figure(found.min()), "max": figure(found.max())}
