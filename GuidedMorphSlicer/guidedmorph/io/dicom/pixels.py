"""The frames' values: straight from the file where it is not compressed, and otherwise decoded by SimpleITK."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, BinaryIO

import numpy as np

from guidedmorph.geometry.space import Array
from guidedmorph.io.dicom.decoding import DECODED, LAYOUT, decoded
from guidedmorph.io.dicom.frames import Frame
from guidedmorph.io.dicom.instances import (
    BIG_ENDIAN,
    DEFLATED,
    MAX_INFLATED_BYTES,
    UNDEFINED_LENGTH,
    DamagedError,
    Instance,
    parsing,
)

LUMA = np.array([0.299, 0.587, 0.114], np.float32)

_ITEM, _END_OF_ITEMS = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"


def is_colour(instance: Instance) -> bool:
    return instance.tags.get("SamplesPerPixel", 1) > 1 or instance.interpretation == "PALETTE COLOR"


def check_pixels(instance: Instance) -> None:
    """That the file is as long as its header says, which is known before any memory is taken."""
    with parsing():
        tags = instance.tags
        bits: int = tags["BitsAllocated"]
        is_valid = (
            bits in (1, 8, 16, 32, 64)
            and 0 < tags.get("BitsStored", bits) <= bits
            and tags.get("SamplesPerPixel", 1) in (1, 3)
            and min(tags["Rows"], tags["Columns"], instance.frame_count) > 0
            and instance.stored_type
        )
        if is_valid and instance.pixel_bytes != UNDEFINED_LENGTH:
            needed = -(-_frame_bits(instance) * instance.frame_count // 8)
            # More than padding means that the header's rows, columns or frames are not the pixels' own.
            is_valid = needed <= instance.pixel_bytes <= needed + max(_frame_bits(instance) // 8 // tags["Rows"], 4)
            is_valid &= instance.syntax == DEFLATED or (instance.pixels_at or 0) + needed <= os.path.getsize(
                instance.path
            )
    if not is_valid:
        raise DamagedError


def value_type(frames: Sequence[Frame]) -> np.dtype[Any]:
    """The stored type, or the smallest that holds whatever the rescaling can give."""
    instances = {frame.instance for frame in frames}
    stored = np.result_type(*{instance.stored_type for instance in instances})
    rescales = np.array(list({frame.rescale for frame in frames}))
    if stored.kind == "f" or (rescales == (1, 0)).all():
        return stored
    if (rescales == rescales.round()).all():
        bits = max(instance.tags.get("BitsStored", 8 * stored.itemsize) for instance in instances)
        low = -(2 ** (bits - 1)) if stored.kind == "i" else 0
        ends = rescales @ [[float(low), float(low + 2**bits - 1)], [1, 1]]
        for dtype in (np.uint16, np.int16, np.int32):
            if np.iinfo(dtype).min <= ends.min() and ends.max() <= np.iinfo(dtype).max:
                return np.dtype(dtype)
    return np.dtype(np.float32)


def read_values(frames: Sequence[Frame]) -> Array:
    """Shape (K, J, I), grey, and rescaled. MONOCHROME1 is inverted first, as ITK and so Slicer do."""
    values = np.empty((len(frames), *frames[0].shape), value_type(frames))
    for k, stored in enumerate(stored_planes(frames)):
        instance, (slope, intercept) = frames[k].instance, frames[k].rescale
        if is_colour(instance):
            stored = _brightness(stored, instance)
        elif instance.interpretation == "MONOCHROME1" and stored.dtype.kind != "f":
            highest = 2 ** instance.tags.get("BitsStored", 8 * stored.itemsize) - 1
            stored = ~stored if stored.dtype.kind == "i" else highest - stored
        values[k] = stored if (slope, intercept) == (1, 0) else stored * slope + intercept
    return values


def stored_planes(frames: Sequence[Frame]) -> Iterator[Array]:
    """Each frame's stored values, of shape (J, I) or (J, I, 3)."""
    for _, run in groupby(frames, lambda frame: (frame.instance.syntax, *map(frame.instance.tags.get, LAYOUT))):
        alike = list(run)
        instance = alike[0].instance
        if instance.pixel_bytes == UNDEFINED_LENGTH:
            planes = decoded(list(encoded(alike)), instance)
        else:
            planes = (_unpacked(data, frame) for data, frame in zip(encoded(alike), alike, strict=True))
        for plane in planes:
            yield _stored_bits(plane, instance)


def encoded(frames: Sequence[Frame]) -> Iterator[bytes]:
    """Each frame's bytes in its file."""
    for instance, run in groupby(frames, lambda frame: frame.instance):
        with instance.opened() as stream:
            if instance.pixel_bytes == UNDEFINED_LENGTH:
                yield from _compressed_frames(stream, instance, [frame.index for frame in run])
                continue
            bits = _frame_bits(instance)
            for frame in run:
                first, last = frame.index * bits // 8, -(-(frame.index + 1) * bits // 8)
                stream.seek((instance.pixels_at or 0) + first)
                if len(data := stream.read(last - first)) < last - first:
                    raise DamagedError
                yield data


def _compressed_frames(stream: BinaryIO, instance: Instance, indices: list[int]) -> Iterator[bytes]:
    """Most files have one fragment for each frame, and then only the wanted ones are read."""
    from pydicom import encaps

    def read(start: int, length: int) -> bytes:
        stream.seek(start)
        return stream.read(length)

    first = at = instance.pixels_at or 0
    fragments = []  # after the table of offsets, which comes first
    while (header := read(at, 8))[:4] == _ITEM:
        fragments.append((at + 8, int.from_bytes(header[4:], "little")))
        at = sum(fragments[-1])
    if header[:4] != _END_OF_ITEMS:  # some decoders make a picture of half a stream
        raise DamagedError
    if len(fragments) == instance.frame_count + 1:
        return (read(*fragments[index + 1]) for index in indices)
    if hasattr(encaps, "generate_frames"):
        frames = list(encaps.generate_frames(read(first, at - first), number_of_frames=instance.frame_count))
    else:  # pydicom 2
        frames = list(encaps.generate_pixel_data_frame(read(first, at - first), instance.frame_count))
    if len(frames) != instance.frame_count:
        raise DamagedError
    return (frames[index] for index in indices)


def _frame_bits(instance: Instance) -> int:
    tags = instance.tags
    samples = 2 if instance.interpretation.endswith("_422") else tags.get("SamplesPerPixel", 1)
    return tags["Rows"] * tags["Columns"] * samples * tags["BitsAllocated"]


def _unpacked(data: bytes, frame: Frame) -> Array:
    instance = frame.instance
    if instance.tags["BitsAllocated"] == 1:  # a frame need not start on a byte
        bits = _frame_bits(instance)
        first = frame.index * bits % 8
        return np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")[first : first + bits].reshape(
            frame.shape
        )
    dtype = instance.stored_type
    values = np.frombuffer(data, dtype.newbyteorder(">" if instance.syntax == BIG_ENDIAN else "<")).astype(
        dtype, copy=False
    )
    if instance.tags.get("SamplesPerPixel", 1) == 1:
        return values.reshape(frame.shape)
    if instance.interpretation.endswith("_422"):  # two brightnesses, then the colour that they share
        return values.reshape(-1, 4)[:, :2].reshape(frame.shape)
    is_planar = instance.tags.get("PlanarConfiguration")
    colours = np.moveaxis(values.reshape(3, *frame.shape), 0, -1) if is_planar else values.reshape(*frame.shape, 3)
    return colours[..., 0] if instance.interpretation.startswith("YBR") else colours


def _stored_bits(values: Array, instance: Instance) -> Array:
    """The bits beyond BitsStored may hold anything, such as an overlay."""
    spare = 8 * values.itemsize - instance.tags.get("BitsStored", 8 * values.itemsize)
    if spare <= 0 or instance.is_float or instance.tags["BitsAllocated"] == 1:
        return values
    above = 8 * values.itemsize - 1 - instance.tags.get("HighBit", 0)
    is_shifted = 0 <= above < spare and instance.pixel_bytes != UNDEFINED_LENGTH
    return (values << (above if is_shifted else spare)) >> spare


def _brightness(values: Array, instance: Instance) -> Array:
    if instance.interpretation == "PALETTE COLOR":
        from pydicom.pixel_data_handlers import apply_color_lut

        with parsing():
            entries = np.arange(np.iinfo(values.dtype).max + 1, dtype=values.dtype)
            table = apply_color_lut(entries, instance.dataset())[:, :3]
            return np.round(table @ LUMA * (entries[-1] / np.iinfo(table.dtype).max))[values]
    return np.round(values @ LUMA) if values.ndim == 3 else values


def why_undecodable(instance: Instance) -> str:
    """It continues "The fixed image ...". Empty if the pixels can be read."""
    if instance.pixel_bytes == UNDEFINED_LENGTH and instance.syntax not in DECODED:
        return "is compressed in a way that cannot be decoded, such as video or JPEG XL; export it uncompressed"
    bits = instance.tags["BitsAllocated"]
    is_deep_colour = instance.tags.get("SamplesPerPixel", 1) > 1 and bits > 8 and instance.syntax in DECODED
    if is_deep_colour or (instance.syntax == BIG_ENDIAN and bits != 16):  # ITK misreads one, and writers the other
        return "stores its pixels in a rare form; export it uncompressed and little-endian"
    if instance.syntax == DEFLATED and (instance.pixels_at or 0) + instance.pixel_bytes > MAX_INFLATED_BYTES:
        return f"is deflated, and over the limit of {MAX_INFLATED_BYTES // 10**6} MB for that; export it uncompressed"
    return ""
