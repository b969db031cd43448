"""Work that runs outside Slicer's process, and ends as nodes in the scene."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from guidedmorph.progress import Progress
from GuidedMorphSlicerLib.errors import Cancelled
from GuidedMorphSlicerLib.turns import take_turn, wait_for
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene
from GuidedMorphSlicerLib.worker import Call, Worker
from GuidedMorphSlicerLib.writing import all_or_nothing


class Job:
    """Call `poll` from a timer until it is true, then `result`. The scene changes in `result` and nowhere else."""

    def __init__(
        self,
        worker: Worker,
        call: Call,
        inputs: Sequence[Node],
        add_nodes: Callable[[dict[str, Any]], Node],
        on_progress: Progress | None,
        prepare_nodes: Callable[[dict[str, Any]], Iterator[None]] = lambda _answer: iter(()),
    ) -> None:
        """The steps of `prepare_nodes` are taken in turns, and leave the scene alone."""
        self._prepare_nodes = prepare_nodes
        self._preparing: Iterator[None] | None = None
        self.step = "load"  # until the worker is warm; then the engine's steps
        self.share_done = 0.0
        self._worker, self._call = worker, call
        self._scene: Scene = inputs[0].GetScene() if inputs else None
        self._inputs = inputs
        self._add_nodes, self._on_progress = add_nodes, on_progress
        self._node: Node | None = None

    def poll(self) -> bool:
        """Whether the job has ended, well or not. Reports new steps to `on_progress`, and never waits."""
        if self._node is not None:
            return True
        self._worker.poll()
        while self._call.progress:
            self.step, self.share_done = self._call.progress.popleft()
            if self._on_progress:
                self._on_progress(self.step, self.share_done)
        if not all(self._scene.IsNodePresent(node) for node in self._inputs):
            self._stop("The job was stopped because one of its inputs left the scene.")
        if self._call.error or self._call.answer is None:
            return self._call.done
        self._preparing = self._preparing or self._prepare_nodes(self._call.answer)
        try:
            return take_turn(self._preparing)
        except BaseException:
            self.cancel()  # or the next poll would take half-made nodes for finished ones
            raise

    def then(self, action: Callable[[Node], None]) -> None:
        """Let `action` add more nodes, once it is given the main one."""
        add_nodes = self._add_nodes

        def add_all(answer: dict[str, Any]) -> Node:
            with all_or_nothing(self._scene):
                node = add_nodes(answer)
                action(node)
            return node

        self._add_nodes = add_all

    def cancel(self) -> None:
        """Stop, unless the result has already been taken."""
        self._stop("The job was cancelled.")

    def result(self) -> Node:
        """Wait for the job, add its nodes and return the main one; or raise InputError, WorkerError or Cancelled."""
        wait_for(self.poll, self.cancel)
        if self._node is None:
            if self._call.error:
                raise self._call.error
            assert self._call.answer is not None
            self._node = self._add_nodes(self._call.answer)
            self._call.answer, self.share_done = {}, 1.0
        return self._node

    def _stop(self, sentence: str) -> None:
        if self._node is None and not self._call.error:
            self._call.error = Cancelled(sentence)
            self._worker.cancel(self._call)
            self._call.answer = None
