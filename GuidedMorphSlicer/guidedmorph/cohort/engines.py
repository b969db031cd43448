"""The Dask task, which hands its row to a warm process of its own.

A pair that crashes or exhausts memory then takes no Dask worker with it, and never holds the GIL that the worker's
heartbeat needs. One that hangs can be ended, as a thread cannot. Nothing here imports torch.
"""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import count
from time import monotonic

from guidedmorph.cohort.types import Answer, Order

DIED = "Its worker died twice, which too little memory can cause; run the batch again, or register this pair alone."
_UNSTARTED = "Its process could not be started ({}); use fewer workers."
_LATE = "It was stopped after {:g} minutes; check that its files can be read, or raise --time-limit."

# One thread does the most work for a core, and makes a result independent of how many workers there are.
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")
# glibc would hand each large tensor back to the system, and page the next one in anew.
_ALLOCATOR = {"GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=2000000000:glibc.malloc.hugetlb=1"}


class Engines:
    """Those that one batch has in this process: one for each thread that works for it."""

    def __init__(self, duty: str = "register") -> None:
        self._duty = duty
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._busy: set[int] = set()
        self._is_closed = False
        self._lock = threading.Lock()

    def start(self, number: int) -> None:
        with self._lock:
            for slot in range(number):
                self._living(slot)

    def run(self, *request: object, limit_minutes: float) -> Answer:
        with self._lock:
            if self._is_closed:
                return Answer(error=DIED, has_died=True)
            slot = next(slot for slot in count() if slot not in self._busy)
            try:
                process = self._living(slot)
            except OSError as error:
                return Answer(error=_UNSTARTED.format(error.strerror), has_died=True)
            self._busy.add(slot)
        assert process.stdin and process.stdout
        limit_seconds, began = min(60 * limit_minutes, threading.TIMEOUT_MAX), monotonic()
        alarm = threading.Timer(limit_seconds, process.kill)
        alarm.start()
        try:
            process.stdin.write(pickle.dumps(request))
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            _end(process)
            if monotonic() - began >= limit_seconds:
                return Answer(error=_LATE.format(limit_minutes))
            return Answer(error=DIED, has_died=True)
        finally:
            alarm.cancel()
            self._busy.discard(slot)

    def keep_only(self, number: int) -> None:
        """End the others, to free their memory."""
        with self._lock:
            for slot in [slot for slot in self._processes if slot >= number]:
                _end(self._processes.pop(slot))

    def release_ended(self) -> None:
        with self._lock:
            for slot, process in list(self._processes.items()):
                if slot not in self._busy and process.poll() is not None:
                    _end(self._processes.pop(slot))

    def close(self) -> None:
        self._is_closed = True
        self.keep_only(0)

    def _living(self, slot: int) -> subprocess.Popen[bytes]:
        if slot in self._processes and self._processes[slot].poll() is not None:
            _end(self._processes.pop(slot))
        if slot not in self._processes:
            self._processes[slot] = subprocess.Popen(
                [sys.executable, "-P", "-m", "guidedmorph.cohort.engine", self._duty, str(slot)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # libraries name files there, and paths may identify a patient
                env=_environment(),
            )
        return self._processes[slot]


OF_BATCH: dict[str, Engines] = {}
"""By the batch's token."""


def register_row(order: Order, token: str, release: str, limit_minutes: float) -> Answer:
    """`release` is the digest of the code that sent the order."""
    for earlier in list(OF_BATCH.values()):  # a cluster's worker may serve batch after batch
        earlier.release_ended()
    return OF_BATCH.setdefault(token, Engines()).run(order, token, release, limit_minutes=limit_minutes)


def _environment() -> dict[str, str]:
    found = _ALLOCATOR | dict(os.environ) | dict.fromkeys(_THREADS, "1")
    found.pop("MALLOC_TRIM_THRESHOLD_", None)  # a nanny sets it, to the opposite end
    return found | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def _end(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()
