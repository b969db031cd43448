"""Keeping outlines and points out of some views for a while.

Slicer saves a display node's views, and gives no notice before it does. So a limited display node carries its own list
in an attribute, from which it is restored, also in a reopened scene.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import ClassVar

from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

OWN_VIEWS = "GuidedMorph.OwnViews"
_NO_VIEW = "GuidedMorphNoView"  # an empty list would mean every view


class ViewLimits:
    """Several can hold at once, and be lifted in any order."""

    _holding: ClassVar[list[ViewLimits]] = []

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._barred: Mapping[Node, set[str]] = {}

    def bar(self, view_ids: Mapping[Node, set[str]]) -> None:
        """By node, the views that must not draw it. Replaces what this object barred before."""
        self._barred = view_ids
        self._holding[:] = [other for other in self._holding if other is not self] + [self] * bool(view_ids)
        every_view = all_view_ids(self._scene)
        for display in [node for node in self._scene.GetNodes() if node.IsA("vtkMRMLDisplayNode")]:
            node = display.GetDisplayableNode()
            _limit(display, {view for limits in self._holding for view in limits._barred.get(node, ())}, every_view)

    def lift(self) -> None:
        """Also lifts the limits that a scene was saved with."""
        self.bar({})


def all_view_ids(scene: Scene) -> list[str]:
    return [node.GetID() for node in scene.GetNodes() if node.IsA("vtkMRMLAbstractViewNode")]


def _limit(display: Node, barred: set[str], every_view: list[str]) -> None:
    kept = display.GetAttribute(OWN_VIEWS)
    if not (barred or kept):
        return
    now = list(display.GetViewNodeIDs())
    wanted = own = json.loads(kept) if kept else now
    if barred:
        display.SetAttribute(OWN_VIEWS, json.dumps(own))
        wanted = [view for view in own or every_view if view not in barred] or [_NO_VIEW]
    else:
        display.RemoveAttribute(OWN_VIEWS)
    if wanted != now:
        display.SetViewNodeIDs(wanted)
