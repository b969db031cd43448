"""Correcting a result by clicking. The driving points are two lists of their own, which the result refers to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib import landmarks, reading, writing
from GuidedMorphSlicerLib.changes import require_in_place
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.jobs import Job
from GuidedMorphSlicerLib.landmarks.placing import SIDES, Placement
from GuidedMorphSlicerLib.mouse import Mouse
from GuidedMorphSlicerLib.series.results import Series
from GuidedMorphSlicerLib.vtk_bridge import Node
from GuidedMorphSlicerLib.watching import Watch

if TYPE_CHECKING:
    from GuidedMorphSlicerLib.logic import Logic

_NEW_LISTS = ((_("current driving points"), (1.0, 0.3, 0.8)), (_("prior driving points"), (0.5, 1.0, 0.3)))


class Correction:
    """Place pairs, then `rerun`. Adds nothing to the scene until the first pair is placed."""

    def __init__(self, logic: Logic, transform_node: Node, on_change: Callable[[], None] | None = None) -> None:
        self.on_change = on_change
        self._logic, self._result = logic, logic.result(transform_node)
        self.node, self._scene = transform_node, transform_node.GetScene()
        self._placement: Placement | None = None
        self._watch = Watch(self._changed)
        self._is_busy = False
        self._observe()

    @property
    def lists(self) -> tuple[Node, Node] | None:
        """The points on the fixed scan, and their partners on the unwarped moving scan."""
        return self._result.drive_points

    @property
    def placing(self) -> str | None:
        """The scan that the next click should be on: "fixed", "moving" or None."""
        return self._placement.side if self._placement else None

    @property
    def pair_count(self) -> int:
        placed = [np.isfinite(reading.points(node, "driving points").ras).all(1).sum() for node in self.lists or ()]
        return int(min(placed, default=0))

    def place_pair(self, views: Sequence[Node] = ()) -> None:
        """As `LandmarkCheck.place_pair`, for driving points."""
        self.stop_placing()
        require_in_place(self._result)
        self._is_busy = True
        try:
            self._placement = Placement(self.lists or self._add_lists(), views)
        finally:
            self._is_busy = False
        self._observe()
        self._changed()

    def stop_placing(self) -> None:
        self._changed(stop_placing=True)

    def remove_last_pair(self) -> None:
        self.stop_placing()
        count = max((node.GetNumberOfControlPoints() for node in self.lists or ()), default=0)
        for node in self.lists or ():
            if count and node.GetNumberOfControlPoints() == count:
                node.RemoveNthControlPoint(count - 1)

    def rerun(self, **options: Any) -> Node:
        """Return a new result, or for a study's fit a new study. The options are those of `Logic.start`."""
        return self.start(**options).result()

    def start(self, **options: Any) -> Job:
        """Whatever `options` leave open is as it was for the earlier result, and its landmark check carries over."""
        self.stop_placing()
        result = self._result
        if not self.pair_count:
            raise InputError(_("There are no driving points; place a pair where the match is off."))
        if not (result.fixed and result.moving):
            raise InputError(_("A scan of this result is no longer in the scene; load it and register again."))
        inputs, checking = result.inputs, landmarks.lists_of(result.node)
        earlier = [inputs.pop(f"{side}_points", None) for side in SIDES]
        inputs |= landmarks.as_options(checking or earlier, result.fixed, result.moving) | {
            "warp": result.warped is not None
        }
        options = inputs | options | {"drive_points": self.lists, "previous": result.node}
        if (prior := Series.of_fit(result)) and (current := prior.current):  # every phase must follow the new fit
            job = self._logic.start_study(current.visit(), [prior.visit()], reference=current.reference, **options)
        else:
            job = self._logic.start(result.fixed, result.moving, **options)

        def carry_check_over(made: Node) -> None:
            if lists := landmarks.lists_of(result.node):
                corrected = Series(made).priors[0].part("fit") if prior and prior.current else made
                landmarks.LandmarkCheck(self._logic, corrected, *lists).close()

        job.then(carry_check_over)
        return job

    def close(self) -> None:
        """Stop following the points. The lists stay in the scene."""
        self.on_change = None
        self.stop_placing()
        self._watch.only(set())

    def _add_lists(self) -> tuple[Node, Node]:
        """They begin with the pairs that drove the result, so that what is shown is all that drives a rerun."""
        with writing.all_or_nothing(self._scene):
            fixed, moving = (writing.add_point_list(self._scene, *new, self._result.folder, "D") for new in _NEW_LISTS)
            for number, row in enumerate(self._result.driving_rows, 1):
                fixed.AddControlPoint(row["fixed_ras"], f"D{number}")
                moving.AddControlPoint(row["moving_ras"], f"D{number}")
        self._result.drive_points = fixed, moving
        return fixed, moving

    def _observe(self) -> None:
        events = {(self.node, self.node.ReferenceRemovedEvent), (self.node, self.node.ReferenceModifiedEvent)}
        for node in self.lists or ():
            kinds = node.PointRemovedEvent, node.PointPositionDefinedEvent, node.PointPositionUndefinedEvent
            events |= {(node, kind) for kind in kinds}
        if self._placement:
            interaction = Mouse(self._scene).interaction
            events.add((interaction, interaction.InteractionModeChangedEvent))
        self._watch.only(events)

    def _changed(self, stop_placing: bool = False) -> None:
        if self._is_busy:  # our own edits come back as events
            return
        self._is_busy = True
        try:
            if self._placement and (stop_placing or not self.lists or not self._placement.advance()):
                self._placement.end()
                self._placement = None
        finally:
            self._is_busy = False
        if self.on_change:
            self.on_change()
