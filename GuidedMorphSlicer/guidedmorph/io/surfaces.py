"""Surface models as STL files. Slicer names their coordinate system in the header, as SPACE=LPS or SPACE=RAS."""

import re
from pathlib import Path

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.io.files import FilePath, readable, suffix_among

SUFFIXES = (".stl", ".obj", ".ply", ".vtk", ".vtp")
MAX_BYTES = 250_000_000

_HEADER_BYTES = 80
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read_surface(path: FilePath, what: str) -> tuple[Array, str | None]:
    """The triangles (N, 3, 3) as stored, and "ras" or "lps" if the file says which."""
    if not suffix_among(readable(path, what), [".stl"]):
        raise InputError(f"The {what} is a model in a format that cannot be read; save it as STL or as .seg.nrrd.")
    if Path(path).stat().st_size > MAX_BYTES:
        raise InputError(f"The {what} is over the limit of {MAX_BYTES // 10**6} MB; decimate the model.")
    data = Path(path).read_bytes()
    count = int.from_bytes(data[_HEADER_BYTES : _HEADER_BYTES + 4], "little")
    try:
        if len(data) >= _HEADER_BYTES + 4 + count * _TRIANGLE.itemsize:  # text in place of a count asks for gigabytes
            header, triangles = (
                data[:_HEADER_BYTES],
                np.frombuffer(data, _TRIANGLE, count, _HEADER_BYTES + 4)["corners"],
            )
        else:
            header = data.partition(b"\n")[0]
            triangles = np.array(re.findall(rb"vertex\s+(\S+)\s+(\S+)\s+(\S+)", data, re.I), float).reshape(-1, 3, 3)
    except ValueError:
        triangles = np.empty(0)
    if not len(triangles) or not np.isfinite(triangles).all():
        raise InputError(f"The {what} is an empty, truncated or damaged model; save or copy it again.")
    stated = re.search(rb"SPACE=(RAS|LPS)", header, re.I)
    return triangles.astype(float), stated[1].decode().lower() if stated else None


def write_surface(path: Path, triangles_lps: Array, remark: str) -> None:
    records = np.zeros(len(triangles_lps), _TRIANGLE)
    normals = np.cross(triangles_lps[:, 1] - triangles_lps[:, 0], triangles_lps[:, 2] - triangles_lps[:, 0])
    records["normal"], records["corners"] = normals / np.linalg.norm(normals, axis=1, keepdims=True), triangles_lps
    header = f"SPACE=LPS {remark}".encode("ascii")[:_HEADER_BYTES].ljust(_HEADER_BYTES)
    path.write_bytes(header + len(records).to_bytes(4, "little") + records.tobytes())
