"""The marker of a finding, and the clicks that choose one."""

from collections.abc import Callable, Sequence

import numpy as np
import slicer
import vtk

from guidedmorph.geometry.space import Array
from GuidedMorphSlicerLib.review.helpers import Helpers
from GuidedMorphSlicerLib.review.views import View
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

_FOUND, _FLAGGED = (0.2, 1.0, 1.0), (1.0, 0.3, 0.2)


class Marker:
    """A ring in one view, which leaves the tissue inside it visible."""

    def __init__(self, helpers: Helpers, view: View) -> None:
        self.node = _point_list(helpers, [view], "Finding", hidden=True)
        self.node.SetLocked(True)

    def show(self, point_ras: Array | None, flag: str = "") -> None:
        self.node.RemoveAllControlPoints()
        if point_ras is not None:
            self.node.GetDisplayNode().SetSelectedColor(_FLAGGED if flag else _FOUND)
            self.node.SetNthControlPointLabel(self.node.AddControlPoint(point_ras.tolist()), flag)


class Clicks:
    """Slicer's own point placement, which is how a click reaches the scene. It ends when the mouse gets another job."""

    def __init__(
        self, scene: Scene, views: Sequence[View], on_click: Callable[[str, Array], object], on_end: Callable[[], None]
    ) -> None:
        self._views, self._on_click = views, on_click
        self._helpers = Helpers(scene)
        # Not hidden, because the Markups toolbar must be able to select the list that points go into.
        self.node = _point_list(self._helpers, views, "Click a finding", hidden=False)
        self.node.GetDisplayNode().SetPointLabelsVisibility(False)
        self._selection = scene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
        self._mouse = scene.GetNodeByID("vtkMRMLInteractionNodeSingleton")
        self._list_before = self._selection.GetActivePlaceNodeID()
        self._kind_before = self._selection.GetActivePlaceNodeClassName()
        self._persistence_before = self._mouse.GetPlaceModePersistence()
        self._selection.SetReferenceActivePlaceNodeClassName(self.node.GetClassName())
        self._selection.SetActivePlaceNodeID(self.node.GetID())
        self._mouse.SetPlaceModePersistence(1)
        self._mouse.SetCurrentInteractionMode(self._mouse.Place)
        self._helpers.observe(self.node, self.node.PointPositionDefinedEvent, self._clicked)
        for subject, event in (
            (self._mouse, self._mouse.InteractionModeChangedEvent),
            (self._selection, vtk.vtkCommand.ModifiedEvent),
            (scene, scene.NodeRemovedEvent),
        ):
            self._helpers.observe(subject, event, on_end)

    @property
    def active(self) -> bool:
        return self._has_the_list() and self._mouse.GetCurrentInteractionMode() == self._mouse.Place

    def close(self) -> None:
        self._helpers.stop_observing()
        scene = self._helpers.scene
        if self._selection.GetActivePlaceNodeID() in (self.node.GetID(), None):
            if self._mouse.GetCurrentInteractionMode() == self._mouse.Place:
                self._mouse.SetCurrentInteractionMode(self._mouse.ViewTransform)
            self._mouse.SetPlaceModePersistence(self._persistence_before)
            self._selection.SetReferenceActivePlaceNodeClassName(self._kind_before)
            still_there = self._list_before and scene.GetNodeByID(self._list_before)
            self._selection.SetActivePlaceNodeID(self._list_before if still_there else None)
        self._helpers.remove()

    def _has_the_list(self) -> bool:
        present = self._helpers.scene.IsNodePresent(self.node)
        return bool(present) and self._selection.GetActivePlaceNodeID() == self.node.GetID()

    def _clicked(self) -> None:
        # The point is hidden, not removed: Slicer is still in the middle of placing it.
        index = self.node.GetNumberOfControlPoints() - 1
        self.node.SetNthControlPointVisibility(index, False)
        crosshair = self._helpers.scene.GetFirstNodeByClass("vtkMRMLCrosshairNode")
        under_mouse = crosshair.GetCursorPositionXYZ([0.0] * 3) if crosshair else None
        for view in self._views:
            if view.slice is under_mouse and view.is_ours:
                self._on_click(view.name, np.array(self.node.GetNthControlPointPositionWorld(index)))


def _point_list(helpers: Helpers, views: Sequence[View], name: str, hidden: bool) -> Node:
    display = helpers.add(slicer.vtkMRMLMarkupsFiducialDisplayNode())
    display.SetGlyphType(display.Circle2D)
    display.SetGlyphScale(5)
    display.SetSelectedColor(_FOUND)
    for view in views:
        display.AddViewNodeID(view.slice.GetID())
    node = slicer.vtkMRMLMarkupsFiducialNode()
    node.SetAndObserveDisplayNodeID(display.GetID())  # first, or the Markups logic adds one that would be saved
    return helpers.add(node, name, hidden=hidden)
