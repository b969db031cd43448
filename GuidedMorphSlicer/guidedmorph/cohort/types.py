"""What a batch is made of, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

type TableRow = dict[str, Any]
"""One line of results.csv, by column."""

FAILURES = ("failed", "error")


@dataclass(frozen=True, repr=False)  # Dask logs the arguments of a task that fails
class Order:
    """One row's registration."""

    number: int
    options: dict[str, Any]  # the arguments of `register`, with absolute paths
    out: Path  # the row's own folder
    recipe: str  # a digest of all that decides the result, but for the inputs' content


@dataclass(frozen=True, repr=False)
class Answer:
    """A worker's word on an order."""

    cells: TableRow | None = None  # a network file system may show the result itself only later
    error: str | None = None
    needed_bytes: int = 0  # by a dry run's estimate
    was_current: bool = False
    has_died: bool = False  # which may be no fault of the row
    is_fatal: bool = False  # every row that the worker takes would fail alike


@dataclass(frozen=True)
class Tally:
    """How far a batch is."""

    finished: int  # rows that were skipped or refused included
    total: int
    failed: int
    workers: int
    seconds_left: float | None
    row: TableRow | None  # the one that has just finished


type OnTally = Callable[[Tally], None]


@dataclass(frozen=True, repr=False)
class Cohort:
    rows: list[TableRow]  # in the manifest's order
    skipped: int  # rows whose results were current already
    folder: Path
    needed_bytes: int | None = None  # a dry run's estimate for the rows that are left to run
    free_bytes: int | None = None

    @property
    def failed(self) -> list[TableRow]:
        """The rows with an error, or with the verdict "failed"."""
        return [row for row in self.rows if row["status"] in FAILURES]

    def __repr__(self) -> str:
        return f"<Cohort: {len(self.rows)} rows, {len(self.failed)} failed>"
