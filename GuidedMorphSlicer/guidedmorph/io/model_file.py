"""A model as one safetensors file. Nothing here imports torch."""

from pathlib import Path
from typing import Any

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.io.files import FilePath, readable, replacing
from guidedmorph.io.tensors import checksum, read_tensors, write_tensors
from guidedmorph.networks.model import Model

FORMAT = "model file"
FORMAT_VERSION = 1
MAX_BYTES = 8 * 10**9
_TABLES = ("architecture", "preprocessing", "validation", "training", "seen")


def read_model(path: FilePath) -> Model:
    """Open what `train` wrote, or say what is wrong with the file."""
    if readable(path, "model").stat().st_size > MAX_BYTES:
        raise InputError(f"The model is over the limit of {MAX_BYTES // 10**9} GB; check that it is the right file.")
    weights, description = read_tensors(path, "model", FORMAT, FORMAT_VERSION)
    tables: dict[str, Any] = {name: description.get(name) for name in _TABLES}
    purpose = description.get("purpose")
    if not weights or not isinstance(purpose, str) or not all(isinstance(table, dict) for table in tables.values()):
        raise InputError("The model lacks its weights, purpose or architecture; train it again.")
    return checked(Model(purpose, weights=weights, **tables))


def write_model(path: FilePath, model: Model) -> None:
    with replacing(Path(path)) as scratch:
        write_tensors(scratch, model.weights, _description(model))


def checked(model: Model) -> Model:
    if not all(np.isfinite(weight).all() for weight in model.weights.values()):
        raise InputError("The model has weights that are NaN or infinite; train it again, at a lower rate.")
    return model


def model_summary(model: Model) -> dict[str, Any]:
    """What a report says of it. The checksum is the one in its file."""
    found = checksum(model.weights, _description(model))
    return {"purpose": model.purpose, "checksum": found, "validation": model.validation}


def _description(model: Model) -> dict[str, Any]:
    tables = {name: getattr(model, name) for name in _TABLES}
    return {"format": FORMAT, "format_version": FORMAT_VERSION, "purpose": model.purpose, **tables}
