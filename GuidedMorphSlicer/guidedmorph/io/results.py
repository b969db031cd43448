"""A registration as a small .npz file: plain arrays, never a pickle."""

import math
import operator
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.spline import SplineField
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.io.files import FilePath, check_format_version, readable
from guidedmorph.io.limits import check_size

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 10**9

_DAMAGE = (
    *(LookupError, TypeError, ValueError, SyntaxError, TokenError),  # from NumPy
    *(EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error),
)


def save_registration(path: FilePath, registration: Registration) -> None:
    arrays = _arrays("forward", registration.forward) | _arrays("inverse", registration.inverse)
    with open(path, "wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]


def load_registration(path: FilePath) -> Registration:
    with stored_arrays(path, FORMAT_VERSION, "result file") as arrays:
        return Registration(_transform("forward", arrays), _transform("inverse", arrays))


@contextmanager
def stored_arrays(path: FilePath, newest_version: int, what: str) -> Iterator[Mapping[str, Array]]:
    """An error that the block meets in making sense of the arrays means a damaged file too."""
    try:
        with readable(path, what).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            _check_claims(arrays.zip, what)
            check_format_version(arrays["format_version"].item(), newest_version, what)
            yield arrays
    except InputError:
        raise
    except _DAMAGE:
        raise InputError(f"The {what} is damaged; copy it again, or repeat the registration.") from None


def stored_grid(shape: Array | Sequence[int], ijk_to_ras: Array) -> Grid:
    """For use within `stored_arrays`."""
    k, j, i = map(operator.index, shape)
    if min(k, j, i) < 1:
        raise ValueError
    check_size((i, j, k), "result's grid")
    return Grid((k, j, i), stored_matrix(ijk_to_ras))


def stored_matrix(matrix: Array) -> Array:
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
        raise ValueError
    return matrix


def _check_claims(archive: zipfile.ZipFile, what: str) -> None:
    """NumPy allocates what an array's header claims, and meets the checksum only if that is the whole member."""
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(
            f"The {what} unpacks past the limit of {MAX_UNPACKED_BYTES // 10**9} GB; check that it is the right file."
        )
    for member in archive.infolist():
        with archive.open(member) as file:
            npy.read_magic(file)
            shape, _, dtype = npy.read_array_header_1_0(file)
            # We write no comments, so one is a damaged length that has swallowed the members after it.
            if member.comment or file.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
                raise ValueError


def _arrays(side: str, transform: Transform) -> dict[str, Array]:
    arrays = {
        "affine_ras": transform.affine_ras,
        "grid_shape": np.array(transform.grid.shape),
        "grid_ijk_to_ras": transform.grid.ijk_to_ras,
    }
    if field := transform.field:
        arrays |= {"coefficients_mm": field.coefficients_mm, "knots_ijk_to_ras": field.knots.ijk_to_ras}
    return {f"{side}_{name}": array for name, array in arrays.items()}


def _transform(side: str, arrays: Mapping[str, Array]) -> Transform:
    field = None
    if f"{side}_coefficients_mm" in arrays:
        coefficients_mm = arrays[f"{side}_coefficients_mm"]
        if len(coefficients_mm) != 3 or not np.isfinite(coefficients_mm).all():
            raise ValueError
        knots = stored_grid(coefficients_mm.shape[1:], arrays[f"{side}_knots_ijk_to_ras"])
        field = SplineField(coefficients_mm, knots)
    grid = stored_grid(arrays[f"{side}_grid_shape"], arrays[f"{side}_grid_ijk_to_ras"])
    return Transform(stored_matrix(arrays[f"{side}_affine_ras"]), field, grid)
