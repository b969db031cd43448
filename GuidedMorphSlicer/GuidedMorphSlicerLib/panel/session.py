"""What the sections share: the scene, the one running task, and the way from a click to a redrawn panel."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import vtk

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib import visits
from GuidedMorphSlicerLib.errors import Cancelled, WorkerError
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.jobs import Job
from GuidedMorphSlicerLib.logic import Logic
from GuidedMorphSlicerLib.panel import words
from GuidedMorphSlicerLib.panel.state import OF_SCAN, State
from GuidedMorphSlicerLib.results import scans_of
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene
from GuidedMorphSlicerLib.watching import Watch

if TYPE_CHECKING:
    from GuidedMorphSlicerLib.panel.view import View

_POLL_MS = 25
_FIRST, _LAST = 100.0, -100.0  # observer priorities, on either side of those of Slicer's node selectors


class Pollable(Protocol):
    def poll(self) -> bool: ...
    def cancel(self) -> None: ...
    def result(self) -> Any: ...


@dataclass
class Task:
    section: Section
    job: Pollable
    progress: Callable[[], tuple[str, float | None]]  # a sentence, and the share done if it is known
    then: Callable[[Any], None]
    patience_s: float = 0.0  # before its progress is shown
    refused: Callable[[InputError], None] | None = None  # in place of showing the sentence
    began_s: float = field(default_factory=time.monotonic)


class Section:
    """Presents one part of the panel. It connects its widgets once, and fills them in `refresh`."""

    message_label: str  # where its actions' errors appear
    box = ""  # the widget that holds it, if only some purposes have it

    def __init__(self, session: Session) -> None:
        self.session, self.view, self.state, self.logic = session, session.view, session.state, session.logic
        self.say("")
        self.connect()

    @property
    def is_offered(self) -> bool:
        return self.box not in self.state.purpose.hidden

    def connect(self) -> None:
        raise NotImplementedError

    def refresh(self) -> None:
        raise NotImplementedError

    def options(self) -> dict[str, object]:
        """Its share of the arguments of `Logic.start`."""
        return {}

    @property
    def why_unready(self) -> str:
        """What a registration still needs from it."""
        return ""

    def events(self) -> set[tuple[Node, int]]:
        """Those after which it must be refreshed."""
        return set()

    def registered(self) -> None:
        """A registration from the panel has just become the state's result."""

    def stop_placing(self) -> None:
        """Give up the place mode, since another section needs it."""

    def release(self) -> None:
        """Let go of the scene's nodes, since the scene or the panel is closing."""

    def on(self, name: str, action: Callable[..., None]) -> None:
        self.view.on(name, lambda *values: self.session.act(self, lambda: action(*values)))

    def on_node(self, name: str, role: str) -> None:
        self.on(name, lambda node: self.state.choose(role, node))

    def say(self, text: str, tone: str = "info", details: str = "") -> None:
        self.view.show_note(self.message_label, text, tone, details)


class Session:
    def __init__(self, logic: Logic, scene: Scene, view: View, sections: Sequence[type[Section]]) -> None:
        self.logic, self.scene, self.view, self.state = logic, scene, view, State(scene)
        self.task: Task | None = None
        self.is_shown = True
        self._depth = 0  # above zero, a widget's signal is the echo of a change of ours
        self._removing: list[Node] = []
        self._is_relisting = False
        self._watch = Watch(self.refresh_soon)
        self._poller = view.timer(_POLL_MS, self._poll)
        self._later = view.timer(0, self.refresh)
        self.sections = [kind(self) for kind in sections]
        self._tags = [
            scene.AddObserver(scene.NodeAboutToBeRemovedEvent, self._before_removal, _FIRST),
            scene.AddObserver(scene.NodeRemovedEvent, self._after_removal, _LAST),
            scene.AddObserver(scene.StartCloseEvent, self._release, _FIRST),
            scene.AddObserver(scene.NodeAddedEvent, self.refresh_soon),
            scene.AddObserver(scene.EndBatchProcessEvent, self.refresh_soon),
        ]
        for event in (scene.EndImportEvent, scene.EndCloseEvent):
            self._tags.append(scene.AddObserver(event, lambda *_: self._relist(True), _FIRST))
            self._tags.append(scene.AddObserver(event, lambda *_: self._relist(False), _LAST))
        self.refresh()

    def section[Kind: Section](self, kind: type[Kind]) -> Kind:
        return next(section for section in self.sections if isinstance(section, kind))

    @property
    def offered(self) -> list[Section]:
        """The sections that the purpose has."""
        return [section for section in self.sections if section.is_offered]

    @property
    def why_busy(self) -> str:
        return _("Wait for the running job, or cancel it.") if self.task else ""

    @property
    def why_no_scans(self) -> str:
        if self.state.is_for_phases:
            if not self.state.node("fixed"):
                return _("Choose a series or its first phase, or load the sample data.")
            is_enough = self.state.node("moving") or visits.is_series(self.state.node("fixed"))
            return "" if is_enough else _("Choose the second phase.")
        first, second = self.state.purpose.scan_order
        if not self.state.node(first):
            return _("Choose the {scan}, or load the sample data.").format(scan=words.SCANS[first])
        return "" if self.state.node(second) else _("Choose the {scan}.").format(scan=words.SCANS[second])

    @property
    def why_no_result(self) -> str:
        return "" if self.state.node("result") else _("Register two scans first.")

    def act(self, section: Section, action: Callable[[], None]) -> None:
        """Do what the user asked. A selector whose node is deleted moves to a neighbour, which is nobody's choice."""
        if not (self._depth or self._removing or self._is_relisting or self.scene.IsBatchProcessing()):
            section.say("")
            try:
                self.attempt(section, action)
            finally:
                self.refresh()

    def attempt(self, section: Section, action: Callable[[], None]) -> None:
        """Whatever goes wrong becomes a sentence in that section. Nothing is logged but a fault of our own."""
        self._depth += 1
        try:
            action()
        except Cancelled as error:
            section.say(str(error))
        except (InputError, WorkerError) as error:
            section.say(str(error), "failed", getattr(error, "details", ""))
        except Exception:
            sentence = _("GuidedMorph met a fault of its own; try again, and report it if it happens again.")
            section.say(sentence, "failed", traceback.format_exc())
            raise
        finally:
            self._depth -= 1

    def run(self, task: Task) -> None:
        self.task = task
        self._poller.run(True)

    def run_job(self, section: Section, job: Job, then: Callable[[Node], None]) -> None:
        self.run(Task(section, job, lambda: (words.STEPS.get(job.step, job.step), job.share_done), then))

    def cancel(self) -> None:
        if task := self.task:
            self.task = None
            task.job.cancel()

    def clear_messages(self) -> None:
        for section in self.sections:
            section.say("")

    def set_shown(self, is_shown: bool) -> None:
        self.is_shown = is_shown
        self.refresh()

    def refresh_soon(self, *_event: object) -> None:
        self._later.run(True)

    def refresh(self) -> None:
        self._later.run(False)
        if self._depth or self.scene.IsBatchProcessing():
            return  # each ends with a refresh
        events = self._events_to_follow()
        with suppress(InputError):  # the sections give the reason
            self.view.set_purpose(self.state.purpose_name, self.state.purpose.hidden)
            events = events.union(*(section.events() for section in self.offered))
        self._watch.only(events)
        for section in self.sections:
            self.attempt(section, section.refresh)

    def close(self) -> None:
        self.logic.worker.close()  # first, or cancelling a job would start another worker
        self._release()
        self._depth += 1  # for good: the widgets may outlive us
        self._watch.only(set())
        for tag in self._tags:
            self.scene.RemoveObserver(tag)
        self.view.close()

    def _poll(self) -> None:
        task = self.task
        self._poller.run(task is not None)
        if task and not self._depth and not self.scene.IsBatchProcessing():
            self.task = None  # so that a job that raises is not polled again
            try:
                self.attempt(task.section, lambda: self._advance(task))
            finally:
                if self.task is not task:
                    self.refresh()

    def _advance(self, task: Task) -> None:
        if not task.job.poll():
            self.task = task
            self.show_progress()
            return
        try:
            outcome = task.job.result()
        except InputError as error:
            if not task.refused:
                raise
            task.refused(error)
        else:
            task.then(outcome)

    def show_progress(self) -> None:
        task = self.task if self.task and time.monotonic() - self.task.began_s >= self.task.patience_s else None
        text, share_done = task.progress() if task else ("", 0.0)
        self.view.set_visible("progressBox", task is not None)
        self.view.show_progress("progressBar", share_done)
        self.view.show_note("progressText", text)

    def _events_to_follow(self) -> set[tuple[Node, int]]:
        """Choices that are made from the console, and edits that can outdate the result."""
        holder, result = self.state.parameter_node, self.state.node("result")
        events = {(holder, vtk.vtkCommand.AnyEvent)} if holder else set()
        if result:
            events.add((result, result.TransformModifiedEvent))
            for scan in scans_of(result):
                kinds = vtk.vtkCommand.ModifiedEvent, scan.ImageDataModifiedEvent, scan.TransformModifiedEvent
                events |= {(scan, kind) for kind in kinds}
        return events

    @vtk.calldata_type(vtk.VTK_OBJECT)  # type: ignore[untyped-decorator]
    def _before_removal(self, _scene: Scene, _event: str, node: Node) -> None:
        self._removing.append(node)
        for scan in OF_SCAN:
            if node is self.state.node(scan):
                self.state.forget(scan)
                self.clear_messages()

    def _after_removal(self, *_event: object) -> None:
        del self._removing[-1:]
        self.refresh_soon()

    def _relist(self, is_relisting: bool) -> None:
        """Once a scene has loaded, and batch processing is over, each selector drops its nodes and reports None."""
        self._is_relisting = is_relisting

    def _release(self, *_event: object) -> None:
        self.cancel()
        self.clear_messages()
        for section in self.sections:
            self.attempt(section, section.release)
