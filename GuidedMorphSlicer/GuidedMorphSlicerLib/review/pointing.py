"""The marker of a finding, and the clicks that choose one."""

from collections.abc import Callable, Sequence

import numpy as np
import slicer
import vtk

from guidedmorph.geometry.space import Array
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.mouse import Mouse, is_keeping_place_mode, keeping_place_mode
from GuidedMorphSlicerLib.review.helpers import Helpers
from GuidedMorphSlicerLib.review.views import View
from GuidedMorphSlicerLib.vtk_bridge import Node

_FOUND, _FLAGGED = (0.2, 1.0, 1.0), (1.0, 0.3, 0.2)


class Marker:
    """Ticks around a point in one view, which leave the tissue between them visible."""

    def __init__(self, helpers: Helpers, view: View) -> None:
        self.node = _point_list(helpers, [view], _("Finding"))
        self.node.SetLocked(True)

    def show(self, point_ras: Array | None, flag: str = "") -> None:
        self.node.RemoveAllControlPoints()
        if point_ras is not None:
            self.node.GetDisplayNode().SetSelectedColor(_FLAGGED if flag else _FOUND)
            self.node.SetNthControlPointLabel(self.node.AddControlPoint(point_ras.tolist()), flag)


class Clicks:
    """Slicer's own point placement, which is how a click reaches the scene. It ends when the mouse gets another job.

    The list and its points stay after a click and after the end, since Slicer's widget is still using them then.
    """

    def __init__(
        self,
        helpers: Helpers,
        views: Sequence[View],
        on_click: Callable[[str, Array], object],
        on_end: Callable[[], None],
    ) -> None:
        self._scene, self._views, self._on_click, self._on_end = helpers.scene, views, on_click, on_end
        self._node = _point_list(helpers, views, _("Click a finding"))
        self._node.GetDisplayNode().SetPointLabelsVisibility(False)
        self._mouse = mouse = Mouse(self._scene)
        self._before: tuple[str | None, str | None, int] | None = None
        helpers.observe(self._node, self._node.PointPositionDefinedEvent, self._clicked)
        helpers.observe(mouse.interaction, mouse.interaction.InteractionModeChangedEvent, self._check)
        helpers.observe(mouse.selection, vtk.vtkCommand.ModifiedEvent, self._check)

    @property
    def active(self) -> bool:
        return self._before is not None

    def start(self) -> None:
        if self.active:
            return
        before = *self._mouse.aim, self._mouse.interaction.GetPlaceModePersistence()
        self._node.RemoveAllControlPoints()
        self._mouse.place_in(self._node)
        self._before = before

    def stop(self) -> None:
        before, self._before = self._before, None
        if before and self._mouse.aim[0] in (self._node.GetID(), None):
            self._mouse.stop_placing()
            self._mouse.interaction.SetPlaceModePersistence(before[2])
            self._mouse.aim_at(*before[:2])

    def _check(self) -> None:
        if self.active and not (is_keeping_place_mode() or self._mouse.is_placing_in(self._node)):
            self.stop()
            self._on_end()

    def _clicked(self) -> None:
        index = self._node.GetNumberOfControlPoints() - 1
        self._node.SetNthControlPointVisibility(index, False)
        crosshair = self._scene.GetFirstNodeByClass("vtkMRMLCrosshairNode")
        under_mouse = crosshair.GetCursorPositionXYZ([0.0] * 3) if crosshair else None
        for view in self._views:
            if view.slice is under_mouse and view.is_ours:
                self._on_click(view.name, np.array(self._node.GetNthControlPointPositionWorld(index)))


def _point_list(helpers: Helpers, views: Sequence[View], name: str) -> Node:
    display = helpers.add(slicer.vtkMRMLMarkupsFiducialDisplayNode())
    display.SetGlyphType(display.StarBurst2D)
    display.SetGlyphScale(9)
    display.SetSelectedColor(_FOUND)
    for view in views:
        display.AddViewNodeID(view.slice.GetID())
    node = slicer.vtkMRMLMarkupsFiducialNode()
    node.SetAndObserveDisplayNodeID(display.GetID())  # first, or the Markups logic adds one that would be saved
    with keeping_place_mode(helpers.scene):
        return helpers.add(node, name)
