"""The nodes and observers that live only as long as a review."""

from collections.abc import Callable
from typing import Any

from GuidedMorphSlicerLib.vtk_bridge import Node, Scene


class Helpers:
    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.nodes: list[Node] = []
        self._observers: list[tuple[Any, int]] = []

    def add(self, node: Node, name: str = "GuidedMorph review") -> Node:
        """The node is never saved, and stays out of selectors and of the Data module."""
        node.SetName(name)
        node.SetSaveWithScene(False)
        node.SetHideFromEditors(True)
        self.scene.AddNode(node)
        self.nodes.append(node)
        return node

    def observe(self, subject: Any, event: int, action: Callable[[], object]) -> None:
        self._observers.append((subject, subject.AddObserver(event, lambda *_: action())))

    def stop_observing(self) -> None:
        while self._observers:
            subject, tag = self._observers.pop()
            subject.RemoveObserver(tag)

    def remove(self) -> None:
        self.stop_observing()
        while self.nodes:
            node = self.nodes.pop()  # newest first, so a node leaves before those that it refers to
            if self.scene.IsNodePresent(node):  # a display node may have left with its owner
                self.scene.RemoveNode(node)
