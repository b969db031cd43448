"""Volumes as SimpleITK images, and back."""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume

if TYPE_CHECKING:
    import SimpleITK as sitk

_stderr_lock = threading.RLock()


def to_itk(volume: Volume) -> sitk.Image:
    """A copy of the volume as a SimpleITK image."""
    return image_on(volume.grid, volume.values)


def image_on(grid: Grid, values: Array) -> sitk.Image:
    """`values` is (K, J, I), or (K, J, I, components)."""
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(values, isVector=values.ndim == 4)
    origin, spacing, direction = grid.to_lps()
    image.SetOrigin(origin)
    image.SetSpacing(spacing)
    image.SetDirection(direction)
    return image


def grid_of(header: sitk.Image | sitk.ImageFileReader) -> Grid:
    """Of the first three axes."""
    direction = np.reshape(header.GetDirection(), (header.GetDimension(), -1))[:3, :3]
    return Grid.from_lps(header.GetSize()[:3], header.GetOrigin()[:3], header.GetSpacing()[:3], direction)


def layers_of(image: sitk.Image) -> tuple[Volume, ...]:
    """A copy of each component of a 3D image."""
    import SimpleITK as sitk

    grid = grid_of(image)
    values = sitk.GetArrayViewFromImage(image).reshape(*grid.shape, -1)
    return tuple(Volume(values[..., layer].copy(), grid) for layer in range(values.shape[-1]))


@contextmanager
def quiet() -> Iterator[None]:
    """Hide what ITK's file libraries print. They write straight to standard error, paths and all."""
    with _stderr_lock, ExitStack() as undo:
        with suppress(OSError), open(os.devnull, "wb") as nowhere:  # a windowed program has no standard error
            saved = os.dup(2)
            undo.callback(os.close, saved)
            undo.callback(os.dup2, saved, 2)
            os.dup2(nowhere.fileno(), 2)
        yield


@contextmanager
def itk_writing() -> Iterator[None]:
    """Have a failed write by ITK raise OSError, as any other does."""
    try:
        with quiet():
            yield
    except RuntimeError:
        raise OSError(errno.EIO, "ITK could not write it; the disk may be full") from None
