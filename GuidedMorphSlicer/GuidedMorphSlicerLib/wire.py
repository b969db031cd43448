"""The engine's types as JSON, with each array in a .npy file beside it."""

import json
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.spline import SplineField
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.settings import Settings
from GuidedMorphSlicerLib.turns import pieces

_TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (Grid, Points, Registration, Segment, Segmentation, Settings, SplineField, Transform, Volume)
}


def write(path: Path, message: dict[str, Any]) -> None:
    list(writing(path, message))


def read(path: Path) -> dict[str, Any]:
    message: dict[str, Any] = {}
    list(reading(path, message))
    return message


def writing(path: Path, message: dict[str, Any]) -> Iterator[None]:
    """A piece of an array at each step."""
    arrays: dict[str, Any] = {}

    def encoded(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            name = f"{path.stem}-{len(arrays)}.npy"
            arrays[name] = value
            return {"$array": name}
        if (kind := type(value).__name__) not in _TYPES:
            raise TypeError(f"A {kind} cannot be sent to the worker.")
        return {"$type": kind} | {field.name: getattr(value, field.name) for field in fields(value)}

    path.write_text(json.dumps(message, default=encoded), encoding="ascii")
    for name, values in arrays.items():
        with path.with_name(name).open("wb") as file:
            npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(values) | {"fortran_order": False})
            for piece in pieces(rows := np.atleast_1d(values)):
                file.write(np.ascontiguousarray(rows[piece]).data)
                yield


def reading(path: Path, message: dict[str, Any]) -> Iterator[None]:
    """A piece of an array at each step. The last one fills `message`."""
    text, names, arrays = path.read_text(encoding="ascii"), [], {}
    json.loads(text, object_hook=lambda entries: names.append(entries.get("$array")))
    for name in filter(None, names):
        with path.with_name(name).open("rb") as file:
            npy.read_magic(file)
            shape, _, kind = npy.read_array_header_1_0(file)
            arrays[name] = np.empty(shape, kind)
            for piece in pieces(rows := np.atleast_1d(arrays[name])):
                if file.readinto(rows[piece].data) != rows[piece].nbytes:
                    raise OSError("An array's file is cut short.")
                yield

    def decoded(entries: dict[str, Any]) -> Any:
        if "$array" in entries:
            return arrays.pop(entries["$array"])
        if "$type" not in entries:
            return entries
        kind = _TYPES[entries.pop("$type")]
        return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in entries.items()})

    message.update(json.loads(text, object_hook=decoded))
