"""A single-slice volume node as a mammogram: its pixels, where they lie, and the file that may say more."""

from pathlib import Path

import numpy as np
import slicer
from numpy.typing import ArrayLike

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from GuidedMorphSlicerLib import changes, reading
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.vtk_bridge import Node

KINDS = ("cc", "mlo")
_PICTURES = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp")
_FILM_MM = (80, 450)  # the longer side of any film or detector, or of a crop to the breast
_MOST_CHROMA = 8


class Film:
    def __init__(self, node: Node, kind: str) -> None:
        role = f"{kind.upper()} view"
        reading.require(node, role, reading.VOLUME)
        if bridge.is_empty(node.GetImageData()):
            raise InputError(_("The {role} holds no pixels; choose a volume that has been loaded.").format(role=role))
        reading.linear_from_world(node, role)
        self.node, self._role, self._grid = node, role, reading.grid(node)
        self._axes = np.flatnonzero(self._grid.size > 1)
        if len(self._axes) != 2:
            text = _("The {role} is not one 2D image; of a tomosynthesis stack, choose its synthetic 2D view.")
            raise InputError(text.format(role=role))
        self._first_stamp = self.stamp

    @property
    def is_unchanged(self) -> bool:
        """Whether the node still has the pixels and the place that it had when this was made."""
        if bridge.is_empty(self.node.GetImageData()) or bridge.matrix_if_linear(reading.to_world(self.node)) is None:
            return False
        now = reading.grid(self.node)
        is_in_place = now.shape == self._grid.shape and np.allclose(now.ijk_to_ras, self._grid.ijk_to_ras)
        return is_in_place and self.stamp == self._first_stamp

    @property
    def size(self) -> list[int]:
        """Columns and rows."""
        return self._grid.size[self._axes].tolist()

    @property
    def stamp(self) -> list[int]:
        """Changes with any pixel."""
        return [*self.size, changes.checksum(self.node)]

    @property
    def steps_ras(self) -> Array:
        """(2, 3): to the next column, and to the next row."""
        return self._grid.ijk_to_ras[:3, self._axes].T

    def to_ras(self, points_xy: ArrayLike) -> Array:
        return self._grid.ijk_to_ras[:3, 3] + np.asarray(points_xy, float) @ self.steps_ras

    def to_xy(self, points_ras: ArrayLike) -> Array:
        """Of the nearest points in the film's plane."""
        return (np.asarray(points_ras, float) - self._grid.ijk_to_ras[:3, 3]) @ np.linalg.pinv(self.steps_ras)

    def pixels(self) -> Array:
        """A copy, (rows, columns). Slicer's DICOM reader has already turned MONOCHROME1 round."""
        channels = bridge.voxels_of(self.node.GetImageData()).reshape(*self.size[::-1], -1)
        if channels.shape[2] > 2:  # the second or fourth is opacity
            chroma = np.ptp(channels[::8, ::8, :3].astype(float), axis=2)
            if channels.shape[2] > 4 or (chroma > _MOST_CHROMA).mean() > 0.05:
                raise InputError(_("The {role} is in colour; choose the grey mammogram.").format(role=self._role))
        return channels[..., 1 if channels.shape[2] > 2 else 0].copy()

    @property
    def spacing_mm(self) -> list[float] | None:
        """The node's own. Slicer makes up 1 mm where a file has none, and a picture's resolution is for printing."""
        spacing = np.array(self.node.GetSpacing())[self._axes]
        is_plausible = _FILM_MM[0] <= (spacing * self.size).max() <= _FILM_MM[1]
        is_made_up = np.allclose(spacing, 1) or Path(self._stored_as).suffix.lower() in _PICTURES
        return spacing.tolist() if is_plausible and not is_made_up else None

    @property
    def file(self) -> str | None:
        """What it was loaded from, whose DICOM tags Slicer does not keep. The DICOM module names it by its UID."""
        uids = (self.node.GetAttribute("DICOM.instanceUIDs") or "").split()
        database = getattr(slicer, "dicomDatabase", None)
        listed = database.fileForInstance(uids[0]) if len(uids) == 1 and database and database.isOpen else ""
        return listed or self._stored_as or None

    @property
    def _stored_as(self) -> str:
        storage = self.node.GetStorageNode()
        return (storage and storage.GetFileName() and storage.GetFullNameFromFileName()) or ""
