"""Pictures that Slicer cannot blend by itself. Each is computed for the one plane in view, so its cost is a slice's."""

import numpy as np

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.vtk_bridge import VtkTransform

TILE_MM = 25.0
HATCHED, FOLDED = 1, 2  # label values
_JACOBIAN_STEP_MM = 2.0
_DIFFERENCE_MM = 0.05
_HATCH_MM = 10.0


def plane_across(scan: Grid, slice_to_ras: Array, most_pixels: int) -> Grid:
    """One slice that covers the scan. Where the plane is one of the scan's own, its pixels are the scan's voxels."""
    axes = slice_to_ras[:3, :3] / np.linalg.norm(slice_to_ras[:3, :3], axis=0)
    steps_mm = 1 / np.linalg.norm(scan.ras_to_ijk[:3, :3] @ axes, axis=0)
    steps_mm[:2] = np.maximum(steps_mm, np.ptp(scan.corners_ras @ axes, axis=0) / most_pixels)[:2]
    lattice = np.eye(4)
    lattice[:3, :3], lattice[:3, 3] = axes * steps_mm, onto_plane(scan.to_ras((0, 0, 0)), slice_to_ras)
    corners = Grid((), lattice).to_ijk(scan.corners_ras)[:, :2]
    first, last = np.floor(corners.min(0) + 0.501), np.ceil(corners.max(0) - 0.501)
    return Grid((), lattice).parallel((*first, 0), (*np.maximum(1, last - first + 1), 1))


def onto_plane(point_ras: Array, slice_to_ras: Array) -> Array:
    normal = slice_to_ras[:3, 2] / np.linalg.norm(slice_to_ras[:3, 2])
    return point_ras + normal * (normal @ (slice_to_ras[:3, 3] - point_ras))


def odd_tiles(plane: Grid) -> Array:
    _, j, i = np.indices(plane.shape, sparse=True)
    return (i * plane.spacing_mm[0] // TILE_MM + j * plane.spacing_mm[1] // TILE_MM) % 2 == 1


def hatching(plane: Grid) -> Array:
    _, j, i = np.indices(plane.shape, sparse=True)
    return (i + j) % max(4, round(_HATCH_MM / plane.spacing_mm[:2].max())) == 0


def determinants(transform: VtkTransform, plane: Grid) -> Array:
    """The Jacobian determinant at each pixel. It is smooth, so neighbouring pixels of a fine scan share a value."""
    stride = np.maximum(1, np.round(_JACOBIAN_STEP_MM / plane.spacing_mm)).astype(int)
    stride[2] = 1
    samples = plane.parallel((stride - 1) / 2, -(-plane.size // stride), stride)
    points_ras = samples.voxel_centres_ras()[..., None, :] + _DIFFERENCE_MM * np.eye(4, 3, -1)
    mapped = bridge.mapped(transform, points_ras).reshape(points_ras.shape)
    found = np.linalg.det((mapped[..., 1:, :] - mapped[..., :1, :]) / _DIFFERENCE_MM)
    return found.repeat(stride[1], 1).repeat(stride[0], 2)[:, : plane.shape[1], : plane.shape[2]]
