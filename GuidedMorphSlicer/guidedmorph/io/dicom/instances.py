"""One DICOM file's header: the few tags that place its frames, and where its pixels lie."""

from __future__ import annotations

import os
import re
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from guidedmorph.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

IMPLICIT, EXPLICIT = "1.2.840.10008.1.2", "1.2.840.10008.1.2.1"
DEFLATED, BIG_ENDIAN = "1.2.840.10008.1.2.1.99", "1.2.840.10008.1.2.2"
UNDEFINED_LENGTH = 0xFFFFFFFF
MAX_INFLATED_BYTES = 300_000_000

type Tags = dict[str, Any]
"""By keyword: text, one number, or a tuple of numbers. An empty tag is absent."""

_PER_FRAME, _PIXELS, _FLOAT_PIXELS = 0x52009230, 0x7FE00010, (0x7FE00008, 0x7FE00009)
_DICOMDIR = "1.2.840.10008.1.3.10"
_USUAL_HEADER_BYTES, _MOST_HEADER_BYTES = 2**14, 2**24
_BINARY = {"US": "H", "UL": "I", "FD": "d"}
_KEYWORDS = """
    SOPClassUID SOPInstanceUID Modality ImageType PatientID PatientName StudyInstanceUID StudyDate StudyTime
    SeriesInstanceUID SeriesNumber InstanceNumber AcquisitionNumber AcquisitionDate AcquisitionTime AcquisitionDateTime
    TriggerTime TemporalPositionIdentifier EchoTime DiffusionBValue ImagePositionPatient ImageOrientationPatient
    PixelSpacing SpacingBetweenSlices SliceThickness Rows Columns NumberOfFrames SamplesPerPixel PlanarConfiguration
    PhotometricInterpretation BitsAllocated BitsStored HighBit PixelRepresentation RescaleSlope RescaleIntercept
    ModalityLUTSequence ModalityLUTType SegmentationType MaximumFractionalValue
    SequenceOfUltrasoundRegions PhysicalUnitsXDirection PhysicalUnitsYDirection PhysicalDeltaX PhysicalDeltaY
    SharedFunctionalGroupsSequence PlanePositionSequence PlaneOrientationSequence PixelMeasuresSequence
    PixelValueTransformationSequence FrameContentSequence StackID TemporalPositionIndex FrameAcquisitionDateTime
    MREchoSequence EffectiveEchoTime MRDiffusionSequence MRImageFrameTypeSequence FrameType
    PlanePositionVolumeSequence ImagePositionVolume PlaneOrientationVolumeSequence ImageOrientationVolume
    SegmentIdentificationSequence ReferencedSegmentNumber FrameOfReferenceUID ComplexImageComponent SequenceName
"""


class DamagedError(Exception):
    """A DICOM file that cannot be parsed, or that contradicts itself."""


@dataclass(frozen=True, eq=False, repr=False)
class Instance:
    path: Path
    tags: Tags  # with those of the shared functional groups
    syntax: str = EXPLICIT
    start: int = 0  # where the data set follows the file's own header
    pixels_at: int | None = None  # None for a report, a DICOMDIR and the like
    pixel_bytes: int = 0  # or UNDEFINED_LENGTH, if compressed
    is_float: bool = False
    groups_at: int | None = None  # the per-frame functional groups, which are slow to parse and left until needed
    is_damaged: bool = False

    @property
    def frame_count(self) -> int:
        return int(self.tags.get("NumberOfFrames") or 1)

    @property
    def is_directory(self) -> bool:
        return self.tags.get("SOPClassUID") == _DICOMDIR

    @property
    def interpretation(self) -> str:
        return self.tags.get("PhotometricInterpretation", "MONOCHROME2")

    @property
    def stored_type(self) -> np.dtype[Any]:
        kind = "f" if self.is_float else "i" if self.tags.get("PixelRepresentation") else "u"
        return np.dtype(f"{kind}{max(1, self.tags['BitsAllocated'] // 8)}")

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """At the start of the data set. The offsets above count in this stream."""
        with parsing(), open(self.path, "rb") as file:
            file.seek(self.start)
            yield _inflated(file) if self.syntax == DEFLATED else file

    def dataset(self, until_groups: bool = False) -> Dataset:
        """Every tag before the pixels, or before the per-frame groups."""
        from pydicom import dcmread

        if until_groups:
            with self.opened() as stream:
                return _read_until(stream, self.syntax, _PER_FRAME, None)[0]
        with parsing():
            return dcmread(self.path, stop_before_pixels=True, force=True)


@contextmanager
def parsing() -> Iterator[None]:
    from pydicom.errors import BytesLengthException, InvalidDicomError

    try:
        with warnings.catch_warnings(action="ignore"):  # pydicom's warnings quote the tags' values
            yield
    except InputError:
        raise
    except (
        *(BytesLengthException, InvalidDicomError, struct.error, zlib.error, OSError, EOFError, RuntimeError),
        *(ValueError, TypeError, AttributeError, LookupError, ArithmeticError, MemoryError),
    ):
        raise DamagedError from None


def has_dicom_start(start: bytes) -> bool:
    """Old files have no preamble, and begin with an early tag of group 2 or 8."""
    return start[128:132] == b"DICM" or bool(re.match(rb"[\x02\x08]\0[\0-\x18]\0", start))


def read_instance(path: Path) -> Instance | None:
    """None for a file that is not DICOM."""
    try:
        with open(path, "rb", buffering=_USUAL_HEADER_BYTES) as file:
            head = file.read(_USUAL_HEADER_BYTES)
            if has_dicom_start(head):
                with parsing():
                    return _parsed(path, file, head)
    except OSError:
        return Instance(path, {}, is_damaged=True)
    except DamagedError:
        if head[128:132] == b"DICM":
            return Instance(path, {}, is_damaged=True)
    is_named_so = path.suffix.lower() in (".dcm", ".ima") and not path.name.startswith(".")
    is_preamble = head.lstrip(b"\0") in b"DICM"  # what a copy leaves if it stops at once
    return Instance(path, {}, is_damaged=True) if is_named_so and is_preamble else None


def with_groups(instance: Instance) -> tuple[Instance, list[Tags]]:
    """The instance with its pixels found, and the tags of each frame, of which there may be none."""
    if instance.groups_at is None:
        return instance, []
    with instance.opened() as stream:
        stream.seek(instance.groups_at)
        dataset, found = _read_until(stream, instance.syntax, _FLOAT_PIXELS[0], [_PER_FRAME])
        groups = [_flat(item) for item in dataset[_PER_FRAME].value]
        instance = replace(instance, groups_at=None, **_pixel_place(stream, found))
    if instance.pixels_at is None or len(groups) != instance.frame_count:
        raise DamagedError
    return instance, groups


def _parsed(path: Path, file: BinaryIO, head: bytes) -> Instance:
    from pydicom.filereader import read_dataset

    stream: BinaryIO = BytesIO(head)
    stream.seek(132 if head[128:132] == b"DICM" else 0)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    start = stream.tell()
    unstated = EXPLICIT if head[start + 4 : start + 6].isupper() else IMPLICIT
    syntax = _text(meta.get_item(0x00020010).value) if 0x00020010 in meta else unstated
    sop_class = _text(meta.get_item(0x00020002).value) if 0x00020002 in meta and 0x00020010 in meta else ""
    if sop_class == _DICOMDIR:
        return Instance(path, {"SOPClassUID": sop_class})  # a DICOMDIR only repeats what the files say
    found = None
    if syntax != DEFLATED:  # in memory, pydicom's many small seeks cost half as much
        with suppress(DamagedError), parsing():
            dataset, found = _read_until(stream, syntax, _PER_FRAME, list(_wanted()))
    if found is None:
        file.seek(start)
        stream = _inflated(file, _MOST_HEADER_BYTES) if syntax == DEFLATED else file
        dataset, found = _read_until(stream, syntax, _PER_FRAME, list(_wanted()))
    if found and found[0] == _PER_FRAME:
        return Instance(path, _flat(dataset), syntax, start, groups_at=stream.tell())
    if found and found[0] < _FLOAT_PIXELS[0]:  # overlays, and private tags
        file.seek(stream.tell())
        stream = stream if syntax == DEFLATED else file
        found = _read_until(stream, syntax, _FLOAT_PIXELS[0], [_PER_FRAME])[1]
    tags, place = _flat(dataset), _pixel_place(stream, found)
    if not (sop_class or "SOPClassUID" in tags or "Rows" in tags):
        raise DamagedError
    is_image = (sop_class or tags.get("SOPClassUID")) in _image_classes()
    is_cut = not place and (is_image or not (sop_class or "SeriesInstanceUID" in tags))
    return Instance(path, tags, syntax, start, is_damaged=is_cut, **place)


type Found = tuple[int, str | None, int]  # a tag, its value representation if explicit, and its length


def _read_until(stream: BinaryIO, syntax: str, last: int, wanted: list[Any] | None) -> tuple[Dataset, Found | None]:
    """The stream is left at the first tag from `last` on."""
    from pydicom.filereader import read_dataset

    found: list[Found] = []
    is_reached = last.__le__  # a pydicom tag's own comparisons are slow

    def stops(tag: int, form: str | None, length: int) -> bool:
        if is_reached(tag):
            found.append((int(tag), form, length))
            return True
        if not tag:  # a copy that stopped leaves zeros, which would be parsed to their end
            raise DamagedError
        return False

    dataset = read_dataset(stream, syntax == IMPLICIT, syntax != BIG_ENDIAN, stop_when=stops, specific_tags=wanted)
    return dataset, found[-1] if found else None


def _pixel_place(stream: BinaryIO, found: Found | None) -> dict[str, Any]:
    if found is None or found[0] not in (_PIXELS, *_FLOAT_PIXELS):
        if found and found[0] < _PIXELS:  # a table of offsets
            stream.seek((12 if found[1] else 8) + found[2], os.SEEK_CUR)
            return _pixel_place(stream, _read_until(stream, EXPLICIT, _FLOAT_PIXELS[0], [_PER_FRAME])[1])
        return {}
    tag, form, length = found
    return {"pixels_at": stream.tell() + (12 if form else 8), "pixel_bytes": length, "is_float": tag != _PIXELS}


def _inflated(file: BinaryIO, most_bytes: int = MAX_INFLATED_BYTES) -> BinaryIO:
    return BytesIO(zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(most_bytes), most_bytes))


def _flat(dataset: Dataset) -> Tags:
    """The wanted tags, with those in the first item of each wanted sequence."""
    tags, wanted = {}, _wanted()
    for element in list(dataset.values()):
        if not (known := wanted.get(int(element.tag))) or not element.value:
            continue
        keyword, form = known
        if form == "SQ":
            for item in reversed(dataset[element.tag].value):
                tags.update(_flat(item))
        elif (value := _decoded(element.value, form, element.is_little_endian)) not in ("", ()):  # type: ignore[union-attr]
            tags[keyword] = value
    return tags


@lru_cache(maxsize=512)
def _decoded(raw: bytes, form: str, is_little_endian: bool) -> Any:
    """pydicom's own conversion validates each value, which takes longer than reading the pixels."""
    if form in _BINARY:
        numbers = tuple(n for (n,) in struct.iter_unpack("><"[is_little_endian] + _BINARY[form], raw))
    elif form in ("DS", "IS"):
        numbers = tuple(float(word) for word in _text(raw).replace(",", ".").split("\\") if word.strip())
    else:
        return _text(raw)
    return numbers[0] if len(numbers) == 1 else numbers


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode("latin-1").strip(" \0")


@cache
def _wanted() -> dict[int, tuple[str, str]]:
    from pydicom.datadict import dictionary_VR, keyword_dict

    return {keyword_dict[name]: (name, dictionary_VR(name)) for name in _KEYWORDS.split()}


@cache
def _image_classes() -> frozenset[str]:
    from pydicom.uid import UID_dictionary  # type: ignore[attr-defined]

    kinds = ("Image Storage", "Volume Storage", "Segmentation Storage")
    return frozenset(
        uid for uid, (name, *_) in UID_dictionary.items() if name.endswith(kinds) and "Surface" not in name
    )
