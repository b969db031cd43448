"""The engine's types as JSON, with each array in a .npy file beside it."""

import json
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.spline import SplineField
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.settings import Settings

_TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (Grid, Points, Registration, Segment, Segmentation, Settings, SplineField, Transform, Volume)
}


def write(path: Path, message: dict[str, Any]) -> None:
    numbers = count()

    def encoded(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray):
            name = f"{path.stem}-{next(numbers)}.npy"
            np.save(path.with_name(name), value, allow_pickle=False)
            return {"$array": name}
        if (kind := type(value).__name__) not in _TYPES:
            raise TypeError(f"A {kind} cannot be sent to the worker.")
        return {"$type": kind} | {field.name: getattr(value, field.name) for field in fields(value)}

    path.write_text(json.dumps(message, default=encoded), encoding="ascii")


def read(path: Path) -> dict[str, Any]:
    def decoded(entries: dict[str, Any]) -> Any:
        if "$array" in entries:
            return np.load(path.with_name(entries["$array"]), allow_pickle=False)
        if "$type" not in entries:
            return entries
        kind = _TYPES[entries.pop("$type")]
        return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in entries.items()})

    message: dict[str, Any] = json.loads(path.read_text(encoding="ascii"), object_hook=decoded)
    return message
