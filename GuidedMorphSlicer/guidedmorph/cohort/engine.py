"""The process that takes one row after another. It ends when its input closes, so it never outlives its worker."""

import ctypes
import gc
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from guidedmorph.cohort.checking import Checker
from guidedmorph.cohort.types import Answer
from guidedmorph.errors import InputError

_IDLE_SECONDS = 30  # a cluster's worker has no other way to learn that the batch has gone


def serve(duty: str, slot: int) -> NoReturn:
    """`duty` is "register" or "check"."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # whatever a library prints must not pass for an answer
    requests: queue.Queue[tuple[Any, ...]] = queue.Queue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    work = Checker() if duty == "check" else _solver(slot)
    with suppress(queue.Empty):
        while True:
            answers.write(pickle.dumps(answer_of(work, *requests.get(timeout=_IDLE_SECONDS))))
            if duty == "register":
                _free_memory()
    os._exit(0)


def answer_of(work: Callable[..., Answer], *request: Any) -> Answer:
    """Whatever goes wrong costs one row."""
    try:
        return work(*request)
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


def _listen(requests: queue.Queue[tuple[Any, ...]]) -> NoReturn:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _solver(slot: int) -> Callable[..., Answer]:
    gc.set_threshold(500_000)  # as in the command line; each row is followed by a collection
    try:
        from guidedmorph.cohort.solving import register
    except (ImportError, OSError) as error:
        unloaded = f"A worker cannot load the solver ({error}); install guidedmorph in its environment."
        return lambda *_: Answer(error=unloaded, is_fatal=True)
    gc.freeze()
    return partial(register, slot=slot)


def _free_memory() -> None:
    gc.collect()
    if sys.platform == "linux":
        with suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
