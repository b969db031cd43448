"""Observing nodes, and letting go of them again."""

from collections.abc import Callable

from GuidedMorphSlicerLib.vtk_bridge import Node


class Observers:
    """Each with its own action."""

    def __init__(self) -> None:
        self._tags: list[tuple[Node, int]] = []

    def observe(self, subject: Node, event: int, action: Callable[[], object]) -> None:
        self._tags.append((subject, subject.AddObserver(event, lambda *_event: action())))

    def stop_observing(self) -> None:
        while self._tags:
            subject, tag = self._tags.pop()
            subject.RemoveObserver(tag)


class Watch:
    """One action, for a set of events that changes."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._tags: dict[tuple[Node, int], int] = {}

    def only(self, events: set[tuple[Node, int]]) -> None:
        """Call the action on these (node, event) pairs, and no longer on any other."""
        for node, event in self._tags.keys() - events:
            node.RemoveObserver(self._tags.pop((node, event)))
        for node, event in events - self._tags.keys():
            self._tags[node, event] = node.AddObserver(event, lambda *_event: self._action())
