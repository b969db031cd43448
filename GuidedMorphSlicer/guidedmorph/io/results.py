"""A registration as a small .npz file: plain arrays, never a pickle."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.spline import SplineField
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.io.files import FilePath, check_format_version, readable

FORMAT_VERSION = 1


def save_registration(path: FilePath, registration: Registration) -> None:
    arrays = _arrays("forward", registration.forward) | _arrays("inverse", registration.inverse)
    with open(path, "wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]


def load_registration(path: FilePath) -> Registration:
    with stored_arrays(path, FORMAT_VERSION, "result file") as arrays:
        return Registration(_transform("forward", arrays), _transform("inverse", arrays))


@contextmanager
def stored_arrays(path: FilePath, newest_version: int, what: str) -> Iterator[Mapping[str, Array]]:
    try:
        with readable(path, what).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            check_format_version(arrays["format_version"].item(), newest_version, what)
            yield arrays
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"The {what} is damaged; copy it again, or repeat the registration.") from None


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
        field = SplineField(coefficients_mm, Grid(coefficients_mm.shape[1:], arrays[f"{side}_knots_ijk_to_ras"]))
    grid = Grid(tuple(arrays[f"{side}_grid_shape"].tolist()), arrays[f"{side}_grid_ijk_to_ras"])
    return Transform(arrays[f"{side}_affine_ras"], field, grid)
