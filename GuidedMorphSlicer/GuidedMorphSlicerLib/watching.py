"""Observing a set of nodes that changes."""

from collections.abc import Callable

from GuidedMorphSlicerLib.vtk_bridge import Node


class Watch:
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._tags: dict[tuple[Node, int], int] = {}

    def only(self, events: set[tuple[Node, int]]) -> None:
        """Call the action on these (node, event) pairs, and no longer on any other."""
        for node, event in self._tags.keys() - events:
            node.RemoveObserver(self._tags.pop((node, event)))
        for node, event in events - self._tags.keys():
            self._tags[node, event] = node.AddObserver(event, lambda *_event: self._action())
