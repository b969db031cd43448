"""Carrying a scan through a transform. It needs NumPy alone, since importing torch takes longer than the work."""

import math
from itertools import product

import numpy as np

from guidedmorph.geometry import spline
from guidedmorph.geometry.compose import is_unmoved
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.threads import in_threads

_SLAB_VOXELS = 2**16  # small enough to stay in a core's cache
_UNTHREADED_PRODUCTS = 2**18


def separable_form(transform: Transform, mix: Array, ramp: Array) -> tuple[Array, list[Array]]:
    """mix @ field + ramp @ (i, j, k, 1) on the transform's grid, as vectors (K', J', I', 3) and a basis for each axis.

    The ramp rides along as two more knots on each axis.
    """
    grid, field = transform.grid, transform.field
    bases = [np.stack([np.ones(count), np.arange(count)], axis=1) for count in grid.shape]
    core = np.zeros((2, 2, 2, 3), np.float32)
    if field:
        offsets = spline.offsets_from(field.knots, grid)
        bases = [np.hstack([line, spline.basis(table)]) for line, table in zip(bases, offsets, strict=True)]
        mixed = _times(np.moveaxis(field.coefficients_mm, 0, -1), mix.T.astype(np.float32))
        core = np.pad(mixed, [(2, 0)] * 3 + [(0, 0)])
    core[0, 0, 1], core[0, 1, 0], core[1, 0, 0], core[0, 0, 0] = ramp[:3].T
    return core, [basis.astype(np.float32) for basis in bases]


def slabs_of(grid: Grid) -> list[slice]:
    return _runs(grid.shape[0], grid.shape[1] * grid.shape[2])


def _runs(count: int, voxels_each: int) -> list[slice]:
    step = max(1, _SLAB_VOXELS // voxels_each)
    return [slice(first, first + step) for first in range(0, count, step)]


class Places:
    """Where each voxel of a transform's grid is read in a source grid."""

    def __init__(self, transform: Transform, source: Grid) -> None:
        to_kji = (source.ras_to_ijk @ transform.affine_ras)[[2, 1, 0, 3]]
        vectors, (self._k, j, i) = separable_form(transform, to_kji[:3, :3], to_kji @ transform.grid.ijk_to_ras)
        self._columns = _times(vectors.transpose(3, 0, 2, 1), j.T).swapaxes(2, 3).copy()  # (3, K', J, I')
        self._i = i.T.copy()
        self._last = np.array(source.shape, np.float32).reshape(3, 1, 1, 1) - 1

    def __call__(self, slab: slice, rows: slice = slice(None)) -> tuple[Array, Array]:
        """Indices (3, k, J, I), moved in to the outer voxels' centres, and whether each lay inside the source."""
        near = self._k[slab].any(0)
        kji = _times(np.einsum("kn,cnji->ckji", self._k[slab, near], self._columns[:, near, rows]), self._i)
        inside = ((kji >= -0.5) & (kji <= self._last + 0.5)).all(0)
        return kji.clip(0, self._last, out=kji), np.asarray(inside)


def _times(values: Array, matrix: Array) -> Array:
    """values @ matrix, in pieces so small that BLAS starts no threads: they would spin, and halve the speed of ours."""
    rows, step = values.reshape(-1, len(matrix)), max(1, _UNTHREADED_PRODUCTS // matrix.size)
    pieces = np.concatenate([rows, np.zeros((-len(rows) % step, len(matrix)), rows.dtype)])
    found = pieces.reshape(-1, step, len(matrix)) @ matrix
    return found.reshape(-1, matrix.shape[1])[: len(rows)].reshape(*values.shape[:-1], -1)


def interpolated(values: Array, kji: Array) -> Array:
    """Linearly, in float32, at indices (3, ...) that lie within the array. It is copied unless it is C-ordered."""
    below = np.floor(kji)
    for indices, count in zip(below, values.shape, strict=True):
        indices.clip(0, max(0, count - 2), out=indices)
    beyond = kji - below
    k, j, i = below.astype(np.int32)
    first = ((k * values.shape[1] + j) * values.shape[2] + i).astype(np.intp)
    steps = [math.prod(values.shape[axis + 1 :]) * (count > 1) for axis, count in enumerate(values.shape)]
    with np.errstate(all="ignore"):  # a missing voxel leaves its neighbourhood not finite
        return _blended(values.reshape(-1), first, list(zip(steps, beyond, strict=True)))


def _blended(flat: Array, first: Array, axes: list[tuple[int, Array]]) -> Array:
    """Each axis has the step to the next voxel along it, and that voxel's share."""
    if not axes:
        return flat.take(first, mode="clip").astype(np.float32, copy=False)
    (step, share), *others = axes
    low, high = _blended(flat, first, others), _blended(flat[step:], first, others)
    high -= low
    high *= share
    high += low
    return high


def warp_volume(volume: Volume, transform: Transform) -> Volume:
    """Resample once, linearly, on to the transform's grid. The value type is kept; outside the scan is air."""
    air = _air(volume.values)
    if is_unmoved(transform) and volume.grid.matches(transform.grid):  # sampling would round a float's last digits
        return Volume(np.nan_to_num(volume.values, nan=air, posinf=air, neginf=air), transform.grid)
    source, places = np.ascontiguousarray(volume.values), Places(transform, volume.grid)
    warped = np.empty(transform.grid.shape, source.dtype)

    def fill(tile: tuple[slice, slice]) -> None:
        kji, inside = places(*tile)
        part = interpolated(source, kji)
        np.copyto(part, air, where=~(inside & np.isfinite(part)))
        warped[tile] = part if warped.dtype.kind == "f" else np.rint(part, out=part)

    _, height, width = warped.shape
    in_threads(fill, product(slabs_of(transform.grid), _runs(height, width)))
    return Volume(warped, transform.grid)


def _air(values: Array) -> float:
    """Zero, but in CT that is water: a scan whose corners are negative gives their median."""
    corners = values[np.ix_(*[[0, -1]] * 3)].astype(float)
    return float(np.median(corners)) if (corners < 0).sum() >= 6 else 0.0
