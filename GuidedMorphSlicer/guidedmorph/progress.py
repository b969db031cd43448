"""Progress reports and the time that each step took."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter

type Progress = Callable[[str, float], None]
"""Called with the name of the step that begins and the share of the whole job done so far."""

_SHARE_DONE_AT_START = {
    "read": 0.0,
    "mask": 0.1,
    "start": 0.15,
    "rigid": 0.2,
    "affine": 0.22,
    "stage1": 0.25,
    "stage2": 0.45,
    "inverse": 0.75,
    "compare": 0.78,
    "warp": 0.8,
    "check": 0.88,
    "write": 0.92,
}


class Steps:
    """Announces each step of a job and times it."""

    def __init__(self, on_progress: Progress | None = None) -> None:
        self.seconds: dict[str, float] = {}
        self._on_progress = on_progress
        self._share_done = 0.0

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        self._share_done = max(self._share_done, _SHARE_DONE_AT_START[name])  # a step may run twice
        if self._on_progress:
            self._on_progress(name, self._share_done)
        began = perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + perf_counter() - began


class Parts:
    """Divides one job's progress evenly among the registrations that it runs in turn."""

    def __init__(self, on_progress: Progress | None, count: int) -> None:
        self._on_progress, self._count, self._begun = on_progress, count, 0

    def next(self) -> Steps:
        before = min(self._begun, self._count - 1)
        self._begun += 1
        report = self._on_progress
        return Steps(report and (lambda step, done: report(step, (before + done) / self._count)))
