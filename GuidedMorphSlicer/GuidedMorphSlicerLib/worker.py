"""Slicer's handle on the worker process. Nothing here needs a thread, since Slicer's Python threads stall when idle."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib import wire
from GuidedMorphSlicerLib.errors import Cancelled, WorkerError
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.turns import take_turn

_BUSY = _("Another GuidedMorph job is still running; wait for it or cancel it, and try again.")
_DIED = _(
    "The registration stopped unexpectedly, most often for lack of memory; "
    "close other programs or crop the scans, and try again."
)
_NO_DISK = _("The scans could not be written to the temporary folder; free some disk space and try again.")
_NO_START = _("The registration process could not be started; check that Slicer's Python can run, and try again.")
_EXIT_WAIT_S = 0.4


def default_command() -> list[str]:
    # The application puts PythonSlicer on the PATH; on the slicer-core wheel we are in an ordinary Python.
    in_application = hasattr(sys.modules.get("slicer"), "app")
    python = (in_application and shutil.which("PythonSlicer")) or sys.executable
    return [python, str(Path(__file__).with_name("worker_main.py"))]


class Call:
    """One request: its progress so far, and then its answer or its error."""

    def __init__(self) -> None:
        self.progress: deque[tuple[str, float]] = deque()  # steps that nobody has taken yet
        self.answer: dict[str, Any] | None = None
        self.error: Exception | None = None

    @property
    def done(self) -> bool:
        return self.answer is not None or self.error is not None


class _Process:
    """One life of the worker, with the private folder that ends with it."""

    def __init__(self, command: Sequence[str]) -> None:
        self.pid: int | None = None  # PythonSlicer is a launcher, so the solver is not the process that we start
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self.folder = Path(tempfile.mkdtemp(prefix="guidedmorph-"))
        (self.folder / "events.jsonl").touch()
        self._read_bytes = 0
        options: dict[str, Any] = {"start_new_session": True}  # Ctrl-C in a terminal is for the caller to handle
        if sys.platform == "win32":
            options = {"creationflags": subprocess.CREATE_NO_WINDOW}
        try:
            self._child = subprocess.Popen(
                [*command, str(self.folder)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                **options,
            )
        except OSError:
            self._output.close()
            shutil.rmtree(self.folder)
            raise

    @property
    def alive(self) -> bool:
        return self._child.poll() is None and (self.folder / "events.jsonl").exists()

    def send(self, **request: str) -> None:
        assert self._child.stdin
        with suppress(OSError):  # a worker that has died is reported by the next poll
            self._child.stdin.write(json.dumps(request).encode("ascii") + b"\n")

    def new_events(self) -> list[dict[str, Any]]:
        try:
            with (self.folder / "events.jsonl").open("rb") as events:
                events.seek(self._read_bytes)
                whole_lines = [line for line in events if line.endswith(b"\n")]
        except FileNotFoundError:
            return []
        self._read_bytes += sum(map(len, whole_lines))
        return [json.loads(line) for line in whole_lines]

    def last_words(self) -> str:
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 4000))
        return f"Exit status {self._child.poll()}\n{self._output.read().decode(errors='replace')}"

    def end(self) -> None:
        assert self._child.stdin
        if self.pid and self._child.poll() is None:
            with suppress(OSError):
                os.kill(self.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        self._child.stdin.close()
        try:
            self._child.wait(_EXIT_WAIT_S)
        except subprocess.TimeoutExpired:
            self._child.kill()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(_EXIT_WAIT_S)
        self._output.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class Worker:
    """Runs one call at a time, and stays warm between calls."""

    def __init__(self, command: Sequence[str] | None = None) -> None:
        self.ready: dict[str, str] | None = None  # once warm: the `torch` version, `device` and `engine` folder
        self.failure: WorkerError | None = None  # why the last process ended, until another is started
        self.had_loaded = False  # whether that process got as far as being ready
        self._command = command
        self._process: _Process | None = None
        self._call: Call | None = None
        self._unsent: Iterator[None] | None = None  # the steps that are left of sending the request
        self._unread: Iterator[None] | None = None  # and of reading the answer

    def warm(self) -> None:
        """Start the process unless it is running, and return at once."""
        self.poll()
        if self._process:
            return
        try:
            self._process = _Process(self._command or default_command())
        except OSError as error:
            raise WorkerError(_NO_START, repr(error)) from None
        self._end_process = weakref.finalize(self, self._process.end)  # also runs when Python exits
        self.failure = None

    def submit(self, task: str, request: dict[str, Any], prepare: Callable[[], bool] | None = None) -> Call:
        """With `prepare`, each poll calls that until it is true, and only then is the request sent, in turns."""
        self.warm()
        if self._call:
            raise WorkerError(_BUSY)
        call = Call()
        if prepare:
            call.progress.append(("prepare", 0.0))
            self._unsent = self._sending(task, request, prepare)
        else:
            list(self._sending(task, request))
        self._call = call
        return call

    def poll(self) -> None:
        """Take in what the process has said, without waiting for more."""
        process = self._process
        if not process:
            return
        was_alive = process.alive  # asked first, so that no last event is missed
        for event in process.new_events():
            if "pid" in event:
                process.pid = event["pid"]
            elif "ready" in event:
                self.ready = event["ready"]
            elif "failed" in event:
                self._fail(WorkerError(event["failed"], event["details"]))
                return
            elif self._call:
                self._advance(self._call, event, process.folder / "job")
        if not was_alive:
            self._fail(WorkerError(_DIED, process.last_words()))
            return
        try:
            if self._unsent and take_turn(self._unsent):
                self._unsent = None
        except WorkerError as error:
            self._fail(error)
        if self._unread and take_turn(self._unread):
            self._unread = None

    def cancel(self, call: Call) -> None:
        """End the call now. A solve cannot be interrupted, so its process is replaced."""
        if call is self._call and self._unsent:
            self._call = self._unsent = None  # the process has not heard of it
        self.poll()
        if call is self._call:
            self.close()
            self.warm()

    def close(self) -> None:
        """End the process and remove its folder. The next call starts another."""
        call, self._call = self._call, None
        if call and not call.done:
            call.error = Cancelled(_("The job was cancelled."))
        if self._process:
            self._end_process()
        self._process = self.ready = self._unsent = self._unread = None

    def _sending(self, task: str, request: dict[str, Any], prepare: Callable[[], bool] | None = None) -> Iterator[None]:
        while prepare and not prepare():
            yield
        assert self._process
        folder = self._process.folder / "job"
        try:
            folder.mkdir(exist_ok=True)
            yield from wire.writing(folder / "request.json", request)
        except BaseException as error:
            shutil.rmtree(folder, ignore_errors=True)
            if isinstance(error, OSError):
                raise WorkerError(_NO_DISK, repr(error)) from None
            raise
        self._process.send(task=task, folder=folder.name)

    def _advance(self, call: Call, event: dict[str, Any], folder: Path) -> None:
        if "step" in event:
            call.progress.append((event["step"], event["share_done"]))
        else:
            self._unread = self._reading(call, event, folder)

    def _reading(self, call: Call, event: dict[str, Any], folder: Path) -> Iterator[None]:
        answer: dict[str, Any] = {}
        try:
            if "refused" in event:
                call.error = InputError(event["refused"])
            else:
                yield from wire.reading(folder / "answer.json", answer)
                call.answer = answer
        except (MemoryError, OSError) as error:
            call.error = WorkerError(_DIED, repr(error))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        self._call = None

    def _fail(self, error: WorkerError) -> None:
        """A process that has failed is not trusted with another call."""
        self.failure, self.had_loaded = error, self.ready is not None
        if self._call:
            self._call.error = error
        self.close()


shared_worker = Worker()
"""Serves every logic object that is not given a worker, so that the panel and the console keep one process warm."""
