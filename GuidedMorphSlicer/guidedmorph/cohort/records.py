"""What a row's result was made from and which files it has, by which a rerun knows that it may skip the row."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from guidedmorph.cohort import store
from guidedmorph.cohort.types import Order
from guidedmorph.errors import InputError
from guidedmorph.io import folder
from guidedmorph.io.fingerprints import digest_of
from guidedmorph.series.reading import paths_in

THUMBNAIL = ".thumbnail"  # the `src` of an image


@dataclass(frozen=True)
class Record:
    recipe: str
    stamps: str  # of the inputs, which is quick to check
    content: str  # of the inputs, for when the stamps differ
    files: dict[str, list[int]]  # each one's size and time
    step_seconds: dict[str, float]  # the report's, which tell it from any other
    seconds: float
    peak_memory_mb: float


def sources_of(order: Order) -> list[Path]:
    return [source for source in paths_in(order.options) if isinstance(source, Path)]


def inputs_digest(order: Order, digest: Callable[[Path], str]) -> str:
    try:
        return digest_of([digest(source) for source in sources_of(order)])
    except OSError:  # reading them will name the cause
        return os.urandom(8).hex()


def file_stamps(place: Path, names: list[str]) -> dict[str, list[int]]:
    return {name: _stamp(place / name) for name in names}


def write_record(order: Order, record: Record) -> None:
    with store.replacing_in(order.out.parent, store.row_file(order.out, ".json")) as scratch:
        scratch.write_text(json.dumps(asdict(record)))


def whole_result(order: Order) -> tuple[Record, dict[str, Any]] | None:
    """The row's record and report, if it was made by this recipe and none of its files has changed since."""
    record = _read_record(order)
    if not record or record.recipe != order.recipe:
        return None
    try:
        report = folder.read_report(order.out)
        checksums = report.get("label_checksums", {})
        # Accepting or rejecting a prostate result writes its report and its exports again, and alters its page.
        is_amended = _stamp(order.out / folder.REPORT) != record.files.get(folder.REPORT)
        is_decided = is_amended and "decision" in report and report.get("seconds") == record.step_seconds
        for name in folder.listed_files(report):
            if _stamp(order.out / name) == record.files.get(name):
                continue
            if is_decided and name in (folder.REPORT, folder.PAGE):
                continue
            if name not in checksums or folder.checksum(order.out / name) != checksums[name]:
                return None
    except (InputError, OSError):
        return None
    return record, report


def has_remains(order: Order) -> bool:
    """Whether the row had a result, whose report has since been removed or damaged."""
    if not _read_record(order):
        return False
    try:
        folder.read_report(order.out)
    except InputError:
        return True
    return False


def remove_remains(order: Order) -> None:
    """Without a report, `register` would take the row's other files for someone else's. Edited ones stay."""
    if has_remains(order) and (record := _read_record(order)):
        for name, stamp in record.files.items():
            if name == folder.REPORT or _stamp(order.out / name) == stamp:
                with suppress(OSError):
                    (order.out / Path(name).name).unlink()


def _read_record(order: Order) -> Record | None:
    try:
        return Record(**json.loads(store.row_file(order.out, ".json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _stamp(path: Path) -> list[int]:
    try:
        found = path.stat()
    except OSError:
        return []
    return [found.st_size, found.st_mtime_ns]
