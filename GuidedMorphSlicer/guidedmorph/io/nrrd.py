"""Writing NRRD straight from an array. SimpleITK would copy it first, and cannot mark an axis as a list of layers."""

import gzip
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array, swap_ras_lps

_FLOAT_TYPES = {"float32": "float", "float64": "double"}  # the integer types have NumPy's names


def write_nrrd(
    path: Path,
    slabs: Iterable[Array],
    grid: Grid,
    *,
    kind: str = "vector",
    keys: Mapping[str, str] = {},
    compress: bool = False,
) -> None:
    """Each slab is the next run of slices: (k, J, I), or (k, J, I, components) with `kind` saying what those are."""
    with path.open("wb") as file:
        for slab in slabs:
            if not file.tell():
                file.write(nrrd_header(slab, grid, kind, keys, compress).encode(errors="surrogateescape"))
            data = np.ascontiguousarray(slab).reshape(-1).view(np.uint8).data
            file.write(gzip.compress(data, compresslevel=1, mtime=0) if compress else data)


def nrrd_header(values: Array, grid: Grid, kind: str, keys: Mapping[str, str], compress: bool) -> str:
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
    return "\n".join([*lines, "", ""])


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\r", " ").replace("\n", "\\n")
