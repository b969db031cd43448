"""What a review of a prostate result draws: both outlines over both scans, the targets, their margins and the cores.

The result's own nodes stay hidden. Copies are drawn instead, so that only one result's targets are ever in view.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import slicer

from guidedmorph.geometry.points import Points
from guidedmorph.geometry.volume import Volume
from GuidedMorphSlicerLib import reading, writing
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.mouse import keeping_place_mode
from GuidedMorphSlicerLib.prostate import edits
from GuidedMorphSlicerLib.prostate.fusion import CORE_COLOUR, TARGET_COLOUR, GlandResult, points_of
from GuidedMorphSlicerLib.review.helpers import Helpers
from GuidedMorphSlicerLib.review.layers import hold
from GuidedMorphSlicerLib.review.scans import Scans
from GuidedMorphSlicerLib.review.views import View
from GuidedMorphSlicerLib.view_limits import ViewLimits
from GuidedMorphSlicerLib.vtk_bridge import Node
from GuidedMorphSlicerLib.watching import Watch

_ORANGE = (1.0, 0.6, 0.0)
_AT_STAGE = {"centred": _("{name} (not aligned)"), "rigid": _("{name} (rigid only)")}
_OUTLINES = _("Outlines: ultrasound green, MRI blue")
_DECISIONS = {"undecided": _("not yet accepted"), "accepted": _("accepted"), "rejected": _("REJECTED")}


class Glands:
    """`on_change` is called when the result or one of its inputs has been edited."""

    def __init__(
        self,
        helpers: Helpers,
        found: GlandResult,
        scans: Scans,
        views: tuple[View, View],
        on_change: Callable[[], None],
    ) -> None:
        self._helpers, self._found, self._scans, self._views, self._on_change = helpers, found, scans, views, on_change
        self._stage, self._right_is_original = "deformable", False
        self._to_mri, to_ultrasound = (helpers.add(slicer.vtkMRMLTransformNode()) for _view in views)
        hold(to_ultrasound, bridge.vtk_transform(scans.registration.inverse))
        fusion = found.fusion
        self._legend = _OUTLINES if fusion.fixed_gland else _("No outlines check this result")
        self._regions = self._outlines(slicer.vtkMRMLSegmentationNode())
        self._targets, self._cores = self._points(TARGET_COLOUR), self._points(CORE_COLOUR)
        self._drawn_targets, self._carried_cores = self._points(TARGET_COLOUR), self._points(CORE_COLOUR)
        self._on_ultrasound = [
            self._gland(fusion.fixed_gland, "fixed"),
            self._gland(fusion.moving_gland, "moving", self._to_mri),
            self._targets,
            self._cores,
        ]
        self._on_mri = [
            self._gland(fusion.fixed_gland, "fixed", to_ultrasound),
            self._gland(fusion.moving_gland, "moving"),
            self._drawn_targets,
            self._carried_cores,
        ]
        self._copied: Node | None = None  # the node whose segments `_regions` has
        self._limits, self._watch, self._is_busy = ViewLimits(helpers.scene), Watch(self._changed), False

    def show(self, stage: str, right_is_original: bool) -> None:
        self._stage, self._right_is_original = stage, right_is_original
        hold(self._to_mri, self._scans.fixed_to_moving[stage])
        self._update()

    def caption(self, is_original_mri: bool, chosen: Mapping[str, Any]) -> str:
        if is_original_mri:
            return self._legend + "\n" + _("Targets as drawn on the MRI")
        if self._stage != "deformable":
            return self._legend + "\n" + _("For comparison: NOT the result's targets")
        status = _("OUT OF DATE") if self._found.why_not_of(chosen) else _DECISIONS[self._found.decision]
        status = _("FAILED") if self._found.result.verdict == "failed" else status
        return self._legend + "\n" + _("The result's targets: {status}").format(status=status)

    @property
    def needed_nodes(self) -> list[Node]:
        return [self._found.result.part(role) for role in ("fusion", "report")]

    def close(self) -> None:
        self._watch.only(set())
        self._limits.lift()

    def _changed(self) -> None:
        if not (self._is_busy or self._helpers.scene.IsBatchProcessing()) and all(self.needed_nodes):
            self._update()
            self._on_change()

    def _update(self) -> None:
        self._is_busy = True
        try:
            self._fill()
            left, right = self._views
            on_ultrasound = [left] if self._right_is_original else [left, right]
            _draw_in(self._on_ultrasound, on_ultrasound)
            _draw_in([self._regions], on_ultrasound if self._stage == "deformable" else [])
            _draw_in(self._on_mri, [right] if self._right_is_original else [])
            self._follow_inputs()
        finally:
            self._is_busy = False

    def _fill(self) -> None:
        targets, cores = self._found.targets, self._found.cores
        drawn, carried = points_of(targets, "moving"), points_of(targets, "fixed")
        if form := _AT_STAGE.get(self._stage):
            to_fixed = self._scans.fixed_to_moving[self._stage].GetInverse()
            carried = Points(bridge.mapped(to_fixed, drawn.ras), tuple(form.format(name=name) for name in drawn.names))
        self._targets.GetDisplayNode().SetSelectedColor(_ORANGE if form else TARGET_COLOUR)
        self._targets.GetDisplayNode().SetSliceProjection(bool(form))  # at another stage, a target leaves the slice
        writing.fill_points(self._targets, carried)
        writing.fill_points(self._drawn_targets, drawn)
        writing.fill_points(self._cores, points_of(cores, "fixed"))
        writing.fill_points(self._carried_cores, points_of(cores, "moving"))
        if (regions := self._found.regions) is not self._copied:
            self._copied = regions
            self._regions.GetSegmentation().DeepCopy(regions.GetSegmentation() if regions else slicer.vtkSegmentation())

    def _follow_inputs(self) -> None:
        """An input is drawn once, by its copy. Once edited it shows too, so that the edit can be seen."""
        result = self._found.result
        inputs, changed = result.inputs, self._found.changed({})
        nodes = {
            name: [reading.split(source)[0] for source in reading.sources(inputs.get(name))]
            for name in ("fixed_mask", "moving_mask", "targets", "cores")
        }
        barred = [node for name in ("fixed_mask", "moving_mask") if name not in changed for node in nodes[name]]
        barred += [node for node in nodes["targets"] if node.IsA(reading.MARKUPS) and "points" not in changed]
        self._limits.bar({node: {view.slice.GetID() for view in self._views} for node in barred})
        events = {event for listed in nodes.values() for node in listed for event in edits.events_of(node)}
        events.add((result.node, result.node.ReferenceAddedEvent))
        self._watch.only(events | {(node, node.TextModifiedEvent) for node in self.needed_nodes[1:]})

    def _add(self, node: Node, display: Node) -> Node:
        display.SetVisibility(False)
        node.SetAndObserveDisplayNodeID(self._helpers.add(display).GetID())
        with keeping_place_mode(self._helpers.scene):
            return self._helpers.add(node)

    def _gland(self, outline: Volume | None, side: str, parent: Node | None = None) -> Node:
        empty = slicer.vtkMRMLSegmentationNode
        node = self._outlines(writing.segmentation_node(writing.gland(outline, side)) if outline else empty())
        node.SetAndObserveTransformNodeID(parent.GetID() if parent else None)
        return node

    def _outlines(self, node: Node) -> Node:
        display = slicer.vtkMRMLSegmentationDisplayNode()
        display.SetVisibility2DFill(False)
        display.SetSliceIntersectionThickness(2)
        return self._add(node, display)

    def _points(self, colour: tuple[float, ...]) -> Node:
        node, display = slicer.vtkMRMLMarkupsFiducialNode(), slicer.vtkMRMLMarkupsFiducialDisplayNode()
        display.SetGlyphType(display.Cross2D)
        display.SetSelectedColor(colour)
        node.SetLocked(True)
        return self._add(node, display)


def _draw_in(nodes: Sequence[Node], views: list[View]) -> None:
    for node in nodes:
        node.GetDisplayNode().SetViewNodeIDs([view.slice.GetID() for view in views])
        node.GetDisplayNode().SetVisibility(bool(views))
