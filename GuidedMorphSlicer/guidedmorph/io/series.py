"""4D files: NIfTI, NRRD, and Slicer's volume sequences and MultiVolumes, and DICOM phases, with their times."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from guidedmorph.geometry.volume import Volume
from guidedmorph.io.dicom import reading as dicom
from guidedmorph.io.files import FilePath, split_choice, suffix_among
from guidedmorph.io.images import READERS, open_image, pixel_axis, read_header, read_voxels, refusing_damage
from guidedmorph.io.itk import grid_of, layers_of
from guidedmorph.io.limits import check_series_size, check_size
from guidedmorph.io.nrrd import nrrd_header

if TYPE_CHECKING:
    import SimpleITK as sitk

SUFFIX = ".seq.nrrd"

_SECONDS_IN = {"ms": 0.001, "msec": 0.001, "s": 1.0, "sec": 1.0, "min": 60.0}
_NOT_FRAME_TIMES = ("EchoTime", "RepetitionTime", "InversionTime")
_INDEX_KEYS = ("axis 0 index values", "axis 3 index values")
_LABELS_KEY = "MultiVolume.FrameLabels"

type Frames = tuple[tuple[Volume, ...], tuple[float, ...] | None]
"""Each phase, and its time in seconds where the source gives times."""


def is_series(source: object, *, by_default: bool = False) -> bool:
    """Whether a path or SimpleITK image is 4D. Anything else, a damaged file too, is left to the 3D reader.

    DICOM counts only with `::phase=all`, unless all its phases are meant `by_default`.
    """
    if isinstance(source, str | os.PathLike):
        path, choice = split_choice(source)
        if dicom.is_dicom(source):
            return choice.get("phase", dicom.ALL if by_default else "") == dicom.ALL
        reader = _opened(path) if choice.get("phase", dicom.ALL) == dicom.ALL else None
        return reader is not None and holds_frames(reader, reader.GetNumberOfComponents())
    return hasattr(source, "GetNumberOfComponentsPerPixel") and holds_frames(
        source, source.GetNumberOfComponentsPerPixel()
    )


def read_frames(source: FilePath | sitk.Image, what: str) -> Frames:
    """From a source for which `is_series` holds."""
    import SimpleITK as sitk

    if isinstance(source, str | os.PathLike) and dicom.is_dicom(source):
        return dicom.read_phases(source, what)
    image = _read(source, what) if isinstance(source, str | os.PathLike) else source
    if image.GetDimension() == 3:
        return layers_of(image), times_of(image, image.GetNumberOfComponentsPerPixel())
    grid = grid_of(image)
    phases = tuple(Volume(values.copy(), grid) for values in sitk.GetArrayViewFromImage(image))
    return phases, times_of(image, len(phases))


def read_chosen_frame(source: FilePath, what: str) -> Volume | None:
    """The phase that a choice picks from a 4D file that is not DICOM. None if the file is 3D."""
    reader, _ = open_image(source, what, may_be_tiff=True)
    phase = dicom.chosen_phase(source, count_frames(reader, what), what)
    return read_frames(source, what)[0][phase] if holds_frames(reader, reader.GetNumberOfComponents()) else None


def count_frames(reader: sitk.ImageFileReader, what: str) -> int:
    """One, for a file that is not 4D. A series that is over the limits is refused."""
    size, components = reader.GetSize(), reader.GetNumberOfComponents()
    if not holds_frames(reader, components):
        return 1
    check_size(size[:3], what)
    check_series_size(count := math.prod(size[3:]) * components, math.prod(size) * components, what)
    return count


def times_of(header: sitk.Image | sitk.ImageFileReader, count: int) -> tuple[float, ...] | None:
    if (listed_s := _listed_times_s(header, count)) or header.GetDimension() == 3:
        return listed_s
    # ITK turns NIfTI's time unit into seconds. A step of 1 is what writers store when they know no time.
    first_s, step_s = header.GetOrigin()[3], header.GetSpacing()[3]
    return None if step_s == 1 else tuple(round(first_s + n * step_s, 4) for n in range(count))


def write_sequence(path: Path, frames: Sequence[Volume], times_s: Sequence[float] | None) -> None:
    """As Slicer saves a volume sequence: frame after frame, so that no 4D copy is made. They share one grid."""
    dtype = np.result_type(*(frame.values.dtype for frame in frames))
    first, *fields = nrrd_header(np.empty((0, 0, 0), dtype), frames[0].grid, "", {}, False).splitlines()[:-1]
    header = dict(field.split(": ") for field in fields) | {"dimension": "4"}
    for name, fourth in (("sizes", len(frames)), ("space directions", "none"), ("kinds", "list")):
        header[name] += f" {fourth}"
    header["labels"] = f'"" "" "" "{"time" if times_s else "frame"}"'
    if times_s:
        header["units"] = '"" "" "" "s"'
    lines = [
        first,
        *(f"{name}: {text}" for name, text in header.items()),
        "DataNodeClassName:=vtkMRMLScalarVolumeNode",
        "axis 3 index type:=numeric",
        f"axis 3 index values:={' '.join(map(str, times_s or range(len(frames))))}",
    ]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode())
        for frame in frames:
            file.write(np.ascontiguousarray(frame.values, dtype).data)


def _opened(path: FilePath) -> sitk.ImageFileReader | None:
    suffix = suffix_among(path, READERS)
    if not suffix or not os.path.isfile(path):
        return None
    try:
        return read_header(path, suffix)
    except RuntimeError:
        return None


def _read(path: FilePath, what: str) -> sitk.Image:
    reader, suffix = open_image(path, what)
    count_frames(reader, what)
    with refusing_damage(what):
        return read_voxels(reader, suffix)


def holds_frames(header: sitk.Image | sitk.ImageFileReader, components: int) -> bool:
    if header.GetDimension() != 3:
        return header.GetDimension() == 4 and components == 1
    keys = _keys(header)
    kind = keys.get("NRRD_kinds[pixel]", "").lower()
    if "Segment0_ID" in keys or components == 1 or "color" in kind:
        return False
    # Three values with nothing to say what they are could as well be a colour or a displacement.
    described = keys.keys() & {*_INDEX_KEYS, _LABELS_KEY} or kind == "list"
    return bool(described) or components != 3


def _keys(header: sitk.Image | sitk.ImageFileReader) -> dict[str, str]:
    wanted = ("axis ", "MultiVolume.Frame", "Segment0_ID")
    return {key: header.GetMetaData(key) for key in header.GetMetaDataKeys() if key.startswith(wanted)} | pixel_axis(
        header
    )


def _listed_times_s(image: sitk.Image | sitk.ImageFileReader, count: int) -> tuple[float, ...] | None:
    """A sequence's index, or else a MultiVolume's labels, if they are times."""
    keys = _keys(image)
    index = next((keys[key] for key in _INDEX_KEYS if key in keys), "")
    tag = "MultiVolume.FrameIdentifyingDICOMTag"
    for text, unit, name in (
        (index, keys.get("NRRD_units[pixel]"), keys.get("NRRD_labels[pixel]")),
        (keys.get(_LABELS_KEY, ""), keys.get(f"{tag}Units"), keys.get(f"{tag}Name")),
    ):
        try:
            values = [float(word) for word in text.replace(",", " ").split()]
        except ValueError:
            continue
        seconds = _SECONDS_IN.get((unit or "").strip().lower())
        only_counts = values == list(range(count)) and seconds != 60  # Slicer's default unit is s, times or not
        distinct = len(values) == len(set(values)) == count and np.isfinite(values).all()
        if seconds and distinct and not only_counts and name not in _NOT_FRAME_TIMES:
            return tuple(round(value * seconds, 6) for value in values)
    return None
