"""Reading and writing NRRD, NIfTI and MetaImage volumes."""

from __future__ import annotations

import gzip
import math
import os
import re
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Volume
from guidedmorph.io.files import FilePath, readable, split_choice, suffix_among
from guidedmorph.io.itk import itk_writing, quiet, to_itk
from guidedmorph.io.limits import check_size
from guidedmorph.io.nrrd import write_nrrd

if TYPE_CHECKING:
    import SimpleITK as sitk

WRITTEN_SUFFIXES = (".nrrd", ".nii", ".nii.gz", ".mha")
READ_ERRORS = (RuntimeError, EOFError, OSError, zlib.error)
READERS = {
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
    ".nii": "NiftiImageIO",
    ".nii.gz": "NiftiImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
}
TIFF_READERS = {".tif": "TIFFImageIO", ".tiff": "TIFFImageIO"}

_HEADER_BYTES = 2**16


def read_image(path: FilePath, what: str, *, may_be_tiff: bool = False, may_be_colour: bool = False) -> sitk.Image:
    """Read a 3D image, judging its header before any voxel is read."""
    reader, suffix = open_image(path, what, may_be_tiff)
    check_layout(reader, what, may_be_colour and is_colour(reader))
    with refusing_damage(what):
        return read_voxels(reader, suffix)


def open_image(source: FilePath, what: str, may_be_tiff: bool = False) -> tuple[sitk.ImageFileReader, str]:
    """The header of a file that is not DICOM, and its suffix. A choice of phase is left to the caller."""
    path, choice = split_choice(source)
    suffix = suffix_among(readable(path, what), READERS | TIFF_READERS if may_be_tiff else READERS)
    if not suffix:
        raise InputError(
            f"The {what} is not a NRRD, NIfTI or MetaImage file, nor DICOM; "
            f"give one of {', '.join(READERS)}, or a DICOM folder."
        )
    if choice.keys() - {"phase"}:
        raise InputError(f"The {what} is not DICOM, so it has no study, series or part to choose; leave that out.")
    with refusing_damage(what):
        return read_header(path, suffix), suffix


@contextmanager
def refusing_damage(what: str) -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        if "orthonormal" in str(error):
            raise InputError(
                f"The {what} has sheared axes, which ITK cannot read from NIfTI; save it as NRRD."
            ) from None
        raise InputError(f"The {what} is truncated or damaged; save or copy it again.") from None


def read_header(path: FilePath, suffix: str) -> sitk.ImageFileReader:
    """`suffix` is one of `READERS`."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO((READERS | TIFF_READERS)[suffix])
    reader.SetFileName(os.fspath(path))
    with quiet():
        reader.ReadImageInformation()
    return reader


def read_voxels(reader: sitk.ImageFileReader, suffix: str) -> sitk.Image:
    with quiet():
        image = _read_nifti(reader, suffix) if suffix.startswith(".nii") else reader.Execute()
    for key, text in pixel_axis(reader).items():
        image.SetMetaData(key, text)
    return image


def header_text(path: FilePath) -> str:
    """Of a NRRD or MetaImage file."""
    with open(path, "rb") as file:
        return re.split(rb"\r?\n\r?\n|\nElementDataFile", file.read(_HEADER_BYTES), maxsplit=1)[0].decode("latin-1")


def pixel_axis(header: sitk.Image | sitk.ImageFileReader) -> dict[str, str]:
    """The kind, label and unit of the NRRD axis that runs within a voxel, under SimpleITK 2.6's keys.

    Slicer's SimpleITK 2.5 drops them, so they come from the file where there is one.
    """
    keys = {name: f"NRRD_{name}[pixel]" for name in ("kinds", "labels", "units")}
    if not (hasattr(header, "GetImageIO") and header.GetImageIO() == "NrrdImageIO" and _components(header) > 1):
        return {key: header.GetMetaData(key) for key in keys.values() if header.HasMetaDataKey(key)}
    lines = re.findall(r"^(kinds|labels|units): (.*)", header_text(header.GetFileName()), re.MULTILINE | re.IGNORECASE)
    fields = {name.lower(): re.findall(r'"(?:\\"|[^"])*"|\S+', text) for name, text in lines}
    kinds = [kind.lower() for kind in fields.get("kinds", ())]
    axes = [n for n, kind in enumerate(kinds) if kind not in ("domain", "space", "time", "none", "???")]
    return {keys[name]: words[n].strip('"') for n in axes[:1] for name, words in fields.items() if n < len(words)}


def check_layout(header: sitk.Image | sitk.ImageFileReader, what: str, may_be_colour: bool = False) -> None:
    """Refuse an image that is not one 3D volume, or the layers of one segmentation, within the size limit."""
    components = _components(header)
    if header.GetDimension() != 3:
        raise InputError(f"The {what} is {header.GetDimension()}D; give one 3D volume.")
    if components > 1 and not (may_be_colour or header.HasMetaDataKey("Segment0_ID")):
        raise InputError(
            f"The {what} has {components} values in each voxel, as a colour image or a 4D series does; "
            "give one greyscale 3D volume."
        )
    check_size(header.GetSize(), what, components)


def is_colour(header: sitk.Image | sitk.ImageFileReader) -> bool:
    """RGB or RGBA, and not the layers of a segmentation or the frames of one of Slicer's sequences."""
    kind = pixel_axis(header).get("NRRD_kinds[pixel]", "")
    is_list = kind.lower() == "list" or any(
        key.startswith(("Segment0", "MultiVolume", "axis ")) for key in header.GetMetaDataKeys()
    )
    return header.GetDimension() == 3 and _components(header) in (3, 4) and not is_list


def _components(header: sitk.Image | sitk.ImageFileReader) -> int:
    is_image = hasattr(header, "GetNumberOfComponentsPerPixel")
    return int(header.GetNumberOfComponentsPerPixel() if is_image else header.GetNumberOfComponents())


def write_volume(path: Path, volume: Volume) -> None:
    """The suffix, one of `WRITTEN_SUFFIXES`, picks the format. Only .nii.gz is compressed."""
    if path.suffix == ".nrrd":
        write_nrrd(path, [volume.values], volume.grid)
        return
    axes = volume.grid.axes_ras
    if suffix_among(path, (".nii", ".nii.gz")) and abs(axes.T @ axes - np.eye(3)).max() > 1e-3:  # ITK would square them
        raise InputError("The output has sheared axes, as a tilted gantry gives, which NIfTI loses; write a .nrrd.")

    import SimpleITK as sitk

    with itk_writing():
        sitk.WriteImage(to_itk(volume), os.fspath(path))


def _read_nifti(reader: sitk.ImageFileReader, suffix: str) -> sitk.Image:
    """ITK reads a truncated or damaged NIfTI file without complaint, so measure it meanwhile."""
    voxel_bytes = int(reader.GetMetaData("bitpix")) // 8
    expected = int(float(reader.GetMetaData("vox_offset"))) + math.prod(reader.GetSize()) * voxel_bytes
    with ThreadPoolExecutor(1) as pool:
        length = pool.submit(_unpacked_length if suffix == ".nii.gz" else os.path.getsize, reader.GetFileName())
        image = reader.Execute()
    if length.result() < expected:
        raise EOFError
    return image


def _unpacked_length(path: str) -> int:
    with gzip.open(path) as file:
        return sum(map(len, iter(lambda: file.read(2**22), b"")))
