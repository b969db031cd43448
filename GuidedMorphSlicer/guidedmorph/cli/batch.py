"""`guidedmorph batch`. It names a row by its number, since an id may identify a patient."""

import signal
import sys
import threading
from collections import Counter
from pathlib import Path
from time import monotonic
from typing import Any

from guidedmorph.cli import console
from guidedmorph.cli.outcome import FAILED
from guidedmorph.cohort import store
from guidedmorph.cohort.api import batch
from guidedmorph.cohort.types import Cohort, Tally
from guidedmorph.errors import InputError
from guidedmorph.job import as_outputs


def run(manifest: str, out: str, html: bool, dry_run: bool, **options: Any) -> int:
    options["outputs"] = as_outputs(options["outputs"]) | ({"html"} if html else set())
    if not dry_run and threading.current_thread() is threading.main_thread():
        # A job's time limit then ends the batch as Ctrl+C does, with its table up to date.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    cohort = batch(manifest, out, dry_run=dry_run, on_progress=_Progress(dry_run), **options)
    if dry_run:
        _conclude_check(cohort)
    else:
        counts = Counter(row["verdict"] or row["status"] for row in cohort.rows)
        found = ", ".join(f"{counts[word]} {word}" for word in ("good", "review", "failed", "error") if counts[word])
        console.say(f"Rows: {found}; {cohort.skipped} of them skipped as unchanged")
        console.say(f"Written to {Path(out, store.TABLE)} and {store.PAGE}")
    return FAILED if cohort.failed else 0


def _conclude_check(cohort: Cohort) -> None:
    counts, needed, free = Counter(row["status"] for row in cohort.rows), cohort.needed_bytes, cohort.free_bytes
    assert needed is not None and free is not None
    console.say(f"Rows: {counts['pending']} to run, {cohort.skipped} unchanged, {counts['error']} refused")
    console.say(f"Disk space: about {_size(needed)} needed, {_size(free)} free")
    if needed > free:
        raise InputError("The output folder's disk is too small; free some space, or choose fewer --outputs.")


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


class _Progress:
    def __init__(self, is_dry: bool) -> None:
        self._is_dry = is_dry
        self._shown_at = monotonic()
        self._has_shown_time = False

    def __call__(self, tally: Tally) -> None:
        if (row := tally.row) and row["status"] in ("error", "failed"):
            console.note(f"Row {row['row']}: {row['error'] or 'The verdict is failed. ' + row['reasons']}")
        is_first_estimate = tally.seconds_left is not None and not (self._has_shown_time or self._is_dry)
        if not is_first_estimate and monotonic() - self._shown_at < (0.2 if sys.stderr.isatty() else 10):
            return
        line = f"{tally.finished} of {tally.total} rows, {tally.failed} failed"
        if tally.seconds_left is not None:
            minutes, seconds = divmod(round(tally.seconds_left), 60)
            line += f", {minutes // 60}:{minutes % 60:02}:{seconds:02} left"
            self._has_shown_time = True
        if not (tally.workers or tally.row):
            line += ", waiting for workers"
        console.show_line(line)
        self._shown_at = monotonic()
