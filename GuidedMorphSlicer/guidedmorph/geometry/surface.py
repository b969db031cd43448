"""Closed surfaces as triangles (N, 3 corners, 3) in RAS: from a mask, and back to one."""

from itertools import permutations

import numpy as np
from scipy import ndimage

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume

_CELLS_ACROSS = 24
_CROSSINGS_AT_ONCE = 2_000_000
_OFF_LATTICE = np.array([1.234567e-5, 2.718281e-5, 0])  # so that no ray meets an edge or a corner exactly

# Six tetrahedra fill a cell, each a walk along its three axes. Neighbouring cells then share their faces' diagonals.
_TETRAHEDRA = np.array([np.cumsum([(0, 0, 0), *order], axis=0) for order in permutations(np.eye(3, dtype=int))])
# With the inside corners first, the edges that a surface's triangles cut, for each number of such corners.
_CUT_EDGES = {
    1: [[(0, 1), (0, 2), (0, 3)]],
    2: [[(0, 2), (0, 3), (1, 3)], [(0, 2), (1, 3), (1, 2)]],
    3: [[(0, 3), (1, 3), (2, 3)]],
}


def surface_ras(mask: Volume) -> Array:
    """By marching tetrahedra, which always gives a closed manifold. Corners run anticlockwise seen from outside."""
    depth, grid = _depth(mask)
    inside = depth > 0
    some, every = inside, inside
    for axis in range(3):
        lower, upper = ((*[slice(None)] * axis, part) for part in (slice(-1), slice(1, None)))
        some, every = some[lower] | some[upper], every[lower] & every[upper]
    corners = (np.argwhere(some & ~every)[:, None, None] + _TETRAHEDRA).reshape(-1, 4, 3)
    depths = depth[corners[..., 0], corners[..., 1], corners[..., 2]]
    counts, triangles = (depths > 0).sum(1), []
    for count, cuts in _CUT_EDGES.items():
        at, deep = corners[counts == count], depths[counts == count]
        order = np.argsort(deep <= 0, axis=1, kind="stable")
        at, deep = np.take_along_axis(at, order[..., None], 1), np.take_along_axis(deep, order, 1)
        a, b, c = np.moveaxis(at[:, 1:] - at[:, :1], 1, 0)
        # Indices run (k, j, i), which mirrors space once more than the grid does.
        is_mirrored = (np.cross(a, b) * c).sum(1) * np.linalg.det(grid.ijk_to_ras) > 0
        for inner, outer in np.transpose(cuts, (0, 2, 1)):
            share = (deep[:, inner] / (deep[:, inner] - deep[:, outer])).clip(0.02, 0.98)[..., None]
            found = at[:, inner] + share * (at[:, outer] - at[:, inner])
            found[is_mirrored] = found[is_mirrored, ::-1]
            triangles.append(found)
    # Term by term, so that a corner which several triangles share comes out the same to the last bit.
    k, j, i = np.moveaxis(np.concatenate(triangles), -1, 0)
    return np.stack([i * row[0] + j * row[1] + k * row[2] + row[3] for row in grid.ijk_to_ras[:3]], axis=-1)


def is_closed(triangles: Array) -> bool:
    """Whether every edge belongs to an even number of triangles."""
    corners = np.ascontiguousarray(triangles.reshape(-1, 3) + 0.0)  # adding zero makes -0.0 into 0.0
    ids = np.unique(corners.view(f"V{3 * corners.itemsize}").ravel(), return_inverse=True)[1].reshape(-1, 3)
    low, high = np.sort([ids, np.roll(ids, 1, axis=1)], axis=0).astype(np.int64)
    return not (np.unique((low * len(corners) + high)[low != high], return_counts=True)[1] % 2).any()


def enclosed(triangles_ras: Array, grid: Grid) -> Volume:
    """The voxels inside a closed surface that lies within the grid: those with an odd number of crossings below."""
    corners = grid.to_ijk(triangles_ras) + _OFF_LATTICE
    first = np.ceil(corners[..., :2].min(1)).astype(int)
    size = np.floor(corners[..., :2].max(1)).astype(int) - first + 1
    ray_counts = size.prod(1)
    crossings = np.zeros(grid.shape, np.uint8)
    parts = np.flatnonzero(np.diff(np.cumsum(ray_counts) // _CROSSINGS_AT_ONCE)) + 1
    for rows in np.split(np.arange(len(corners)), parts):
        owner = np.repeat(rows, ray_counts[rows])
        nth = np.arange(len(owner)) - np.searchsorted(owner, owner)
        ij = first[owner] + np.stack(np.divmod(nth, size[owner, 1]), axis=1)
        x, y = np.moveaxis(corners[owner, :, :2] - ij[:, None], -1, 0)
        weights = np.roll(x, 1, 1) * np.roll(y, 2, 1) - np.roll(x, 2, 1) * np.roll(y, 1, 1)
        hit = (weights > 0).all(1) | (weights < 0).all(1)
        k = np.ceil((weights[hit] * corners[owner[hit], :, 2]).sum(1) / weights[hit].sum(1)).astype(int)
        np.add.at(crossings, (k, ij[hit, 1], ij[hit, 0]), 1)
    return Volume(np.cumsum(crossings, axis=0, dtype=np.uint8) & 1, grid)


def _depth(mask: Volume) -> tuple[Array, Grid]:
    """A smooth function that is positive in as much volume as the mask has, and negative all round its grid."""
    step = np.maximum(1, mask.grid.size // _CELLS_ACROSS)
    size = -(mask.grid.size // -step)
    share = np.pad(mask.values != 0, [(0, extra) for extra in (size * step - mask.grid.size)[::-1]])
    for axis, length in enumerate(step[::-1]):
        share = sum(np.moveaxis(share, axis, 0)[start::length].astype(np.float32) for start in range(length)) / length
        share = np.moveaxis(share, 0, axis)
    smooth = ndimage.gaussian_filter(np.pad(share, 3), 0.7, radius=2).astype(float)
    ranked, count = np.sort(smooth[smooth > 0])[::-1], max(1, round(float(share.sum())))
    level = min(ranked[count - 1 : count + 1].mean(), 0.8 * ranked[0])
    return smooth - level, mask.grid.parallel((step - 1) / 2 - 3 * step, size + 6, step)
