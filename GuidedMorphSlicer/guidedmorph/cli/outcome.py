"""Where a command's results go, and how it ends."""

from collections.abc import Sequence
from pathlib import Path

from guidedmorph.cli import console
from guidedmorph.io.dicom import is_dicom
from guidedmorph.io.files import split_choice, suffix_among
from guidedmorph.io.images import READERS
from guidedmorph.result import Result

FAILED = 3


def result_folders(out: Path, moving: Sequence[str], taken: str | None = None) -> list[Path]:
    """`out` for one scan. Several get their files' names, numbered if any two are alike or one is `taken`."""
    if len(moving) == 1:
        return [out]
    stems = [_stem(source) for source in moving]
    if all(stems) and len({stem.casefold() for stem in stems} - {taken}) == len(stems):
        return [out / stem for stem in stems]
    return [out / f"{number}-{stem}" for number, stem in enumerate(stems, 1)]


def _stem(source: str) -> str:
    """A choice becomes a part of the name, as in visit-series-5."""
    path, choice = split_choice(source)
    name = path.resolve().name if is_dicom(source) and path.is_dir() else path.name
    stem = name[: -len(suffix_among(name, [*READERS, ".dcm"]) or "") or None].strip(". ")
    return "-".join([stem, *(f"{key}-{value}" for key, value in choice.items() if value != "all")])


def conclude(result: Result, folder: Path) -> int:
    """Print the outcome, and return its exit status."""
    console.say(f"{console.summary(result.report)}\nWritten to {folder}")
    return status_of(result.verdict)


def status_of(verdict: str) -> int:
    return FAILED if verdict == "failed" else 0
