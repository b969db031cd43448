"""Oblique, anisotropic, off-centre test geometry, and its twins in SimpleITK."""

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.spline import ZERO_LAYERS, SplineField
from guidedmorph.geometry.transform import Transform

CENTRE_RAS = np.array([40.0, -120.0, 300.0])
FLIP = np.array([-1, -1, 1])


def oblique_grid(rng, size=(30, 26, 12), spacing_mm=(0.9, 1.2, 2.6)):
    """Any orientation, left-handed half of the time."""
    direction = Rotation.from_quat(rng.normal(size=4)).as_matrix() * (1, 1, rng.choice((-1, 1)))
    origin_lps = CENTRE_RAS * FLIP - direction @ (np.subtract(size, 1) / 2 * spacing_mm)
    return Grid.from_lps(size, origin_lps, spacing_mm, direction)


def about_centre(linear, shift_mm=(0, 0, 0)):
    affine = np.eye(4)
    affine[:3, :3] = linear
    affine[:3, 3] = CENTRE_RAS + shift_mm - affine[:3, :3] @ CENTRE_RAS
    return affine


def bent(rng, grid, strength_mm=1.0):
    """A random affine and spline. The knots are about 7 mm apart."""
    step = np.array([6, 7, 8]) / grid.spacing_mm
    inner = np.ceil(grid.size / step).astype(int) + 1
    knots = grid.parallel(-ZERO_LAYERS * step - 0.3, inner + 2 * ZERO_LAYERS, step)
    coefficients = np.pad(rng.normal(0, strength_mm, (3, *inner[::-1])), [(0, 0)] + [(ZERO_LAYERS, ZERO_LAYERS)] * 3)
    affine = about_centre(np.eye(3) + rng.normal(0, 0.05, (3, 3)), rng.normal(0, 1, 3))
    return Transform(affine, SplineField(coefficients.astype(np.float32), knots), grid)


def points_in(rng, grid, count=50):
    return grid.to_ras(rng.random((count, 3)) * (grid.size - 1))


def itk_image(values, grid):
    image = sitk.GetImageFromArray(values)
    origin, spacing, direction = grid.to_lps()
    image.SetOrigin(origin)
    image.SetSpacing(spacing)
    image.SetDirection(direction)
    return image


def itk_transform(transform):
    linear, shift = transform.affine_ras[:3, :3] * np.outer(FLIP, FLIP), transform.affine_ras[:3, 3] * FLIP
    parts = [sitk.AffineTransform(linear.ravel().tolist(), shift.tolist())]
    if field := transform.field:
        images = [itk_image(part, field.knots) for part in field.coefficients_mm * FLIP[:, None, None, None]]
        parts.append(sitk.BSplineTransform(images, 3))
    return sitk.CompositeTransform(parts)


def itk_mapped(transform, points_ras):
    twin = itk_transform(transform)
    return np.array([twin.TransformPoint(point) for point in points_ras * FLIP]) * FLIP


def itk_warped(values, grid, transform, interpolator=sitk.sitkLinear):
    onto = itk_image(np.zeros(transform.grid.shape, np.uint8), transform.grid)
    return sitk.GetArrayFromImage(sitk.Resample(itk_image(values, grid), onto, itk_transform(transform), interpolator))


def itk_slopes(transform, points_ras, step_mm=1e-3):
    """Derivatives (N, component, axis) by central differences."""
    ends = [[itk_mapped(transform, points_ras + sign * step) for step in step_mm * np.eye(3)] for sign in (1, -1)]
    return np.moveaxis(np.subtract(*ends), 0, -1) / (2 * step_mm)
