"""Writing NRRD straight from an array. SimpleITK would copy it first, and cannot mark an axis as a list of layers."""

import gzip
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array, swap_ras_lps

_FLOAT_TYPES = {"float32": "float", "float64": "double"}  # the integer types have NumPy's names


def write_nrrd(
    path: Path, values: Array, grid: Grid, *, kind: str = "vector", keys: Mapping[str, str] = {}, compress: bool = False
) -> None:
    """`values` is (K, J, I), or (K, J, I, components) with `kind` saying what the components are."""
    *axes, origin = (f"({x!r},{y!r},{z!r})" for x, y, z in swap_ras_lps(grid.ijk_to_ras[:3].T).tolist())
    has_components = values.ndim == 4
    lines = [
        "NRRD0004",
        f"type: {_FLOAT_TYPES.get(values.dtype.name, values.dtype.name)}",
        f"dimension: {values.ndim}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, (*values.shape[3:], *grid.size)))}",
        f"space directions: {'none ' if has_components else ''}{' '.join(axes)}",
        f"kinds: {kind + ' ' if has_components else ''}domain domain domain",
        f"endian: {sys.byteorder}",
        f"encoding: {'gzip' if compress else 'raw'}",
        f"space origin: {origin}",
        *(f"{key}:={_escaped(text)}" for key, text in keys.items()),
    ]
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode(errors="surrogateescape"))
        file.write(gzip.compress(data, compresslevel=1, mtime=0) if compress else data)


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\r", " ").replace("\n", "\\n")
