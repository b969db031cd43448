"""What an image's header says, without reading a voxel."""

from __future__ import annotations

import math
import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.io.dicom import reading as dicom
from guidedmorph.io.dicom.pixels import value_type
from guidedmorph.io.dicom.segments import segmentation_grid
from guidedmorph.io.files import FilePath, split_choice, suffix_among
from guidedmorph.io.images import READERS, TIFF_READERS, check_layout, header_text, is_colour, open_image, read_header
from guidedmorph.io.itk import grid_of
from guidedmorph.io.limits import checked_grid
from guidedmorph.io.series import count_frames, holds_frames

if TYPE_CHECKING:
    import SimpleITK as sitk


@dataclass(frozen=True, eq=False)
class Layout:
    grid: Grid
    dtype: np.dtype[Any]
    layers: int = 1  # a SEG's are known only once it is read, and count as one

    @property
    def nbytes(self) -> int:
        return math.prod(self.grid.shape) * self.dtype.itemsize * self.layers


def read_layout(source: FilePath, what: str, *, holds: str = "any", as_ultrasound: bool = False) -> Layout:
    """Refuses what reading one volume would, as far as headers tell. `holds` is "scan", "labels" or "any"."""
    if dicom.is_dicom(source):
        entry = dicom.choose(source, what, holds, as_ultrasound)
        if entry.series.is_segmentation and holds != "scan":
            return Layout(segmentation_grid(entry.stack.frames, what, None)[0], np.dtype(np.uint8))
        phase = dicom.one_phase(source, entry, what)
        return Layout(checked_grid(phase.grid, what, holds == "scan"), value_type(phase.frames))
    reader, suffix = open_image(source, what, as_ultrasound)
    has_choice, is_segmentation = bool(split_choice(source)[1]), reader.HasMetaDataKey("Segment0_ID")
    if has_choice:
        dicom.chosen_phase(source, count_frames(reader, what), what)
    if not (has_choice and holds_frames(reader, reader.GetNumberOfComponents())):
        check_layout(reader, what, as_ultrasound and is_colour(reader))
    if is_segmentation and holds == "scan":
        raise InputError(f"The {what} is a segmentation; give the scan itself.")
    check_length(reader, suffix, what)
    grid = checked_grid(grid_of(reader), what, holds == "scan")
    return Layout(grid, dtype_of(reader), reader.GetNumberOfComponents() if is_segmentation else 1)


def dtype_of(reader: sitk.ImageFileReader) -> np.dtype[Any]:
    import SimpleITK as sitk

    return sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype


def check_length(reader: sitk.ImageFileReader, suffix: str, what: str) -> None:
    """A file that holds its own voxels, uncompressed, shows by its length that it was cut short."""
    path, count = reader.GetFileName(), math.prod(reader.GetSize())
    text = header_text(path).lower() if suffix in (".nrrd", ".mha") else ""
    if suffix == ".nii":
        needed = count * int(reader.GetMetaData("bitpix")) // 8
    elif re.search(r"^(encoding: *raw|compresseddata *= *false)", text, re.M):
        is_detached = re.search(r"^data ?file:", text, re.M)
        needed = 0 if is_detached else count * reader.GetNumberOfComponents() * dtype_of(reader).itemsize
    else:
        return
    if os.path.getsize(path) < needed:
        raise InputError(f"The {what} is truncated or damaged; save or copy it again.")


def missing_geometry(source: FilePath, holds: str = "scan") -> list[str]:
    """Which of "spacing" and "orientation" a readable image does not state. ITK silently assumes both."""
    if dicom.is_dicom(source):
        return list(dicom.choose(source, "image", holds, as_ultrasound=True).stack.missing)
    path = split_choice(source)[0]
    suffix = suffix_among(path, READERS | TIFF_READERS) or ""
    if suffix in TIFF_READERS:
        stated = False, False
    elif suffix.startswith(".nii"):
        header = read_header(path, suffix)
        is_placed = any(int(header.GetMetaData(code)) > 0 for code in ("qform_code", "sform_code"))
        stated = is_placed or set(header.GetSpacing()) != {1}, is_placed
    else:
        keys = set(re.findall(r"^([a-z ]+?) *(?::(?!=)|=)", header_text(path).lower(), re.MULTILINE))
        stated = (
            bool(keys & {"space directions", "spacings", "elementspacing", "elementsize"}),
            {"space", "space directions"} <= keys or bool(keys & {"transformmatrix", "orientation", "rotation"}),
        )
    return [name for name, is_stated in zip(("spacing", "orientation"), stated, strict=True) if not is_stated]
