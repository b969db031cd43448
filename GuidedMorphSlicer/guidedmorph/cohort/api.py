"""The Python interface to a batch. The calling process never imports torch."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any

from guidedmorph import extras, inputs
from guidedmorph.cohort import records, sizing, store, table
from guidedmorph.cohort.cluster import Cluster, existing_cluster, local_cluster
from guidedmorph.cohort.dry_run import check_all
from guidedmorph.cohort.orders import make_orders
from guidedmorph.cohort.types import FAILURES, Cohort, OnTally, Order, TableRow, Tally
from guidedmorph.errors import InputError
from guidedmorph.io import folder
from guidedmorph.io.files import FilePath
from guidedmorph.io.fingerprints import stamp_digest
from guidedmorph.io.manifest import read_batch_manifest
from guidedmorph.io.model_file import read_model
from guidedmorph.job import as_outputs
from guidedmorph.settings import Settings

_PUBLISH_EVERY_SECONDS = 30


def batch(
    manifest: FilePath,
    out: FilePath,
    *,
    preset: str | None = None,
    settings: Settings | FilePath | None = None,
    stop_after: str | None = None,
    device: str | None = None,
    model: FilePath | Sequence[FilePath] | None = None,
    refine: bool | None = None,
    point_space: str | None = None,
    outputs: Collection[str] | str | None = None,
    workers: int | None = None,
    scheduler: FilePath | None = None,
    time_limit: float = 60,
    dry_run: bool = False,
    on_progress: OnTally | None = None,
) -> Cohort:
    """Register every row of the manifest into its own folder under `out`, and write results.csv and cohort.html.

    The options from `preset` to `outputs` are those of `register`, for the rows that do not give their own.
    Rows whose results are current are skipped. `workers` is how many run at once on this computer; `scheduler` is the
    address or file of a Dask scheduler to use instead. A row is stopped after `time_limit` minutes.
    `dry_run` only checks the rows and estimates the disk space.
    Raises InputError for a bad manifest, option or output folder. A bad row is returned, with the status "error".
    """
    extras.require("batch")
    if workers is not None and (scheduler is not None or not isinstance(workers, int) or workers < 1):
        raise InputError("The number of workers is for this computer alone; give 1 or more, and no scheduler.")
    if not isinstance(time_limit, int | float) or not time_limit > 0:
        raise InputError("The time limit is the minutes that one row may take; give a number above 0.")
    overrides: dict[str, Any] = {"preset": preset, "stop_after": stop_after, "device": device, "refine": refine}
    chosen = inputs.as_settings(settings, **overrides)
    shared = overrides | {
        "settings": settings and inputs.as_settings(settings),
        "model": _model_paths(model) or None,
        "point_space": point_space,
        "outputs": as_outputs(outputs),
    }
    place, rows = Path(out).absolute(), read_batch_manifest(manifest)
    nearest = store.check_folder(place, manifest)
    orders, faults = make_orders(rows, {name: value for name, value in shared.items() if value is not None}, place)
    ledger = _Ledger(place, [table.pending_row(row) for row in rows], on_progress)
    for number, fault in faults.items():
        ledger.enter(number, table.error_cells(fault))
    if dry_run:
        needed_bytes = 0
        for order, answer in check_all(ledger.without_current(orders), workers, time_limit):
            needed_bytes += answer.needed_bytes
            ledger.enter(order.number, table.error_cells(answer.error) if answer.error else {}, is_timed=True)
        return Cohort(ledger.rows, ledger.skipped, place, needed_bytes, shutil.disk_usage(nearest).free)

    with store.claimed(place) as token:
        left = ledger.without_current(orders)
        ledger.publish()
        try:
            if left and scheduler is not None:
                with existing_cluster(scheduler, token) as cluster:
                    _run(left, cluster, ledger, time_limit)
            elif left:
                number = min(len(left), workers or sizing.worker_count(left, chosen.device))
                with local_cluster(number, token, store.scratch_folder(place)) as cluster:
                    _run(left, cluster, ledger, time_limit)
        finally:
            for order in orders:
                _tidy(order.out)
            if left:
                ledger.publish()
    return Cohort(ledger.rows, ledger.skipped, place)


class _Ledger:
    """The table as it fills, and the progress that is reported from it."""

    def __init__(self, out: Path, rows: list[TableRow], on_progress: OnTally | None) -> None:
        self.rows, self.skipped, self.workers = rows, 0, 0
        self._out, self._on_progress = out, on_progress
        self._by_number = {row["row"]: row for row in rows}
        self._finished = self._failed = self._timed = 0
        self._began = self._last_timed = self.publish_at = monotonic()

    def without_current(self, orders: Sequence[Order]) -> list[Order]:
        """Inputs that were touched or moved are left to the workers, which compare their content."""
        left, digest = [], cache(stamp_digest)
        for order in orders:
            found = records.whole_result(order)
            if found and found[0].stamps == records.inputs_digest(order, digest):
                self.skipped += 1
                self.enter(order.number, table.result_cells(order.out, *found))
            else:
                left.append(order)
        self._began = monotonic()
        return left

    def enter(self, number: int, cells: TableRow, *, is_timed: bool = False) -> None:
        row = self._by_number[number]
        row |= cells
        self._finished += 1
        self._failed += row["status"] in FAILURES
        if is_timed:
            self._timed, self._last_timed = self._timed + 1, monotonic()
        self.tell(row)

    def tell(self, row: TableRow | None = None) -> None:
        if not self._on_progress:
            return
        seconds_left = None
        if self._timed >= max(self.workers, 1):  # the first rows all end together
            pace = (self._last_timed - self._began) / self._timed
            seconds_left = max(0.0, pace * (len(self.rows) - self._finished) - (monotonic() - self._last_timed))
        self._on_progress(Tally(self._finished, len(self.rows), self._failed, self.workers, seconds_left, row))

    def restart_clock(self) -> None:
        self._began = monotonic()

    def publish(self) -> None:
        began = monotonic()
        table.publish(self._out, self.rows)
        self.publish_at = monotonic() + max(_PUBLISH_EVERY_SECONDS, 200 * (monotonic() - began))


def _run(orders: Sequence[Order], cluster: Cluster, ledger: _Ledger, limit_minutes: float) -> None:
    for ended in cluster.run(orders, limit_minutes):
        if not ledger.workers and cluster.workers and not ended:  # a queue's wait says nothing about the pace
            ledger.restart_clock()
        ledger.workers = cluster.workers
        if ended:
            order, answer = ended
            ledger.skipped += answer.was_current
            cells = answer.cells or table.error_cells(str(answer.error))
            ledger.enter(order.number, cells, is_timed=not (answer.error or answer.was_current))
        else:
            ledger.tell()
        if monotonic() > ledger.publish_at:
            with suppress(InputError):  # a disk may have room again by the end
                ledger.publish()


def _model_paths(model: FilePath | Sequence[FilePath] | None) -> list[Path]:
    """A bad one would fail every row."""
    for source in inputs.listed(model):
        if not isinstance(source, str | os.PathLike):
            raise InputError("A batch's workers read the model themselves; give its file's path.")
        extras.require("models")
        read_model(source)
    return [Path(source).absolute() for source in inputs.listed(model)]


def _tidy(place: Path) -> None:
    """Remove what a killed worker left, and the folder if that was all."""
    with suppress(OSError, InputError):
        if any(name.startswith(".guidedmorph-") for name in os.listdir(place)):
            folder.finish_swap(place)
            folder.remove_drafts(place)
            folder.remove_probes(place)
        place.rmdir()
