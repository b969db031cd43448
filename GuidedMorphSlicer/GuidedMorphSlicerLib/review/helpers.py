"""The nodes and observers that live only as long as a review."""

from GuidedMorphSlicerLib.vtk_bridge import Node, Scene
from GuidedMorphSlicerLib.watching import Observers


class Helpers(Observers):
    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self.scene = scene
        self.nodes: list[Node] = []

    def add(self, node: Node, name: str = "GuidedMorph review") -> Node:
        """The node is never saved, and stays out of selectors and of the Data module."""
        node.SetName(name)
        node.SetSaveWithScene(False)
        node.SetHideFromEditors(True)
        self.scene.AddNode(node)
        self.nodes.append(node)
        return node

    def remove(self) -> None:
        self.stop_observing()
        while self.nodes:
            node = self.nodes.pop()  # newest first, so a node leaves before those that it refers to
            if self.scene.IsNodePresent(node):  # a display node may have left with its owner
                self.scene.RemoveNode(node)
