"""The process that registers one row after another. It ends when its input closes, so it never outlives its worker."""

import ctypes
import gc
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import NoReturn

from guidedmorph import __version__
from guidedmorph.cohort import records, store, table
from guidedmorph.cohort.types import Answer, Order, TableRow
from guidedmorph.errors import InputError
from guidedmorph.io.fingerprints import content_digest, stamp_digest
from guidedmorph.job import read_job
from guidedmorph.progress import Steps
from guidedmorph.result import Result

_IDLE_SECONDS = 30  # a cluster's worker has no other way to learn that the batch has gone


def serve(slot: int) -> NoReturn:
    """`slot` counts this worker's engines from 0, and picks the GPU."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # whatever a library prints must not pass for an answer
    requests: queue.Queue[tuple[Order, str, str]] = queue.Queue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    gc.set_threshold(500_000)  # as in the command line; each row is followed by a collection
    unloaded = _load_solver()
    with suppress(queue.Empty):
        while True:
            order, token, version = requests.get(timeout=_IDLE_SECONDS)
            broken = unloaded
            if version != __version__:
                broken = f"A worker has release {__version__} and the batch {version}; install the same for both."
            if not store.is_claimed_by(order.out.parent, token):
                broken = "A worker does not see the output folder; choose one that has the same path on every node."
            answers.write(pickle.dumps(Answer(error=broken, is_fatal=True) if broken else _answer(order, token, slot)))
            _free_memory()
    os._exit(0)


def _listen(requests: queue.Queue[tuple[Order, str, str]]) -> NoReturn:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _load_solver() -> str | None:
    try:
        import guidedmorph.running  # noqa: F401
    except (ImportError, OSError) as error:
        return f"A worker cannot load the solver ({error}); install guidedmorph in its environment."
    gc.freeze()
    return None


def _answer(order: Order, token: str, slot: int) -> Answer:
    try:
        return _register(order, token, slot)
    except InputError as error:
        return Answer(error=str(error))
    except Exception as error:
        if isinstance(error, MemoryError) or "out of memory" in str(error) or "can't allocate memory" in str(error):
            return Answer(
                error="There was too little memory for this pair; use fewer workers, or crop it.", has_died=True
            )
        # Its own words may hold a path.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "guidedmorph" in frame.filename]
        where = f"{type(error).__name__} at {Path(frames[-1].filename).name}:{frames[-1].lineno}"
        return Answer(error=f"GuidedMorph met a fault of its own ({where}); register this pair alone, and report that.")


def _register(order: Order, token: str, slot: int) -> Answer:
    import torch

    from guidedmorph.reporting.pair_page import thumbnail
    from guidedmorph.running import run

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
        job = read_job(**order.options, out=order.out)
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


def _free_memory() -> None:
    gc.collect()
    if sys.platform == "linux":
        with suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)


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


if __name__ == "__main__":
    serve(int(sys.argv[1]))
