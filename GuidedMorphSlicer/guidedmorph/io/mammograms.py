"""Reading one 2D view: DICOM, PNG, TIFF, a one-slice volume file, a SimpleITK image or an array."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.io import images
from guidedmorph.io.dicom.frames import frames_of
from guidedmorph.io.dicom.instances import DamagedError, has_dicom_start, parsing, read_instance
from guidedmorph.io.dicom.pixels import check_pixels, read_values, why_undecodable
from guidedmorph.io.files import FilePath, readable, suffix_among
from guidedmorph.io.itk import quiet
from guidedmorph.io.mammogram_tags import check_mammogram, described, displayed, stack_error

if TYPE_CHECKING:
    import SimpleITK as sitk
    from pydicom import Dataset

MAX_PIXELS = 100_000_000
MIN_AXIS_PIXELS = 64
_PICTURES = {
    b"\x89PNG": "PNGImageIO",
    b"\xff\xd8\xff": "JPEGImageIO",
    **dict.fromkeys((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "TIFFImageIO"),
}

type Described = tuple[Array, dict[str, Any]]  # the pixels, and the other fields of a `View`


def read_mammogram(source: FilePath | sitk.Image | Array, what: str) -> Described:
    if isinstance(source, np.ndarray):
        return checked_pixels(source, what), {}
    if hasattr(source, "GetMetaDataKeys"):
        return _from_itk(source, what)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"The {what} cannot be a {type(source).__name__}; give a path, an array or a SimpleITK image.")
    with _reading(what):
        return _from_file(source, what)


def read_tags(path: FilePath, what: str) -> dict[str, Any]:
    """What a DICOM file says of its view, for pixels that another program has loaded."""
    with _reading(what):
        return described(_dataset(readable(path, what), what))


def checked_pixels(values: Array, what: str) -> Array:
    """One grey plane."""
    if values.ndim > 2 and values.shape[-1] in (2, 3, 4):
        values = values[..., 0 if values.shape[-1] == 2 else 1]  # grey, with or without transparency
    values = np.squeeze(values)
    _check_size(values.shape[::-1], what)
    if values.dtype.kind not in "uif" or (values.dtype.kind == "f" and not np.isfinite(values).all()):
        raise InputError(f"The {what} has pixels that are not finite numbers; export it again.")
    return values


def _check_size(size: Sequence[int], what: str) -> None:
    size = [length for length in size if length != 1]
    if len(size) > 2:
        raise stack_error(what)
    if len(size) < 2 or min(size) < MIN_AXIS_PIXELS:
        raise InputError(f"The {what} is under {MIN_AXIS_PIXELS} pixels across; give the whole view, at full size.")
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(
            f"The {what} is {size[0]} x {size[1]} pixels, over the limit of {MAX_PIXELS // 10**6} million; shrink it."
        )


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        with parsing(), quiet():
            yield
    except DamagedError:
        raise InputError(f"The {what} is truncated, damaged or cannot be decoded; export it again.") from None


def _from_file(path: FilePath, what: str) -> Described:
    with open(readable(path, what), "rb") as file:
        start = file.read(132)
    if has_dicom_start(start):
        return _from_dicom(path, what)
    picture = next((name for magic, name in _PICTURES.items() if start.startswith(magic)), None)
    if not picture:
        if not (suffix := suffix_among(path, images.READERS)):
            raise InputError(f"The {what} is not a DICOM, PNG or TIFF file; give the mammogram in one of those.")
        header = images.read_header(path, suffix)
        _check_size(header.GetSize(), what)
        return _from_itk(images.read_voxels(header, suffix), what)

    with suppress(UnidentifiedImageError, Image.DecompressionBombError), Image.open(path) as opened:
        if opened.mode == "LA":  # grey with transparency, which ITK refuses or misreads
            _check_size((*opened.size, getattr(opened, "n_frames", 1)), what)
            return checked_pixels(np.asarray(opened), what), {}

    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO(picture)
    reader.SetFileName(os.fspath(path))
    reader.ReadImageInformation()
    _check_size(reader.GetSize(), what)
    return checked_pixels(sitk.GetArrayFromImage(reader.Execute()), what), {}  # its dots per inch are no spacing


def _from_dicom(path: FilePath, what: str) -> Described:
    tags = _dataset(path, what)
    _check_size((tags.Columns, tags.Rows), what)
    instance = read_instance(Path(path))
    if not instance or instance.is_damaged:
        raise DamagedError
    (frame,) = frames_of(instance)
    check_pixels(frame.instance)
    if problem := why_undecodable(frame.instance):
        raise InputError(f"The {what} {problem}.")
    return displayed(checked_pixels(read_values([frame])[0], what), tags), described(tags)


def _dataset(path: FilePath, what: str) -> Dataset:
    from pydicom import dcmread

    tags = dcmread(os.fspath(path), stop_before_pixels=True, force=True)
    check_mammogram(tags, what)
    return tags


def _from_itk(image: sitk.Image, what: str) -> Described:
    import SimpleITK as sitk

    _check_size(image.GetSize(), what)
    values = checked_pixels(sitk.GetArrayFromImage(image), what)
    if image.HasMetaDataKey("0028|0010"):
        with _reading(what):
            tags = _kept_tags(image)
            check_mammogram(tags, what)
            return displayed(values, tags), described(tags)
    spacing = tuple(step for step, length in zip(image.GetSpacing(), image.GetSize(), strict=True) if length > 1)
    # ITK takes a TIFF's dots per inch as its spacing. Only a picture leaves these keys and no others.
    is_picture = set(image.GetMetaDataKeys()) == {"ITK_original_direction", "ITK_original_spacing"}
    if is_picture or spacing == (1, 1):  # ITK's default, when a file gives none
        return values, {}
    return values, {"spacing_mm": spacing, "spacing_plane": "unstated"}


def _kept_tags(image: sitk.Image) -> Dataset:
    """ITK keeps a DICOM file's plain tags as text."""
    from pydicom import Dataset
    from pydicom.datadict import dictionary_has_tag, dictionary_VR

    tags = Dataset()
    for key in image.GetMetaDataKeys():
        tag = int(key.replace("|", ""), 16) if key[4:5] == "|" else 0
        if tag and dictionary_has_tag(tag) and (text := image.GetMetaData(key).strip(" \0")):
            if (form := dictionary_VR(tag)) in ("CS", "DS", "IS", "LO", "UI"):
                tags.add_new(tag, form, text)
            elif form in ("US", "US or SS") and text.lstrip("-").isdigit():
                tags.add_new(tag, "SL", int(text))
    return tags
