"""A solver that finds the phantom's true deformation, so that what is built on it has a known answer."""

import numpy as np
import vtk
from scipy import ndimage
from vtk.util.numpy_support import vtk_to_numpy

from guidedmorph.geometry.masks import volume_mm3
from guidedmorph.geometry.space import apply_matrix
from guidedmorph.geometry.spline import ZERO_LAYERS, SplineField
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.quality.gland_fit import GlandFit
from guidedmorph.registration.pair import Solution

MARGIN_MM = 3.0


def as_transform(function, affine_ras, grid):
    lattice = grid.covering(grid.corners_ras, 7.0, beyond=3)
    knots_ras = lattice.voxel_centres_ras().reshape(-1, 3)
    shift_mm = (apply_matrix(np.linalg.inv(affine_ras), function(knots_ras)) - knots_ras).T.reshape(3, *lattice.shape)
    coefficients = np.array([np.pad(ndimage.spline_filter(part), ZERO_LAYERS) for part in shift_mm], np.float32)
    knots = lattice.parallel([-ZERO_LAYERS] * 3, lattice.size + 2 * ZERO_LAYERS)
    return Transform(affine_ras, SplineField(coefficients, knots), grid)


def true_solution(pair, phantom):
    """The volumes are those of the outlines given, so a wrong outline fails as it would with the real solver."""
    truth, grid = phantom.fixed_to_moving, pair.fixed.grid
    registration = Registration(
        as_transform(truth, truth.pose_ras, grid),
        as_transform(truth.inverse, np.linalg.inv(truth.pose_ras), pair.moving.grid),
    )
    fit = GlandFit(volume_mm3(pair.fixed_mask) / 1000, volume_mm3(pair.moving_mask) / 1000, 1.0, 1.0, 5.0, (1, 1, 1))
    coarse = grid.covering(pair.fixed_mask.grid.corners_ras, 3.0, beyond=2)
    return Solution(
        registration,
        Volume(phantom.fixed_gland.values != 0, grid),
        fit,
        "cpu",
        rigid_ras=truth.pose_ras,
        view=Volume(phantom.view.values != 0, grid),
        margin_mm=Volume(np.full(coarse.shape, MARGIN_MM, np.float32), coarse),
    )


def voxels_ras(mask, value=None):
    return mask.grid.to_ras(np.argwhere(mask.values != 0 if value is None else mask.values == value)[:, ::-1])


def model_by_vtk(path):
    """Its corners as stored, its count of open or non-manifold edges, and its volume, negative if it faces inwards."""
    reader = vtk.vtkSTLReader(file_name=str(path))
    reader.Update()
    edges = vtk.vtkFeatureEdges(boundary_edges=True, non_manifold_edges=True, feature_edges=False, manifold_edges=False)
    edges.SetInputData(reader.GetOutput())
    edges.Update()
    corners = vtk_to_numpy(reader.GetOutput().GetPoints().GetData()).astype(float)
    triangles = corners[vtk_to_numpy(reader.GetOutput().GetPolys().GetConnectivityArray()).reshape(-1, 3)]
    # Faces that disagree in their sense would make the volume depend on where it is measured from.
    here, there = (np.linalg.det(triangles - apex).sum() / 6 for apex in (corners[0], corners[0] + (70, -50, 90)))
    assert abs(here - there) < 1e-3 * abs(here)
    return corners, edges.GetOutput().GetNumberOfCells(), here
