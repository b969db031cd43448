"""Outlines and points, each in the views whose picture it fits. On the wrong scan one would pass for a change."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import vtk

from guidedmorph.errors import InputError
from guidedmorph.geometry.transform import Registration
from GuidedMorphSlicerLib import landmarks, reading, records, writing
from GuidedMorphSlicerLib.changes import registered_scans
from GuidedMorphSlicerLib.results import RECORD, Result
from GuidedMorphSlicerLib.review.views import View
from GuidedMorphSlicerLib.view_limits import ViewLimits
from GuidedMorphSlicerLib.vtk_bridge import Node
from GuidedMorphSlicerLib.watching import Watch

# A node lies on the "fixed" scan, on the "moving" scan, or on the moving scan once it is "warped".
_ALIGNED = {"fixed": "moving", "moving": "warped"}


class Overlays:
    """Follows the scene, since a result gains copies and point lists while it is reviewed."""

    def __init__(self, result: Result, registration: Registration, views: tuple[View, View]) -> None:
        self._result, self._registration, self._views = result, registration, views
        self._scene = result.node.GetScene()
        self._limits, self._watch = ViewLimits(self._scene), Watch(self._update)
        self._right_shows: str | None = None
        self._is_busy = False

    def show(self, right_shows: str | None) -> None:
        """The right view has the "moving" scan, the "warped" one, or a stage between them, which nothing fits."""
        self._right_shows = right_shows
        self._update(now=True)

    def close(self) -> None:
        self._watch.only(set())
        self._limits.lift()

    def _update(self, now: bool = False) -> None:
        scene = self._scene
        if self._is_busy or ((scene.IsBatchProcessing() or writing.is_adding()) and not now):
            return
        self._is_busy = True
        try:
            results = list(self._results())
            places = self._places(results)
            left, right = (view.slice.GetID() for view in self._views)
            fits: dict[str, set[str | None]] = {left: {"fixed", "warped"}, right: {self._right_shows}}
            self._limits.bar({node: {view for view in fits if not fits[view] & on} for node, on in places.items()})
            # Copies, point lists, display nodes and parents all arrive as references. A check's table holds its lists.
            tables = [node for node in scene.GetNodes() if node.IsA("vtkMRMLTableNode")]
            events = {(scene, scene.NodeAddedEvent), (scene, scene.EndBatchProcessEvent), (scene, writing.ADDED_EVENT)}
            for node in (*places, *tables, *(result.node for result in results)):
                kinds = node.ReferenceAddedEvent, node.ReferenceModifiedEvent, node.ReferenceRemovedEvent
                events |= {(node, kind) for kind in kinds}
            events |= {(node, node.TransformModifiedEvent) for node in places}
            self._watch.only(events | {(table, vtk.vtkCommand.ModifiedEvent) for table in tables})
        finally:
            self._is_busy = False

    def _results(self) -> Iterator[Result]:
        for node in records.holders(self._scene, RECORD):
            with suppress(InputError):  # that of a newer release
                yield Result(node)

    def _places(self, results: list[Result]) -> dict[Node, set[str]]:
        """For each outline and point list that a result knows, where it lies. Empty if on neither of our scans."""
        ours = self._result
        sides = {ours.fixed: "fixed", ours.moving: "moving"}
        places: dict[Node, set[str]] = {}
        others = [result for result in results if result.node is not ours.node]
        for result in others:
            for side, node in _inputs(result):
                places.setdefault(node, set()).update(filter(None, [sides.get(getattr(result, side))]))
        places |= {node: set() for result in others for node in _copies(result)}
        places |= {node: set() for _, node in _inputs(ours)}
        for side, node in _inputs(ours):
            places[node].add(side)
        places |= _copies(ours)
        drawn = reading.SEGMENTATION, reading.MARKUPS, reading.MODEL
        return {node: self._displayed(node, on) for node, on in places.items() if any(map(node.IsA, drawn))}

    def _displayed(self, node: Node, on: set[str]) -> set[str]:
        """A parent transform can have taken it elsewhere."""
        if node.GetParentTransformNode():
            for scan in registered_scans(self._result, self._registration):
                if scan.side in on and scan.aligner and reading.is_under(node, scan.aligner):
                    return {_ALIGNED[scan.side]}
                if scan.side in on and scan.shares_parent_with(node) and scan.has_moved:
                    return set()  # the views have the scan where it was registered
        return on


def _inputs(result: Result) -> Iterator[tuple[str, Node]]:
    """What was drawn on a scan itself, with that scan's side."""
    for name, given in result.inputs.items():
        for source in reading.sources(given):
            yield "fixed" if name.startswith(("fixed", "cores")) else "moving", reading.split(source)[0]
    for lists in (landmarks.lists_of(result.node), result.drive_points or ()):
        yield from zip(("fixed", "moving"), lists, strict=False)
    for side in ("fixed", "moving"):
        yield from ((side, node) for node in result.carried_from(side))


def _copies(result: Result) -> dict[Node, set[str]]:
    """A stored result may not say which way a copy was carried."""
    places: dict[Node, set[str]] = {node: set() for node in result.carried}
    places |= {node: {"warped"} for node in (*result.labels, result.points, *result.carried_to("fixed")) if node}
    places |= {node: {"moving"} for node in result.carried_to("moving")}
    places |= {node: set() for role in ("targets", "regions", "cores") if (node := result.part(role))}  # see `Glands`
    return places | ({result.unmatched: {"fixed"}} if result.unmatched else {})
