"""The engine's volumes and transforms as VTK objects, and back. Both sides work in RAS millimetres."""

from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array, translation
from guidedmorph.geometry.spline import ZERO_LAYERS, SplineField
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume

# Slicer's wrapped classes have no type information.
type Node = Any
type Scene = Any
type VtkImage = Any
type VtkTransform = Any


def vtk_matrix(matrix: Array) -> Any:
    return slicer.util.vtkMatrixFromArray(np.asarray(matrix, dtype=float))


def matrix_from(getter: Any) -> Array:
    """What a VTK method such as `node.GetIJKToRASMatrix` writes into its argument."""
    matrix = vtk.vtkMatrix4x4()
    getter(matrix)
    return np.asarray(slicer.util.arrayFromVTKMatrix(matrix))


def is_empty(image: VtkImage | None) -> bool:
    return image is None or image.GetNumberOfPoints() == 0 or image.GetPointData().GetScalars() is None


def voxels_of(image: VtkImage) -> Array:
    """A view, not a copy: (K, J, I), or (K, J, I, components)."""
    values = vtk_to_numpy(image.GetPointData().GetScalars())
    return np.asarray(values.reshape(*image.GetDimensions()[::-1], *values.shape[1:]))


def grey(image: VtkImage) -> VtkImage:
    """The image itself, or of one that is stored as colour the brightest channel."""
    if image.GetNumberOfScalarComponents() == 1:
        return image
    channels = voxels_of(image)
    found = filled(vtk.vtkImageData(), np.maximum(np.maximum(channels[..., 0], channels[..., 1]), channels[..., 2]))
    found.SetExtent(image.GetExtent())
    return found


def corners_of(surface: Any) -> Array:
    """Of each polygon of a vtkPolyData in turn, as (N, 3)."""
    indices = vtk_to_numpy(surface.GetPolys().GetConnectivityArray())
    return np.asarray(vtk_to_numpy(surface.GetPoints().GetData())[indices], float)


def moved(volume: Volume, matrix_ras: Array) -> Volume:
    return Volume(volume.values, volume.grid.moved(matrix_ras))


def local_grid(node: Node) -> Grid:
    """Of a volume node's voxels, without its parent transforms. Its indices need not start at zero."""
    return _grid(node.GetImageData(), node.GetIJKToRASMatrix)


def grid_of(image: VtkImage) -> Grid:
    """Of a vtkOrientedImageData."""
    return _grid(image, image.GetImageToWorldMatrix)


def _grid(image: VtkImage, get_matrix: Any) -> Grid:
    return Grid(image.GetDimensions()[::-1], matrix_from(get_matrix) @ translation(image.GetExtent()[::2]))


def filled(image: VtkImage, values: Array) -> VtkImage:
    """Give an image its own copy of (K, J, I) or (K, J, I, components) values."""
    image.SetDimensions(*values.shape[2::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(values.reshape(-1, *values.shape[3:]), deep=True))
    return image


def oriented_image(volume: Volume) -> VtkImage:
    image = filled(slicer.vtkOrientedImageData(), volume.values)
    image.SetImageToWorldMatrix(vtk_matrix(volume.grid.ijk_to_ras))
    return image


def linear_transform(matrix: Array) -> VtkTransform:
    transform = vtk.vtkTransform()
    transform.SetMatrix(vtk_matrix(matrix))
    return transform


def matrix_if_linear(transform: VtkTransform) -> Array | None:
    matrix = np.eye(4)
    for part in parts_of(transform):
        if not part.IsA("vtkLinearTransform"):
            return None
        matrix = matrix_from(part.GetMatrix) @ matrix
    return matrix


def parts_of(transform: VtkTransform) -> list[VtkTransform]:
    """The simple transforms that it is made of, in the order in which a point meets them."""
    parts = vtk.vtkCollection()
    slicer.vtkMRMLTransformNode.FlattenGeneralTransform(parts, transform)
    return [parts.GetItemAsObject(index) for index in range(parts.GetNumberOfItems())]


def chain(*transforms: VtkTransform) -> VtkTransform:
    """One after the other, first to last."""
    general = vtk.vtkGeneralTransform()
    general.PostMultiply()
    for transform in transforms:
        for part in parts_of(transform):
            general.Concatenate(part)
    return general


def frozen(transform: VtkTransform) -> VtkTransform:
    """A copy that no later edit of the scene can change."""
    if (matrix := matrix_if_linear(transform)) is not None:
        return linear_transform(matrix)
    copy = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.DeepCopyTransform(copy, chain(transform))
    return copy


def mapped(transform: VtkTransform, points_ras: Array) -> Array:
    """(N, 3), for points of any shape (..., 3)."""
    before, after = vtk.vtkPoints(), vtk.vtkPoints()
    before.SetData(numpy_to_vtk(np.asarray(points_ras, float).reshape(-1, 3), deep=True))
    after.SetDataTypeToDouble()
    transform.TransformPoints(before, after)
    return np.array(vtk_to_numpy(after.GetData())).reshape(-1, 3)


def reslicer(image: VtkImage, ijk_to_ijk: VtkTransform, background: float) -> Any:
    """A linear vtkImageReslice from output indices into those of an image. Give it an output extent."""
    matrix, reslice = matrix_if_linear(ijk_to_ijk), vtk.vtkImageReslice()
    reslice.SetInputData(image)
    reslice.SetResliceTransform(ijk_to_ijk if matrix is None else linear_transform(matrix))  # a matrix is quicker
    reslice.SetInterpolationModeToLinear()
    reslice.SetBackgroundLevel(background)
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    return reslice


def vectors_on(warp: VtkTransform, vectors_mm: Array, grid: Grid) -> VtkImage:
    """(K, J, I, 3) as the image of an oriented spline or grid transform, which keeps the image's axes itself."""
    image, direction = filled(vtk.vtkImageData(), vectors_mm.astype(float)), np.eye(4)
    image.SetOrigin(grid.ijk_to_ras[:3, 3])
    image.SetSpacing(grid.spacing_mm)
    direction[:3, :3] = grid.ijk_to_ras[:3, :3] / grid.spacing_mm
    warp.SetGridDirectionMatrix(vtk_matrix(direction))
    return image


def vtk_transform(transform: Transform) -> VtkTransform:
    affine = linear_transform(transform.affine_ras)
    if transform.field is None:
        return affine
    values, knots = _trimmed(transform.field, transform.grid)
    spline = slicer.vtkOrientedBSplineTransform()
    spline.SetCoefficientData(vectors_on(spline, np.moveaxis(values, 0, -1), knots))
    spline.SetBorderModeToZero()  # the mode that a spline has after reopening
    return chain(spline, affine)


def spline_field(spline: VtkTransform) -> SplineField:
    """Of a vtkOrientedBSplineTransform that `vtk_transform` made."""
    coefficients = spline.GetCoefficientData()
    ijk_to_ras = translation(coefficients.GetOrigin())
    direction = slicer.util.arrayFromVTKMatrix(spline.GetGridDirectionMatrix())
    ijk_to_ras[:3, :3] = direction[:3, :3] * coefficients.GetSpacing()
    values = np.ascontiguousarray(np.moveaxis(voxels_of(coefficients), -1, 0), dtype=np.float32)
    used = [np.abs(values).max(axis=others) > 0 for others in ((0, 2, 3), (0, 1, 3), (0, 1, 2))]
    missing = np.maximum(0, [(ZERO_LAYERS - line.argmax(), ZERO_LAYERS - line[::-1].argmax()) for line in used])
    values = np.pad(values, [(0, 0), *missing])
    return SplineField(values, Grid(values.shape[1:], ijk_to_ras @ translation(-missing[::-1, 0])))


def _trimmed(field: SplineField, scan: Grid) -> tuple[Array, Grid]:
    """Without the zero layers that lie clear of the scan, since Slicer saves every knot uncompressed.

    Slicer takes a missing knot as zero, so it sees no change. ITK, reading the saved file, sees none inside the scan.
    """
    corners = field.knots.to_ijk(scan.corners_ras)
    room = np.floor([corners.min(0) - 1, field.knots.size - 2 - corners.max(0)])
    before, after = np.clip(room, 0, ZERO_LAYERS).astype(int)
    (i, j, k), (end_i, end_j, end_k) = before, field.knots.size - after
    values = field.coefficients_mm[:, k:end_k, j:end_j, i:end_i]
    return values, field.knots.parallel(before, values.shape[:0:-1])
