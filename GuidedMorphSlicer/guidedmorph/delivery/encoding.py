"""DICOM files from encoded elements, so that what a series' slices share is encoded once."""

import re
import struct
from collections.abc import Iterable
from pathlib import Path

from pydicom.charset import python_encoding
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element, write_file_meta_info
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from guidedmorph import __version__

type Elements = dict[int, bytes]  # by tag, in explicit little endian

UTF_8 = "ISO_IR 192"
TEXT_KINDS = frozenset(("SH", "LO", "ST", "LT", "UT", "UC", "PN"))

_IMPLEMENTATION = UID("2.25.210741963158426113859412737204695831077")
_PIXEL_DATA = 0x7FE00010
_WITHOUT_ESCAPES = re.compile(r"ISO_IR (1[0-9][0-9])|GB18030|GBK")


def choose_character_set(dataset: Dataset) -> None:
    """Keep the scan's own if it holds all of the text, since archives compare a study's names byte by byte."""
    text = "".join(
        str(value)
        for element in dataset.iterall()
        if element.VR in TEXT_KINDS and element.VM
        for value in (element.value if element.VM > 1 else [element.value])
    )
    own = str(dataset.get("SpecificCharacterSet", ""))
    codec = python_encoding.get(own, "ascii") if _WITHOUT_ESCAPES.fullmatch(own) else "ascii"
    if text.encode(codec, "ignore").decode(codec) != text:
        dataset.SpecificCharacterSet = UTF_8
    elif codec == "ascii":
        dataset.pop("SpecificCharacterSet", None)


def as_text(text: str, most: int = 64, ending: str = "") -> str:
    """One DICOM value: no control character, no backslash, which parts values, and at most so many bytes.

    The standard counts characters, but validators and archives count bytes.
    """
    text = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", text).replace("\\", "/").strip()
    room, data = most - len(ending), text.encode()
    return (text if len(data) <= room else data[: room - 3].decode(errors="ignore") + "...") + ending


def decimals(values: Iterable[float]) -> list[str]:
    """Within the 16 characters of a decimal string."""
    return [f"{value + 0.0:.10g}" for value in values]


def encoded(dataset: Dataset, *, implicit: bool = False) -> Elements:
    character_set = dataset.get("SpecificCharacterSet")
    elements = {}
    for element in dataset:
        buffer = _buffer(implicit)
        write_data_element(buffer, element, character_set)
        elements[int(element.tag)] = buffer.getvalue()
    return elements


def encoded_item(elements: Elements) -> bytes:
    body = b"".join(elements[tag] for tag in sorted(elements))
    return struct.pack("<HHI", 0xFFFE, 0xE000, len(body)) + body


def encoded_sequence(tag: int, items: Iterable[bytes]) -> Elements:
    return _long_element(tag, b"SQ", b"".join(items))


def encoded_pixels(words: bytes) -> Elements:
    return _long_element(_PIXEL_DATA, b"OW", words)


def write_file(path: Path, sop_class: str, sop_instance: str, elements: Elements, *, implicit: bool = False) -> None:
    meta, buffer = FileMetaDataset(), _buffer(False)
    meta.MediaStorageSOPClassUID, meta.MediaStorageSOPInstanceUID = UID(sop_class), UID(sop_instance)
    meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
    meta.ImplementationClassUID = _IMPLEMENTATION
    meta.ImplementationVersionName = f"GMORPH {__version__}"[:16]
    write_file_meta_info(buffer, meta)
    path.write_bytes(b"".join([bytes(128), b"DICM", buffer.getvalue(), *(elements[tag] for tag in sorted(elements))]))


def _long_element(tag: int, kind: bytes, value: bytes) -> Elements:
    return {tag: struct.pack("<HH2s2xI", *divmod(tag, 0x10000), kind, len(value)) + value}


def _buffer(implicit: bool) -> DicomBytesIO:
    buffer = DicomBytesIO()
    buffer.is_little_endian, buffer.is_implicit_VR = True, implicit
    return buffer
