"""The landmark check: how far apart pairs of points lie before and after a registration, kept up to date.

Its state is in the scene: a table node, whose references lead to the result, the two point lists and the chart.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import slicer
import vtk

from guidedmorph.errors import InputError
from guidedmorph.geometry.transform import Registration
from guidedmorph.io.files import FilePath
from guidedmorph.quality.pairing import pair_up
from GuidedMorphSlicerLib import reading, records, writing
from GuidedMorphSlicerLib.changes import require_in_place
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.landmarks import output
from GuidedMorphSlicerLib.landmarks.placing import Placement
from GuidedMorphSlicerLib.landmarks.rows import Row, Triple, as_registered, measured, summary_of
from GuidedMorphSlicerLib.mouse import Mouse
from GuidedMorphSlicerLib.results import is_warped_copy
from GuidedMorphSlicerLib.vtk_bridge import Node
from GuidedMorphSlicerLib.watching import Observers

if TYPE_CHECKING:
    from GuidedMorphSlicerLib.logic import Logic

FORMAT_VERSION = 1
RECORD = "GuidedMorph.Landmarks"  # the attribute that only a check's table has
_ROLE = RECORD + "."
_NEW_LISTS = {
    "fixed_points": (_("current landmarks"), (1.0, 0.6, 0.0)),
    "moving_points": (_("prior landmarks"), (0, 0.8, 1)),
}


class LandmarkCheck:
    """A result has one check. A list that is not given is the one that the check already has, or a new, empty one."""

    def __init__(
        self,
        logic: Logic,
        transform_node: Node,
        fixed_points_node: Node | None = None,
        moving_points_node: Node | None = None,
        on_change: Callable[[], None] | None = None,
    ) -> None:
        self.on_change: Callable[[], None] | None = None
        self.rows: list[Row] = []
        self.pairing = self.summary = ""
        self._result = logic.result(transform_node)
        self._scene = transform_node.GetScene()
        if self._scene is None:
            raise InputError(_("That result is no longer in the scene; register again."))
        self._registration: Registration | None = None
        self._placement: Placement | None = None
        self._observers = Observers()
        self._is_busy = self._by_name = False
        with writing.all_or_nothing(self._scene):
            self.table = self._set_up({"fixed_points": fixed_points_node, "moving_points": moving_points_node})
        self._observe_scene()
        self._changed()
        self.on_change = on_change

    @classmethod
    def find(cls, logic: Logic, transform_node: Node) -> LandmarkCheck | None:
        """Resume the check that this result has in its scene, as after reopening. Adds no point list."""
        return cls(logic, transform_node) if lists_of(transform_node) else None

    @property
    def fixed_points(self) -> Node | None:
        return self.table.GetNodeReference(_ROLE + "fixed_points")

    @property
    def moving_points(self) -> Node | None:
        return self.table.GetNodeReference(_ROLE + "moving_points")

    @property
    def chart(self) -> Node | None:
        return self.table.GetNodeReference(_ROLE + "chart")

    @property
    def placing(self) -> str | None:
        """The scan that the next click should be on: "fixed", "moving" or None."""
        return self._placement.side if self._placement else None

    def positions(self, row: int) -> tuple[Triple | None, Triple | None]:
        """The RAS positions of `rows[row]` in the fixed and in the unwarped moving scan; None if not placed."""
        return self.rows[row].fixed_ras, self.rows[row].moving_ras

    def place_pair(self, views: Sequence[Node] = ()) -> None:
        """Let the next two clicks place a point on the fixed scan, and its partner on the unwarped moving scan.

        Given the slice nodes that show those two scans, a click in any other view places nothing.
        """
        self.stop_placing()
        require_in_place(self._result)
        self._is_busy = True
        try:
            self._placement = Placement(self._lists(), views)
        finally:
            self._is_busy = False
        self._changed()

    def stop_placing(self) -> None:
        self._changed(stop_placing=True)

    def export_csv(self, path: FilePath) -> None:
        if not self.rows:
            raise InputError(_("There are no landmark pairs to export; place or pair some first."))
        output.write_csv(path, self.rows, self._by_name, [node.GetName() for node in self._lists()])

    def close(self) -> None:
        """Stop following the points. The nodes stay in the scene."""
        self.on_change = None
        if self._placement:
            self.stop_placing()
        self._observers.stop_observing()

    def _set_up(self, given: dict[str, Node | None]) -> Node:
        scene, result = self._scene, self._result
        table = _table_of(result.node)
        records.read(table, RECORD, FORMAT_VERSION)  # refuses a newer one before anything is changed
        stored = {role: table.GetNodeReference(_ROLE + role) if table else None for role in given}
        lists = {role: stored[role] if node is None else node for role, node in given.items()}
        self._refuse_unfit(lists)
        if not table:
            table = writing.add_to_folder(scene, slicer.vtkMRMLTableNode(), _("landmark errors"), result.folder)
            table.SetLocked(True)
            table.SetUseColumnTitleAsColumnHeader(True)
            table.SetNodeReferenceID(_ROLE + "result", result.node.GetID())
        if lists != stored:
            _record(table, by_name=False)
        for role, node in lists.items():
            chosen = node or writing.add_point_list(scene, *_NEW_LISTS[role], result.folder, "P")
            table.SetNodeReferenceID(_ROLE + role, chosen.GetID())
        if not table.GetAttribute(RECORD):
            _record(table, by_name=False)
        if not table.GetNodeReference(_ROLE + "chart"):
            table.SetNodeReferenceID(
                _ROLE + "chart", output.add_chart(scene, _("landmark plot"), result.folder).GetID()
            )
        return table

    def _refuse_unfit(self, lists: dict[str, Node | None]) -> None:
        if set(lists.values()) & set(self._result.drive_points or ()):
            raise InputError(_("Those points drive the fit, so they cannot check it; choose other lists."))
        for role, node in lists.items():
            if node is not None:
                reading.require(node, role.replace("_", " "), reading.MARKUPS)
                if not self._scene.IsNodePresent(node):
                    raise InputError(_("One of the point lists is not in the scene; load it again and choose it."))
        fixed, moving = lists.values()
        if moving is not None and moving is fixed:
            raise InputError(_("The same point list is chosen twice; choose one list for each scan."))
        if any(is_warped_copy(node, self._result.fixed, self._result.moving) for node in (fixed, moving)):
            raise InputError(_("That point list has already been warped; choose the one placed on the scan itself."))

    def _observe_scene(self) -> None:
        def observe(subject: Any, *events: int, then: Callable[[], None] = self._changed) -> None:
            for event in events:
                self._observers.observe(subject, event, then)

        moved = slicer.vtkMRMLTransformableNode.TransformModifiedEvent
        for node in self._lists():
            observe(node, node.PointAddedEvent, node.PointRemovedEvent, node.PointModifiedEvent, moved)
            observe(node, node.PointPositionDefinedEvent, node.PointPositionUndefinedEvent)
        for scan in filter(None, (self._result.fixed, self._result.moving)):
            observe(scan, moved, then=self.stop_placing)
            observe(scan, vtk.vtkCommand.ModifiedEvent)
        for node in filter(None, (self._result.node, self._result.inverse)):
            observe(node, moved, then=self._transform_changed)
        observe(self.table, self.table.ReferenceRemovedEvent, self.table.ReferenceModifiedEvent)
        if interaction := Mouse(self._scene).interaction:
            observe(interaction, interaction.InteractionModeChangedEvent)
        observe(self._scene, self._scene.StartCloseEvent, then=self.close)

    def _lists(self) -> tuple[Node, Node]:
        if not (self.fixed_points and self.moving_points):
            raise InputError(_("One of the point lists has been deleted; choose another."))
        return self.fixed_points, self.moving_points

    def _transform_changed(self) -> None:
        self._registration = None
        self._changed()

    def _changed(self, stop_placing: bool = False) -> None:
        if self._is_busy:  # our own edits come back as events
            return
        shown = self.rows, self.pairing, self.summary, self.placing
        self._is_busy = True
        try:
            has_lists = self.fixed_points and self.moving_points
            if self._placement and (stop_placing or not has_lists or not self._placement.advance()):
                self._placement.end()
                self._placement = None
            self._measure()
            if self.rows != shown[0] or not shown[1]:
                output.fill_table(self.table, self.rows)
                if self.chart:
                    output.fill_chart(self.chart, self.rows)
        finally:
            self._is_busy = False
        if self.on_change and shown != (self.rows, self.pairing, self.summary, self.placing):
            self.on_change()

    def _measure(self) -> None:
        try:
            if not self.table.GetNodeReference(_ROLE + "result"):
                raise InputError(_("The result or its landmark table has been deleted; start the check again."))
            self._registration = self._registration or self._result.registration()
            fixed, moving = as_registered(self._result, self._registration, self._lists())
            was_by_name = json.loads(self.table.GetAttribute(RECORD))["by_name"]
            pairing = pair_up(fixed, moving, unfinished=True, prefer_names=was_by_name)
        except InputError as error:
            self.rows, self.pairing, self.summary = [], _("No points are paired."), str(error)
            return
        self._by_name = pairing.by_name
        _record(self.table, by_name=pairing.by_name and any(None not in pair for pair in pairing.rows))
        self.rows = measured(self._registration, fixed, moving, pairing)
        self.summary = summary_of(self.rows)
        self.pairing = (
            _("Points are paired by name.")
            if pairing.by_name
            else _("Points are paired by order, as their names differ.")
        )


def lists_of(transform_node: Node) -> list[Node]:
    """The two lists of a result's check, or none."""
    table = _table_of(transform_node)
    lists = [table.GetNodeReference(_ROLE + role) for role in _NEW_LISTS] if table else []
    return lists if all(lists) else []


def as_options(nodes: Sequence[Node | None], fixed_scan: Node | None, moving_scan: Node | None) -> dict[str, Node]:
    """For `Logic.start`. Finished lists count towards the verdict. Unfinished ones must not stop a registration."""
    lists = dict(zip(_NEW_LISTS, nodes, strict=True))
    if any(is_warped_copy(node, fixed_scan, moving_scan) for node in nodes):
        return {}
    try:
        fixed, moving = (reading.points(node, role) for role, node in lists.items())
        partners = np.array([pair[1] for pair in pair_up(fixed, moving).rows], dtype=int)
    except InputError:
        return {}
    is_usable = nodes[0] is not nodes[1] and np.isfinite(fixed.ras + moving.ras[partners]).all(1).any()
    return lists if is_usable else {}


def _record(table: Node, *, by_name: bool) -> None:
    table.SetAttribute(RECORD, json.dumps({"format_version": FORMAT_VERSION, "by_name": by_name}))


def _table_of(transform_node: Node) -> Node | None:
    tables = records.holders(transform_node.GetScene(), RECORD)
    return next((table for table in tables if table.GetNodeReference(_ROLE + "result") is transform_node), None)
