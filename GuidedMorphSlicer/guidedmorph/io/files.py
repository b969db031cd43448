"""What every reader and writer needs: a file that is there, and a write that lands whole or not at all."""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from guidedmorph.errors import InputError

type FilePath = str | os.PathLike[str]
MAX_TEXT_BYTES = 100_000_000
CHOICES = ("study", "series", "part", "phase")

type Choice = dict[str, str]


def split_choice(source: FilePath) -> tuple[Path, Choice]:
    """`FOLDER::series=5::phase=1` as the path and {"series": "5", "phase": "1"}. Most paths have no choice."""
    text = os.fspath(source)
    if "::" not in text or os.path.lexists(text):
        return Path(text), {}
    path, *words = text.split("::")
    while words and re.search(r"[/\\]", "".join(words)):  # the colons are part of a folder's name
        path += f"::{words.pop(0)}"
    choice = {name.strip().lower(): value.strip().lower() for name, _, value in (w.partition("=") for w in words)}
    if len(choice) < len(words) or not (choice.keys() <= set(CHOICES) and all(choice.values())):
        raise InputError(
            f"What follows '::' in a path is not understood; give each of {', '.join(CHOICES)} at most once, "
            "as in FOLDER::series=5::phase=1."
        )
    return Path(path.rstrip()), choice


def suffix_among(path: FilePath, suffixes: Iterable[str]) -> str | None:
    """The first of these suffixes that ends the name, in any letter case."""
    return next((suffix for suffix in suffixes if Path(path).name.lower().endswith(suffix)), None)


def readable(path: FilePath, what: str) -> Path:
    try:
        if Path(path).is_dir():
            raise InputError(f"The {what} is a folder; give a file.")
        with open(path, "rb") as file:
            if not file.read(1):
                raise InputError(f"The {what} is an empty file; save or copy it again.")
    except FileNotFoundError:
        raise InputError(f"The {what} does not exist; check its path.") from None
    except OSError as error:
        raise InputError(f"The {what} cannot be opened ({error.strerror}); check its path and permissions.") from None
    return Path(path)


def read_text(path: FilePath, what: str) -> str:
    if readable(path, what).stat().st_size > MAX_TEXT_BYTES:
        raise InputError(
            f"The {what} is over the limit of {MAX_TEXT_BYTES // 10**6} MB; check that it is the right file."
        )
    try:
        return Path(path).read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"The {what} is not UTF-8 text; save it again as UTF-8.") from None


def read_json(path: FilePath, what: str) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path, what))
    except json.JSONDecodeError as error:
        raise InputError(f"The {what} is not valid JSON at line {error.lineno}; correct it or save it again.") from None
    if not isinstance(content, dict):
        raise InputError(f"The {what} does not hold a JSON object; check that it is the right file.")
    return content


def check_format_version(found: object, newest: int, what: str) -> None:
    if not isinstance(found, int | float) or not found >= 1:
        raise InputError(f"The {what} has format version {found!r}, which is not valid; it must be a number from 1.")
    if found > newest:
        raise InputError(f"The {what} has format version {found}, newer than this release reads; upgrade GuidedMorph.")


def is_among(path: Path, others: Iterable[FilePath]) -> bool:
    """Whether the file is one of the others, under any name or link, or would lie in a DICOM folder among them."""
    places = [place for place in (path, *Path(os.path.realpath(path)).parents) if os.path.exists(place)]
    given = (split_choice(other)[0] for other in others)
    # An earlier result is the one other folder that is an input, and a new result may replace it.
    kept = [other for other in given if os.path.exists(other) and not os.path.isfile(other / "report.json")]
    return any(place.samefile(other) for other in kept for place in places)


@contextmanager
def writing(what: str) -> Iterator[None]:
    """Turn a failure to write into a sentence."""
    try:
        yield
    except OSError as error:
        raise InputError(f"The {what} cannot be written ({error.strerror}); choose another place.") from None


def check_writable(folder: Path, what: str) -> Path:
    """Prove that files can be made in a folder, without making it. Returns the nearest folder that exists."""
    with writing(what):
        nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists() or place.is_symlink())
        probe = nearest / f".guidedmorph-{os.urandom(6).hex()}"  # on Windows, mkdtemp retries a denial for hours
        probe.mkdir()
        probe.rmdir()
    return nearest


@contextmanager
def replacing(path: Path, what: str = "output file") -> Iterator[Path]:
    """Give a scratch path that takes the place of `path` once it has been written."""
    with writing(what):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".guidedmorph-", dir=path.parent) as folder:
            scratch = Path(folder, path.name.lower())  # ITK knows its suffixes in lower case only
            yield scratch
            scratch.replace(path)
