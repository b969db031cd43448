"""Asking the worker about a model file. Slicer's own process cannot read one."""

from typing import Any

from GuidedMorphSlicerLib.turns import wait_for
from GuidedMorphSlicerLib.worker import Call, Worker


class ModelJob:
    """Call `poll` from a timer until it is true, then `result`."""

    def __init__(self, worker: Worker, call: Call) -> None:
        self._worker, self._call = worker, call

    def poll(self) -> bool:
        self._worker.poll()
        return self._call.done

    def cancel(self) -> None:
        self._worker.cancel(self._call)

    def result(self) -> dict[str, Any]:
        """Wait, and return the `purpose` and the `validation` figures; or raise InputError or WorkerError."""
        wait_for(self.poll, self.cancel)
        if self._call.error:
            raise self._call.error
        assert self._call.answer
        return {name: self._call.answer[name] for name in ("purpose", "validation")}
