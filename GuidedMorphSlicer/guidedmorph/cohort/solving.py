"""Registering one row in an engine, and recording what it was made from. Importing this module imports torch."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import torch

from guidedmorph.cohort import records, store, table
from guidedmorph.cohort.types import Answer, Order, TableRow
from guidedmorph.errors import InputError
from guidedmorph.io.fingerprints import code_digest, content_digest, stamp_digest
from guidedmorph.job import read_job
from guidedmorph.progress import Steps
from guidedmorph.reporting.pair_page import thumbnail
from guidedmorph.result import Result
from guidedmorph.running import run

_RELEASE = code_digest()


def register(order: Order, token: str, release: str, slot: int) -> Answer:
    """`token` and `release` are the batch's. `slot` counts this worker's engines from 0, and picks the GPU."""
    if release != _RELEASE:
        return Answer(error="A worker has another release than the batch; install the same for both.", is_fatal=True)
    if not store.is_claimed_by(order.out.parent, token):
        unseen = "A worker does not see the output folder; choose one that has the same path on every node."
        return Answer(error=unseen, is_fatal=True)
    began = perf_counter()
    _reset_peak_memory()
    # Taken before the reading, so that an input which changes meanwhile is not taken for the one that was used.
    stamps, content = (records.inputs_digest(order, digest) for digest in (stamp_digest, content_digest))
    if (found := records.whole_result(order)) and found[0].content == content:
        records.write_record(order, replace(found[0], stamps=stamps))
        return Answer(table.result_cells(order.out, *found), was_current=True)

    def check_claim(*_: object) -> None:
        if not store.is_claimed_by(order.out.parent, token):
            raise InputError("Its batch was stopped; run the batch again.")

    records.remove_remains(order)
    steps = Steps(check_claim)
    with steps("read"):
        job = read_job(**order.options, out=order.out, inherits=False)  # one manifest gives one result
    if job.settings.device in ("auto", "cuda") and torch.cuda.is_available():
        torch.cuda.set_device(slot % torch.cuda.device_count())

    def record(draft: Path, result: Result) -> None:
        """Before the result is put in place, so that no kill leaves a whole result without its record."""
        picture = ""
        with suppress(ArithmeticError, LookupError, ValueError):  # scans too odd to draw still have their result
            picture = thumbnail(result, job.pair.fixed, job.pair.moving)
        check_claim()
        files = records.file_stamps(draft, result.report["files"])
        seconds = perf_counter() - began
        made = records.Record(order.recipe, stamps, content, files, result.report["seconds"], seconds, _peak_mb())
        records.write_record(order, made)
        cells.update(table.result_cells(order.out, made, result.report))
        with store.replacing_in(order.out.parent, store.row_file(order.out, records.THUMBNAIL)) as scratch:
            scratch.write_text(picture, "ascii")

    cells: TableRow = {}
    run(job, steps, record)
    return Answer(cells)


def _reset_peak_memory() -> None:
    """Only Linux can. Elsewhere a row's peak is that of its engine so far."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def _peak_mb() -> float:
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    elif sys.platform == "win32":  # noqa: RET505 (mypy understands only this form)
        import psutil

        return psutil.Process().memory_info().peak_wset / 1e6
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
