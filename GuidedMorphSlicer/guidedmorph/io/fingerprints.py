"""Whether an input, or this program, has changed since it was last used."""

import glob
import hashlib
import json
import os
import re
from functools import cache, lru_cache
from pathlib import Path

from guidedmorph.io import folder
from guidedmorph.io.dicom import is_dicom
from guidedmorph.io.dicom.catalogue import MAX_FILES, is_slice
from guidedmorph.io.dicom.instances import read_instance
from guidedmorph.io.files import FilePath, split_choice, suffix_among

type Stamp = tuple[str, int, int, int, int]

_HEADER_BYTES = 2**20
_DATA_FILE = re.compile(rb"^(?:data ?file: |ElementDataFile *=)[ \t]*(.*?)[ \t\r]*$", re.MULTILINE | re.IGNORECASE)
_MAY_BE_DETACHED = (".nhdr", ".mhd", ".nrrd", ".mha")
_NEVER_DICOM = (
    *_MAY_BE_DETACHED,
    *(".nii", ".nii.gz", ".tif", ".tiff", ".png", ".jpg", ".jpeg", ".stl", ".safetensors", ".html", ".log", ".out"),
    *(".csv", ".tsv", ".txt", ".fcsv", ".json", ".h5", ".tfm", ".mat", ".xlsx"),
)


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


@cache
def code_digest() -> str:
    """Any upgrade may change a result, whatever its version number says."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def files_behind(source: FilePath) -> list[Path]:
    """Every file that reading the source may depend on."""
    path = split_choice(source)[0]
    if _is_result(path):
        return [path / name for name in (folder.REPORT, folder.REGISTRATION, folder.FUSION)]
    if os.path.isdir(path):
        return _dicom_files(path, is_deep=True)
    if not is_dicom(path):
        return [path, *_data_files(path)] if suffix_among(path, _MAY_BE_DETACHED) else [path]
    instance = read_instance(path)
    if not instance or (instance.tags and not is_slice(instance)):
        return [path]
    return _dicom_files(path.parent, is_deep=not instance.tags)  # a slice stands for its series, a DICOMDIR for all


def stamp_digest(source: FilePath) -> str:
    """Quick. It changes with the source's content, but also when the source is touched or moved."""
    return digest_of([os.fspath(source), [_stamp(path) for path in files_behind(source)]])


def content_digest(source: FilePath) -> str:
    """For DICOM it is the stamps' digest: a folder may hold far more than the volume that is chosen from it."""
    path, choice = split_choice(source)
    if is_dicom(path) and not _is_result(path):
        return stamp_digest(source)
    kind = suffix_among(path, _NEVER_DICOM)
    return digest_of([kind, choice, [file_digest(file) for file in files_behind(source)]])


def file_digest(path: Path) -> str:
    """Empty for a file that cannot be read."""
    return _file_digest(_stamp(path))


def _is_result(path: Path) -> bool:
    return os.path.isfile(path / folder.REGISTRATION)


def _dicom_files(top: Path, is_deep: bool) -> list[Path]:
    """Not the manifest, logs and the like, which may lie among them and change."""
    found, seen = [], {os.path.realpath(top)}
    for place, folders, names in os.walk(top, followlinks=True):
        found += [Path(place, name) for name in names if not name.lower().endswith(_NEVER_DICOM)]
        inner = {os.path.realpath(Path(place, name)): name for name in sorted(folders) if is_deep and name[0] != "."}
        folders[:] = [name for real, name in inner.items() if real not in seen]
        seen |= inner.keys()
        if len(found) > MAX_FILES:  # reading it will be refused
            break
    return sorted(found)


def _stamp(path: Path) -> Stamp:
    """A copy can keep the time of modification, but not that of the last change.

    Renaming a folder changes neither, and where times are whole seconds only the inode tells two scans apart.
    """
    try:
        found = path.stat()
    except OSError:
        return str(path), -1, 0, 0, 0
    return str(path), found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino


@lru_cache(32)  # for the model or the fixed scan that many rows share
def _file_digest(stamp: Stamp) -> str:
    try:
        with open(stamp[0], "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def _data_files(path: Path) -> list[Path]:
    """NRRD and MetaImage both name one file, a LIST of them, or a pattern with its range."""
    try:
        with path.open("rb") as file:
            header = b""
            while len(header) < _HEADER_BYTES and (line := file.readline(_HEADER_BYTES)):
                if named := _DATA_FILE.match(line):
                    break
                if not line.strip() and header.startswith(b"NRRD"):
                    return []
                header += line
            else:
                return []
            name = os.fsdecode(named[1])
            if name.upper() == "LOCAL":
                return []
            if re.fullmatch(r"LIST( +\dD?)?", name):
                lines = os.fsdecode(file.read(_HEADER_BYTES)).splitlines()
                return [path.parent / line.strip() for line in lines if line.strip()]
    except OSError:
        return []
    if pattern := re.fullmatch(r"(.*)%\d*d(.*?)(?: +-?\d+){1,4}", name):
        return sorted(map(Path, glob.glob(f"{glob.escape(str(path.parent / pattern[1]))}*{glob.escape(pattern[2])}")))
    return [path.parent / name]
