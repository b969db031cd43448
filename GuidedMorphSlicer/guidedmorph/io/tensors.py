"""Arrays with a JSON description and a checksum, in one safetensors file. Reading one runs nothing from it."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.io.files import FilePath, check_format_version, readable

_KEY = "guidedmorph"  # one key, because safetensors writes several in an order that varies
_FIRST_BYTES = 9  # the header's length, and its opening brace


def checksum(arrays: Mapping[str, Array], description: Mapping[str, Any]) -> str:
    layout = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([description, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write_tensors(path: Path, arrays: Mapping[str, Array], description: Mapping[str, Any]) -> None:
    """`description` holds the `format` and its `format_version`."""
    from safetensors.numpy import save

    metadata = {_KEY: json.dumps({**description, "checksum": checksum(arrays, description)}, allow_nan=False)}
    # Python's own write gives the usual permissions, and an OSError on a full disk.
    path.write_bytes(save({name: np.asarray(array, order="C") for name, array in arrays.items()}, metadata))


def read_tensors(path: FilePath, what: str, kind: str, newest: int) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays and description of a file whose format is `kind`."""
    from safetensors import SafetensorError, safe_open

    with readable(path, what).open("rb") as start:
        if start.read(_FIRST_BYTES)[_FIRST_BYTES - 1 :] != b"{":
            raise InputError(f"The {what} is not a safetensors file; give the one that guidedmorph train wrote.")
    damaged = InputError(f"The {what} is truncated or damaged; copy it again.")
    try:
        with safe_open(path, "numpy") as file:
            if _KEY not in (metadata := file.metadata() or {}):
                raise InputError(f"The {what} was made by another program; give one that guidedmorph train wrote.")
            description = json.loads(metadata[_KEY])
            if description["format"] != kind:
                raise InputError(f"The {what} is another kind of GuidedMorph file; give a {kind}.")
            check_format_version(description["format_version"], newest, what)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if description.pop("checksum") != checksum(arrays, description):
            raise InputError(f"The {what} is damaged, for its checksum does not match; copy it again.")
    except InputError:
        raise
    except (AttributeError, LookupError, RecursionError, SafetensorError, TypeError, ValueError):
        raise damaged from None
    return arrays, description
