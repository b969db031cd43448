"""The folder of a training run. Whenever the process is killed, every file in it is whole."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from guidedmorph.errors import InputError
from guidedmorph.io.files import check_writable, read_json, writing

MODEL = "model.safetensors"
CHECKPOINT = "last.safetensors"
SPLIT = "split.csv"
CURVES = "curves.csv"
PICTURE = "curves.png"
CACHE = "cache"

_RUN = "training.json"
_FILES = (MODEL, CHECKPOINT, SPLIT, CURVES, PICTURE, _RUN)  # the last says whose the others are
_EARLIER = "earlier"
_SCRATCH = ".guidedmorph-unfinished"
_LOCK = ".guidedmorph-lock"


def check_folder(folder: Path) -> None:
    if folder.is_file():
        raise InputError("The output folder is a file; give a folder.")
    check_writable(folder, "output folder")
    if _identity_in(folder) is None:
        for name in (name for name in _FILES if (folder / name).exists()):
            raise InputError(
                f"The output folder holds a {name} of no training run that it knows; choose another folder."
            )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock of a process that is killed."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / _LOCK)
    with writing("output folder"):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError("Another run is training in the output folder; wait for it, or choose another.") from None
    try:
        yield
    finally:
        shutil.rmtree(folder / _SCRATCH, ignore_errors=True)
        lock.release()


def claim(folder: Path, run: dict[str, Any]) -> str | None:
    """Set a different run aside, and fetch this one back if it was. Returns where the different one went."""
    identity, other = run["run"], _identity_in(folder)
    aside = f"{_EARLIER}/{other}" if other not in (None, identity) else None
    with writing("output folder"):
        if aside:
            _move(folder, folder / aside)
        with replacing_in(folder, _RUN) as scratch:
            scratch.write_text(json.dumps({"format_version": 1, **run}, indent=2) + "\n", "utf-8")
        if (stored := folder / _EARLIER / identity).exists():
            _move(stored, folder)
            if not any(stored.iterdir()):
                stored.rmdir()
    return aside


@contextmanager
def replacing_in(folder: Path, name: str) -> Iterator[Path]:
    """Unlike `replacing`, it leaves no growing litter when killed, and it outlasts a power cut."""
    with writing("output folder"):
        (folder / _SCRATCH).mkdir(exist_ok=True)
        yield (scratch := folder / _SCRATCH / name)
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(folder / name)


def _identity_in(folder: Path) -> str | None:
    found = read_json(folder / _RUN, f"output folder's {_RUN}").get("run") if (folder / _RUN).exists() else None
    return found if isinstance(found, str) and found.isalnum() else None


def _move(source: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name in (name for name in _FILES if (source / name).exists()):
        (source / name).replace(target / name)
