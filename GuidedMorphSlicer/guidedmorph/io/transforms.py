"""Transforms as ITK holds them: in LPS, from a fixed point to a moving point."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array, swap_matrix_ras_lps, swap_ras_lps, translation
from guidedmorph.geometry.transform import Transform
from guidedmorph.io.files import FilePath, readable
from guidedmorph.io.itk import image_on, itk_writing, quiet

if TYPE_CHECKING:
    import SimpleITK as sitk


def to_itk_transform(transform: Transform) -> sitk.Transform:
    """An affine transform, or a composite that applies the B-spline and then the affine."""
    import SimpleITK as sitk

    affine_lps = swap_matrix_ras_lps(transform.affine_ras)
    affine = sitk.AffineTransform(affine_lps[:3, :3].ravel().tolist(), affine_lps[:3, 3].tolist())
    if not transform.field:
        return affine
    coefficients_lps = swap_ras_lps(np.moveaxis(transform.field.coefficients_mm, 0, -1))
    images = [image_on(transform.field.knots, coefficients_lps[..., axis]) for axis in range(3)]
    return sitk.CompositeTransform([affine, sitk.BSplineTransform(images, 3)])


def write_transform(path: Path, transform: Transform) -> None:
    import SimpleITK as sitk

    converted = to_itk_transform(transform)
    with itk_writing():
        sitk.WriteTransform(converted, os.fspath(path))


def read_transform(path: FilePath, what: str) -> sitk.Transform:
    readable(path, what)

    import SimpleITK as sitk

    try:
        with quiet():
            return sitk.ReadTransform(os.fspath(path))
    except RuntimeError:
        raise InputError(f"The {what} is damaged or not an ITK transform; save it as .h5, .tfm or .mat.") from None


def matrix_ras_of(transform: sitk.Transform, what: str) -> Array:
    """The 4x4 matrix of any linear transform, whatever its centre and parameters."""
    if transform.GetDimension() != 3 or not transform.IsLinear():
        raise InputError(f"The {what} is not a linear 3D transform; give a rigid or affine one.")
    origin, *ends = np.array([transform.TransformPoint(point) for point in np.eye(4, 3, -1).tolist()])
    matrix_lps = translation(origin)
    matrix_lps[:3, :3] = np.transpose(ends - origin)
    return swap_matrix_ras_lps(matrix_lps)
