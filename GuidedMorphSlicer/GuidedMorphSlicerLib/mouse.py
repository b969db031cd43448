"""Slicer's place mode, which is how a click reaches the scene."""

from collections.abc import Iterator
from contextlib import contextmanager

from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

_keeping: list[Scene] = []


class Mouse:
    """Holds no state of its own: `interaction` has the mode, and `selection` the list that takes the points."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.interaction = scene.GetNodeByID("vtkMRMLInteractionNodeSingleton")
        self.selection = scene.GetNodeByID("vtkMRMLSelectionNodeSingleton")

    @property
    def aim(self) -> tuple[str | None, str | None]:
        """The ID and the class of the list that takes the points."""
        return self.selection.GetActivePlaceNodeID(), self.selection.GetActivePlaceNodeClassName()

    def aim_at(self, node_id: str | None, kind: str | None) -> None:
        self.selection.SetReferenceActivePlaceNodeClassName(kind)
        self.selection.SetActivePlaceNodeID(node_id if node_id and self._scene.GetNodeByID(node_id) else None)

    def is_placing_in(self, *lists: Node) -> bool:
        is_placing = self.interaction.GetCurrentInteractionMode() == self.interaction.Place
        return is_placing and self.aim[0] in [node.GetID() for node in lists]

    def place_in(self, points: Node) -> None:
        self.aim_at(points.GetID(), points.GetClassName())
        self.interaction.SetPlaceModePersistence(1)  # or Slicer would leave place mode after the first click
        self.interaction.SetCurrentInteractionMode(self.interaction.Place)

    def stop_placing(self) -> None:
        if self.interaction.GetCurrentInteractionMode() == self.interaction.Place:
            self.interaction.SetCurrentInteractionMode(self.interaction.ViewTransform)


@contextmanager
def keeping_place_mode(scene: Scene) -> Iterator[None]:
    """The Markups logic sends the user's next points to any new list."""
    mouse = Mouse(scene)
    aim, mode = mouse.aim, mouse.interaction.GetCurrentInteractionMode()
    _keeping.append(scene)
    try:
        yield
        mouse.aim_at(*aim)
        if mouse.interaction.GetCurrentInteractionMode() != mode:
            mouse.interaction.SetCurrentInteractionMode(mode)
    finally:
        _keeping.pop()


def is_keeping_place_mode() -> bool:
    """Whether the list that takes the user's points is about to be put back."""
    return bool(_keeping)
