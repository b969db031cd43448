"""From checked clicks to the voxels of an outline."""

import numpy as np
from scipy import ndimage

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume, nearest_on
from guidedmorph.outlining.edges import follow_edges
from guidedmorph.outlining.shape import Shape, even_directions, fit_shape, patient_axes

_AT_EDGE_MM = 3.0
_WILD_COST, _WILD_COST_PER_CLICK = 24.0, 1.5
_LATITUDES = 49
_LEVEL_MM = 1.0


def propose(scan: Volume, view: Volume, clicks_ras: Array, *, use_edges: bool = True) -> Volume:
    """Zeros and ones on the scan's grid: one piece, inside the view, which is booleans on a parallel grid."""
    axes_ras = patient_axes(scan.grid)
    used = np.ones(len(clicks_ras), bool)
    shape, misfit = fit_shape(clicks_ras, used, axes_ras)
    if misfit > _WILD_COST + _WILD_COST_PER_CLICK * len(clicks_ras):
        raise InputError(
            "The clicks do not lie on the edge of one gland; move any that is inside the gland or far from it."
        )
    # A click where the view ends says only that the gland reaches that far. Rounding the outline off there would hide
    # from the registration that the gland is cut off.
    clear = _clear_of_edge(clicks_ras, view, axes_ras)
    if not clear.all() and clear.sum() >= 4:
        used = clear | (fit_shape(clicks_ras, clear, axes_ras)[0].level(clicks_ras) > 0)
        shape, _ = fit_shape(clicks_ras, used, axes_ras)
    if use_edges:
        shape = follow_edges(shape, clicks_ras[used], scan, view)

    block = scan.grid.cropped_around(
        shape.centre_ras + 1.05 * (shape.surface_ras(even_directions(500)) - shape.centre_ras)
    )
    pieces, count = ndimage.label(_inside(shape, block) & nearest_on(block, view))
    if not count:
        raise InputError("The clicks lie where the scan shows nothing; click the gland's edge inside the picture.")
    values = np.zeros(scan.grid.shape, np.uint8)
    where = tuple(slice(round(index[0]), round(index[-1]) + 1) for index in block.indices_in(scan.grid))
    values[where] = pieces == 1 + (np.bincount(pieces.ravel())[1:].argmax() if count > 1 else 0)
    return Volume(values, scan.grid)


def _clear_of_edge(clicks_ras: Array, view: Volume, axes_ras: Array) -> Array:
    around_ijk = view.grid.to_ijk(clicks_ras[:, None] + _AT_EDGE_MM * np.concatenate([axes_ras.T, -axes_ras.T]))
    return ndimage.map_coordinates(view.values, around_ijk.T[::-1], order=0, mode="grid-constant").all(0)


def _inside(shape: Shape, grid: Grid) -> Array:
    """The level is found on a coarser grid from a table of radii, since both are smooth, and then interpolated."""
    step = np.pi / (_LATITUDES - 1)
    polar, turn = np.meshgrid(step * np.arange(_LATITUDES), step * np.arange(2 * _LATITUDES - 1) - np.pi, indexing="ij")
    directions = np.stack([np.sin(polar) * np.cos(turn), np.sin(polar) * np.sin(turn), np.cos(polar)], axis=-1)
    table = shape.log_radius(directions.reshape(-1, 3)).reshape(polar.shape)

    coarse = grid.coarsened(_LEVEL_MM)
    log_radius, directions = shape.polar(coarse.voxel_centres_ras().reshape(-1, 3))
    right, front, up = directions.T
    angles = np.array([np.arccos(np.clip(up, -1, 1)), np.arctan2(front, right) + np.pi])
    level = log_radius - ndimage.map_coordinates(table, angles / step, order=1, mode="nearest")
    level = level.reshape(coarse.shape).astype(np.float32)
    for index, count in zip(grid.indices_in(coarse), coarse.shape, strict=True):
        tents = np.maximum(0, 1 - np.abs(index[:, None] - np.arange(count))).astype(np.float32)
        level = np.tensordot(level, tents, (0, 1))  # the new axis goes last, so three turns restore the order
    return level < 0
