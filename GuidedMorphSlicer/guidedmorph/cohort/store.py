"""A batch's output folder: its names, its lock, and the files that it keeps for itself."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from guidedmorph.errors import InputError
from guidedmorph.io import folder
from guidedmorph.io.files import FilePath, check_writable, is_among, writing
from guidedmorph.io.fingerprints import digest_of
from guidedmorph.io.manifest import folded

TABLE = "results.csv"
PAGE = "cohort.html"
STATE = ".batch"

_LOCK = "lock"
_TOKEN = "token"
_SCRATCH = "scratch"
_MOST_NAME_BYTES = 120
_DEVICE = r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?"
_TAKEN = re.compile(rf"{_DEVICE}|results(-edited-\d+)?\.csv|cohort(-edited-\d+)?\.html|report\.json")
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%~]|^\.|[. ]$')


def folder_name(row_id: str) -> str:
    """The id itself, if every system takes that as the name of a new folder. No two ids get the same name."""

    def escaped(text: str) -> str:
        return "".join(f"%{byte:02X}" for byte in text.encode())

    name = _UNSAFE.sub(lambda found: escaped(found[0]), row_id)
    if _TAKEN.fullmatch(folded(name)):
        name = escaped(name[0]) + name[1:]
    if len(name.encode()) > _MOST_NAME_BYTES:
        name = f"{name[:20]}~{digest_of(row_id)}"
    return name


def check_folder(out: Path, manifest: FilePath) -> Path:
    """Returns the nearest folder that exists."""
    if os.path.isfile(out):
        raise InputError("The output folder is a file; give a folder.")
    nearest = check_writable(out, "output folder")
    for name in (TABLE, PAGE):
        if is_among(out / name, [manifest]):
            raise InputError(f"The manifest is the output folder's {name}; rename it, or choose another folder.")
        if os.path.lexists(out / name) and not os.path.isdir(out / STATE):
            raise InputError(f"The output folder holds a {name} that no batch wrote; move it or choose another folder.")
    return nearest


@contextmanager
def claimed(out: Path) -> Iterator[str]:
    """Gives this batch's token. The system frees the lock of a process that is killed."""
    from filelock import FileLock, Timeout

    lock, token = FileLock(out / STATE / _LOCK), os.urandom(8).hex()
    with writing("output folder"):
        (out / STATE).mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError("Another batch is running in the output folder; wait for it, or choose another.") from None
    try:
        with writing("output folder"):
            (out / STATE / _TOKEN).write_text(token)
            shutil.rmtree(scratch_folder(out), ignore_errors=True)
            scratch_folder(out).mkdir(exist_ok=True)
        folder.remove_probes(out)
        yield token
    finally:
        with suppress(OSError):
            (out / STATE / _TOKEN).write_text("")  # NFS would remember for a while that it was missing
        shutil.rmtree(scratch_folder(out), ignore_errors=True)
        lock.release()


def is_claimed_by(out: Path, token: str) -> bool:
    """A cluster's worker can outlive its batch, and must then leave the folder to the next one."""
    try:
        return (out / STATE / _TOKEN).read_text() == token
    except OSError:
        return False


def scratch_folder(out: Path) -> Path:
    return out / STATE / _SCRATCH


def row_file(row_folder: Path, suffix: str) -> Path:
    """Beside the row's folder and not in it, so that this holds just what `register` writes."""
    return row_folder.parent / STATE / f"{digest_of(row_folder.name)}{suffix}"


@contextmanager
def replacing_in(out: Path, path: Path) -> Iterator[Path]:
    """What a kill leaves of the scratch file is removed by the next batch."""
    scratch = scratch_folder(out) / os.urandom(8).hex()
    with writing("output folder"):
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def publishing(out: Path, name: str) -> Iterator[Path]:
    """The table or the page. One that the user has edited is kept, and one that cannot be renewed is removed."""
    path, written = out / name, out / STATE / f"{name}.checksums"
    with writing("output folder"):
        earlier = str(folder.checksum(path)) if path.exists() else ""
        if earlier and earlier not in (written.read_text().split() if written.exists() else ()):
            places = (path.with_stem(f"{path.stem}-edited-{number}") for number in count(1))
            path.rename(next(place for place in places if not os.path.lexists(place)))
    try:
        with replacing_in(out, path) as scratch:
            yield scratch
            with replacing_in(out, written) as checksums:  # both, since a kill may fall before the rename
                checksums.write_text(f"{earlier} {folder.checksum(scratch)}")
    except InputError:
        with suppress(OSError):
            path.unlink()
        raise
