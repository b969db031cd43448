"""Transforms as ITK holds them: in LPS, from a fixed point to a moving point."""

from __future__ import annotations

import os
import re
import struct
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array, swap_matrix_ras_lps, swap_ras_lps, translation
from guidedmorph.geometry.transform import Transform
from guidedmorph.io.files import FilePath, read_text, readable, suffix_among
from guidedmorph.io.hdf5 import as_tfm
from guidedmorph.io.images import READERS
from guidedmorph.io.itk import image_on, itk_writing, quiet

if TYPE_CHECKING:
    import SimpleITK as sitk

MAX_BYTES = 1_000_000

_TEXT_SUFFIXES, _HDF5_SUFFIXES = (".tfm", ".txt"), (".h5", ".hdf5")
_KIND = re.compile(rb"(?<![A-Za-z0-9])([A-Za-z0-9]{0,50}?)Transform(?:Base)?_(?:double|float)_\d")  # plain in all
_DEFORMABLE = re.compile(rb"Spline|Field|Kernel")
_MAT_RECORD = struct.Struct("<5I")  # MATLAB 4: number type, rows, columns, whether complex, length of the name


class DeformableError(InputError):
    """A sound transform, but no linear one."""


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
    """A linear one. Others are known by their names, before ITK allocates whatever lattice they claim."""
    damaged = InputError(f"The {what} is damaged or not an ITK transform; save it as .h5, .tfm or .mat.")
    with readable(path, what).open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    suffix, kinds = suffix_among(path, (*_TEXT_SUFFIXES, *_HDF5_SUFFIXES, ".mat")), _KIND.findall(content)
    if suffix_among(path, READERS) or any(map(_DEFORMABLE.search, kinds)):
        raise DeformableError(
            f"The {what} is not a linear 3D transform but a deformable one; give a rigid or affine one, "
            "or warp the moving scan with it first."
        )
    if len(content) > MAX_BYTES:
        raise InputError(f"The {what} is over the limit of {MAX_BYTES // 10**6} MB; give a rigid or affine one.")
    if not (suffix and kinds) or (suffix == ".mat" and not _ends_whole(content)):
        raise damaged
    if len(kinds) > 1 and b"Composite" not in kinds:  # SimpleITK would take the first alone
        raise InputError(f"The {what} lists {len(kinds)} separate transforms; combine them into one, or keep one.")
    text = read_text(path, what) if suffix in _TEXT_SUFFIXES else None

    import SimpleITK as sitk

    try:
        with tempfile.TemporaryDirectory() as folder, quiet():
            copy = Path(folder, f"transform{suffix}")  # ITK knows its suffixes in lower case only
            copy.write_bytes(content if text is None else text.encode())
            transform = sitk.ReadTransform(os.fspath(as_tfm(copy) if suffix in _HDF5_SUFFIXES else copy))
            if text is not None and not _is_all_of(text, transform):
                raise damaged
    except (RuntimeError, UnicodeDecodeError):  # ITK's complaint may quote the file
        raise damaged from None
    return transform


def _ends_whole(mat: bytes) -> bool:
    """The last record, "fixed", is the centre. Slicer's SimpleITK 2.5 fills a cut-off one from stray memory."""
    before, name, values = mat.rpartition(b"fixed\0")
    if not name or len(before) < _MAT_RECORD.size:
        return False
    number_type, rows, columns, _, _ = _MAT_RECORD.unpack(before[-_MAT_RECORD.size :])
    return len(values) >= rows * columns * (4 if number_type // 10 % 10 == 1 else 8)


def _is_all_of(text: str, transform: sitk.Transform) -> bool:
    """ITK leaves a transform at the identity if its last line is missing, and takes 12 numbers of a 4x4 matrix."""
    parts = [transform]
    if hasattr(transform, "GetNthTransform"):
        parts = [transform.GetNthTransform(n) for n in range(transform.GetNumberOfTransforms())]
    lines = re.findall(r"^[ \t]*(Fixed)?Parameters[ \t]*:(.*)", text, re.MULTILINE)
    counts = [len(numbers.split()) for is_fixed, numbers in lines if not is_fixed]
    wanted = [12 if part.GetName() == "AffineTransform" else part.GetNumberOfParameters() for part in parts]
    return counts == wanted and len(lines) == 2 * len(parts)


def matrix_ras_of(transform: sitk.Transform, what: str) -> Array:
    """The 4x4 matrix of any linear transform, whatever its centre and parameters."""
    if transform.GetDimension() != 3 or not transform.IsLinear():
        raise InputError(f"The {what} is not a linear 3D transform; give a rigid or affine one.")
    origin, *ends = np.array([transform.TransformPoint(point) for point in np.eye(4, 3, -1).tolist()])
    matrix_lps = translation(origin)
    matrix_lps[:3, :3] = np.transpose(ends - origin)
    return swap_matrix_ras_lps(matrix_lps)
