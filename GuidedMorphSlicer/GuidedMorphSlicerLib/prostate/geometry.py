"""An ultrasound's spacing and orientation: what looks missing, and corrected copies. No input is ever changed."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array, translation
from guidedmorph.geometry.volume import Volume
from GuidedMorphSlicerLib import reading, writing
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.vtk_bridge import Node

RECORD = "GuidedMorph.Corrected"  # on a copy: the 4x4 RAS matrix from the file's coordinates to its own
_HEADERS = (".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd")
_PICTURES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp")
_BOTH = ("spacing", "orientation")


def orientation_of(grid: Grid) -> str:
    """For each of the axes i, j and k, the side of the patient towards which it runs most."""
    axes, letters = grid.ijk_to_ras[:3, :3] / grid.spacing_mm, [""] * 3
    size = np.abs(axes)
    for _axis in range(3):
        side, axis = np.unravel_index(size.argmax(), size.shape)
        letters[axis] = ("RAS" if axes[side, axis] > 0 else "LPI")[side]
        size[side, :] = size[:, axis] = -1
    return "".join(letters)


def missing(ultrasound: Node) -> Sequence[str]:
    """Which of "spacing" and "orientation" Slicer seems to have made up, as it does for a file that lacks them."""
    if ultrasound.GetAttribute(RECORD) or ultrasound.GetParentTransformNode():
        return ()
    grid, storage = reading.grid(ultrasound), ultrasound.GetStorageNode()
    if grid.ijk_to_ras[:3, 3].any():
        return ()
    lacking = _lacking((storage and storage.GetFileName()) or "")
    if (grid.spacing_mm == 1).all():
        return _BOTH
    return [name for name in lacking if name != "spacing"]  # it has been typed in since


def correction_of(ultrasound: Node) -> Array | None:
    text = ultrasound.GetAttribute(RECORD)
    return np.array(json.loads(text)["file_to_corrected_ras"]) if text else None


def stated_ras(ultrasound: Node, spacing_mm: Any, orientation: str | None) -> Array | None:
    """The move that gives it this geometry, or None if it has it."""
    from guidedmorph.prostate.ultrasound import Frame, corrected_grid  # SciPy would slow the panel's opening

    grid = reading.grid(ultrasound)
    return Frame(grid, corrected_grid(grid, spacing_mm, orientation)).correction_ras


def mirror_ras(ultrasound: Node, side: str) -> Array:
    """About its middle. `side` is "R", "A" or "S"."""
    centre_ras, mirror = reading.grid(ultrasound).centre_ras, np.eye(4)
    mirror["RAS".index(side)] *= -1
    return translation(centre_ras) @ mirror @ translation(-centre_ras)


class Corrected:
    """Copies of an ultrasound and of what is drawn on it, moved as one. They enter the scene with `add`."""

    def __init__(self, ultrasound: Node, matrix_ras: Array) -> None:
        self._source, self._matrix_ras = ultrasound, matrix_ras
        reading.linear_from_world(ultrasound, "ultrasound")
        self.scan = self._volume(ultrasound)
        before = correction_of(ultrasound)
        whole = matrix_ras if before is None else matrix_ras @ before
        self.scan.SetAttribute(RECORD, json.dumps({"format_version": 1, "file_to_corrected_ras": whole.tolist()}))
        self.copies = {ultrasound: self.scan}

    def of(self, given: Any) -> Any:
        """An option's value, with copies in place of its nodes."""
        if isinstance(given, list | tuple):
            return type(given)(map(self.of, given))
        if not reading.is_a(given, "vtkMRMLTransformableNode"):
            return given
        if given not in self.copies:
            self.copies[given] = self._volume(given) if given.IsA(reading.VOLUME) else self._other(given)
        return self.copies[given]

    def add(self) -> None:
        for source, copy in self.copies.items():
            suffix = _(" (corrected)")
            writing.add_beside(self._source, copy, source.GetName().partition(suffix)[0] + suffix)
            writing.show_like(copy, source)

    def _volume(self, node: Node) -> Node:
        volume = bridge.moved(reading.volume(node, "ultrasound", may_be_colour=True), self._matrix_ras)
        if np.linalg.det(volume.grid.ijk_to_ras) < 0:  # Slicer would reverse its slices when the scene is reopened
            size = volume.grid.size
            volume = Volume(volume.values[::-1], volume.grid.parallel((0, 0, size[2] - 1), size, (1, 1, -1)))
        return writing.volume_node(volume, node)

    def _other(self, node: Node) -> Node:
        copy = type(node)()
        copy.CopyContent(node)
        to_world = np.linalg.inv(reading.linear_from_world(node, "ultrasound's outline or list of points"))
        copy.ApplyTransformMatrix(bridge.vtk_matrix(self._matrix_ras @ to_world))
        return copy


@lru_cache(maxsize=8)
def _lacking(path: str) -> Sequence[str]:
    if path.lower().endswith(_PICTURES):
        return _BOTH
    if path.lower().endswith(_HEADERS) and os.path.isfile(path):
        from guidedmorph.io.headers import missing_geometry

        with suppress(InputError, OSError, RuntimeError):  # the file may have changed since Slicer read it
            return missing_geometry(path)
    return ()
