"""Compressed frames, decoded by SimpleITK."""

import os
import struct
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from guidedmorph.geometry.space import Array
from guidedmorph.io.dicom.instances import DamagedError, Instance, parsing
from guidedmorph.io.files import writing
from guidedmorph.io.itk import quiet

DECODED = {
    **{f"1.2.840.10008.1.2.4.{number}": "JPEG" for number in (50, 51, 57, 70)},
    **{f"1.2.840.10008.1.2.4.{number}": "JPEG-LS" for number in (80, 81)},
    **{f"1.2.840.10008.1.2.4.{number}": "JPEG 2000" for number in (90, 91)},
    "1.2.840.10008.1.2.5": "RLE",
}

LAYOUT = (
    *("Rows", "Columns", "SamplesPerPixel", "PlanarConfiguration", "PhotometricInterpretation"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
)
_BATCH_PIXELS = 2**20
_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)


def decoded(streams: list[bytes], instance: Instance) -> Iterator[Array]:
    """SimpleITK reads only files, and would rescale every frame of one by the first frame's slope.

    So it is given scratch files of many frames each, which hold the compressed streams and their layout alone.
    """
    workers = min(8, os.cpu_count() or 1)
    most = max(1, _BATCH_PIXELS // (instance.tags["Rows"] * instance.tags["Columns"]))
    count = min(most, -(-len(streams) // workers))
    batches = [streams[first : first + count] for first in range(0, len(streams), count)]
    with (
        writing("scratch file for decoding"),
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(workers) as pool,
    ):
        for first in range(0, len(batches), workers):
            round_ = batches[first : first + workers]
            paths = [_scratch_file(Path(folder, str(n)), batch, instance) for n, batch in enumerate(round_)]
            with quiet(), parsing():
                arrays = list(pool.map(lambda path, batch: _decode(path, len(batch), instance), paths, round_))
            for array in arrays:
                yield from array


def _scratch_file(path: Path, streams: list[bytes], instance: Instance) -> Path:
    from pydicom import Dataset, encaps
    from pydicom.filebase import DicomBytesIO
    from pydicom.filewriter import write_dataset

    with parsing():
        for stream in streams:
            _check_stream(stream, instance)
        meta, dataset = Dataset(), Dataset()
        meta.MediaStorageSOPClassUID = dataset.SOPClassUID = _SECONDARY_CAPTURE
        meta.TransferSyntaxUID = instance.syntax
        for keyword in instance.tags.keys() & LAYOUT:
            setattr(dataset, keyword, instance.tags[keyword])
        if instance.tags.get("SamplesPerPixel", 1) == 1:
            dataset.PhotometricInterpretation = "MONOCHROME2"
        elif _keeps_ybr(instance):
            dataset.PhotometricInterpretation = "RGB"
        if dataset.BitsAllocated == 1:
            dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 8, 8, 7
        dataset.NumberOfFrames = len(streams)
        dataset.add_new("PixelData", "OB", encaps.encapsulate(streams, has_bot=False))
        dataset["PixelData"].is_undefined_length = True
        buffer = DicomBytesIO()
        buffer.is_little_endian, buffer.is_implicit_VR = True, False
        write_dataset(buffer, meta)
        write_dataset(buffer, dataset)
    path.write_bytes(bytes(128) + b"DICM" + buffer.getvalue())
    return path


def _decode(path: Path, count: int, instance: Instance) -> Array:
    import SimpleITK as sitk

    tags = instance.tags
    values = sitk.GetArrayFromImage(sitk.ReadImage(os.fspath(path), imageIO="GDCMImageIO"))
    if values.shape[:3] != (count, tags["Rows"], tags["Columns"]):
        raise DamagedError
    return (values[..., 0] if _keeps_ybr(instance) else values).astype(instance.stored_type, copy=False)


def _keeps_ybr(instance: Instance) -> bool:
    """These codecs know nothing of colour, so the brightness can be had without a round trip through RGB."""
    return instance.interpretation == "YBR_FULL" and DECODED.get(instance.syntax) in ("RLE", "JPEG-LS")


def _check_stream(stream: bytes, instance: Instance) -> None:
    """The decoders trust a stream's own header, and a wrong size or depth in it can crash them."""
    tags, codec = instance.tags, DECODED[instance.syntax]
    if codec == "RLE":
        return
    if codec == "JPEG 2000":
        start = stream.index(b"\xff\x4f\xff\x51") + 8
        right, bottom, left, top, samples = struct.unpack_from(">4I16xH", stream, start)
        columns, rows = right - left, bottom - top
        bits = max(depth % 128 + 1 for depth in stream[start + 34 : start + 34 + 3 * samples : 3])
    else:
        at = 2
        while stream[at + 1] not in _JPEG_FRAME_MARKERS:
            at += 1 if stream[at + 1] == 0xFF else 2 + int.from_bytes(stream[at + 2 : at + 4])
        bits, rows, columns, samples = struct.unpack_from(">BHHB", stream, at + 4)
    is_as_tagged = (rows, columns, samples) == (tags["Rows"], tags["Columns"], tags.get("SamplesPerPixel", 1))
    if not is_as_tagged or not 0 < bits <= 8 * instance.stored_type.itemsize:
        raise DamagedError
