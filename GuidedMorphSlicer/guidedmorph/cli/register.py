"""`guidedmorph register`."""

from pathlib import Path
from typing import Any

from guidedmorph import api
from guidedmorph.cli import console
from guidedmorph.errors import InputError
from guidedmorph.io.files import suffix_among
from guidedmorph.io.images import READERS
from guidedmorph.job import read_job
from guidedmorph.result import Result

FAILED = 3
_OF_ONE_MOVING_SCAN = ("moving_mask", "moving_guidance", "initial", "labels", "moving_points")
_SHARED_FILES = ("fixed_mask", "fixed_guidance", "settings")


def run(fixed: str, moving: list[str], out: str, **options: Any) -> int:
    folders = [Path(out)]
    if len(moving) > 1:
        folders = [Path(out, name) for name in _subfolder_names(moving)]
        _check_all(fixed, moving, folders, options)
    statuses = [
        conclude(api.register(fixed, scan, out=folder, on_progress=console.show_progress, **options), folder)
        for scan, folder in zip(moving, folders, strict=True)
    ]
    return max(statuses)


def conclude(result: Result, folder: Path) -> int:
    """Print the outcome, and return its exit status."""
    console.say(f"{console.summary(result.report)}\nWritten to {folder}")
    return FAILED if result.verdict == "failed" else 0


def _subfolder_names(moving: list[str]) -> list[str]:
    """The files' names without their suffixes, numbered if any two are alike."""
    stems = [Path(path).name[: -len(suffix_among(path, READERS) or "") or None].strip(". ") for path in moving]
    if all(stems) and len({stem.casefold() for stem in stems}) == len(stems):
        return stems
    return [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]


def _check_all(fixed: str, moving: list[str], folders: list[Path], options: dict[str, Any]) -> None:
    """Refuse before the first pair is solved. The scans are read again later, so that memory holds one at a time."""
    for name in _OF_ONE_MOVING_SCAN:
        if options[name]:
            raise InputError(f"--{name.replace('_', '-')} belongs to one moving image; register each by itself.")
    input_paths = [fixed, *moving, *(options[name] for name in _SHARED_FILES if options[name])]
    for number, (scan, folder) in enumerate(zip(moving, folders, strict=True), 1):
        try:
            read_job(fixed, scan, out=folder, **options).check_out(input_paths)
        except InputError as error:
            raise InputError(f"Pair {number} of {len(moving)}: {error}") from None
