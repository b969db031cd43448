"""A series before and after correction, or two visits phase for phase, in the two views that a review uses."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
import vtk

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib import records
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.review.helpers import Helpers
from GuidedMorphSlicerLib.review.overlays import Overlays
from GuidedMorphSlicerLib.review.scans import Scan
from GuidedMorphSlicerLib.review.state import Before, forget
from GuidedMorphSlicerLib.review.views import LEFT, RIGHT, SIDE_BY_SIDE, Blend, View, borrow, set_layout
from GuidedMorphSlicerLib.series.results import Series
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

if TYPE_CHECKING:
    from GuidedMorphSlicerLib.logic import Logic

FORMAT_VERSION = 1
RECORD = "GuidedMorph.Comparison"
_WHAT = {"subtractions": _("Subtraction"), "mips": _("Subtraction MIP"), "phases": _("Scan")}


class _Side(NamedTuple):
    series: Series
    role: str
    browser_role: str = "browser"

    @property
    def browser(self) -> Node | None:
        return self.series.part(self.browser_role)

    @property
    def proxy(self) -> Node | None:
        sequence = self.series.part(self.role)
        return self.browser.GetProxyNode(sequence) if sequence and self.browser else None


class Comparison:
    """Opens at once, and closes any review of the scene. The phase follows the series' browser, and so its toolbar."""

    _open: ClassVar[list[Comparison]] = []

    def __init__(self, logic: Logic, series_node: Node) -> None:
        self.node, self.scene, self._series = series_node, series_node.GetScene(), logic.series(series_node)
        if not (self.scene and self.scene.IsNodePresent(series_node)):
            raise InputError(_("That series is no longer in the scene; register again."))
        state = records.read(series_node, RECORD, FORMAT_VERSION)
        self._priors = self._series.priors
        self.prior: int = min(state.get("prior", 0), max(0, len(self._priors) - 1))
        if not self.modes:
            raise InputError(_("The sequences of this series have been deleted; register again."))
        self.mode: str = state["mode"] if state.get("mode") in self.modes else self.modes[0]
        self.on_change: Callable[[], None] | None = None
        borrow(self.scene, self.close)
        self._views = View(self.scene, LEFT), View(self.scene, RIGHT)
        is_resumed = bool(series_node.GetAttribute(RECORD))
        self._before = Before.read(series_node) if is_resumed else Before.of(self.scene, self._views)
        self._before.write(series_node)
        self._helpers, self._busy = Helpers(self.scene), False
        self._overlays: Overlays | None = None
        self._open.append(self)
        later = [phase for phase in self.phases if phase != self._series.baseline]
        self.phase: int = state["phase"] if state.get("phase") in self.phases else (later or self.phases)[0]
        self._arrange(fit=not is_resumed)

    @classmethod
    def find(cls, logic: Logic, scene: Scene) -> Comparison | None:
        """The comparison that is open in a scene, or that was open when the scene was saved."""
        for comparison in cls._open:
            if comparison.scene is scene:
                return comparison
        nodes = [] if scene.IsBatchProcessing() else records.holders(scene, RECORD)
        return cls(logic, nodes[-1]) if nodes else None

    @property
    def is_open(self) -> bool:
        return self in self._open

    @property
    def modes(self) -> list[str]:
        return modes_of(self._series, self.prior)

    @property
    def phases(self) -> list[int]:
        return phases_of(self._series, self.prior)

    def show(self, mode: str | None = None, *, phase: int | None = None, prior: int | None = None) -> None:
        """Change whichever are given. `phase` is the current visit's, and `prior` counts from 0."""
        if not self.is_open:
            raise InputError(_("This comparison has been closed; open a new one on the series."))
        prior = self.prior if prior is None else prior
        if prior not in range(max(1, len(self._priors))):
            raise InputError(_("The study has no such prior visit; count them from 0."))
        modes, phases = modes_of(self._series, prior), phases_of(self._series, prior)
        for value, choices in ((mode, modes), (phase, phases)):
            if not choices or (value is not None and value not in choices):
                text = _("There is no {value!r} to show; choose one of {choices}.")
                raise InputError(text.format(value=value, choices=choices))
        self.prior = prior
        self.mode = next(choice for choice in (mode, self.mode, modes[0]) if choice in modes)
        self.phase = next(choice for choice in (phase, self.phase, phases[-1]) if choice in phases)
        self._arrange()

    def captions(self) -> dict[str, str]:
        """By view name, what the view shows now. Empty for a view that has been given other volumes."""
        if not self.is_open:
            return {LEFT: "", RIGHT: ""}
        what = _WHAT.get(self.mode, _WHAT["phases"])
        now = f"{what}, {self._series.phase_name(self.phase)}"
        texts = [f"{_('Before correction')}\n{now}", f"{_('After correction')}\n{now}"]
        if self._priors:
            prior = self._priors[self.prior]
            name = _("Prior {number}").format(number=self.prior + 1) if len(self._priors) > 1 else _("Prior")
            partner = prior.phase_name(prior.partners[self.phase])
            right = _("{prior}, warped\n{what}, {phase}")
            if self.mode == "differences":
                right = _("Current minus {prior}, {phase}\nBrightness matched. White: brighter now")
            texts = [f"{_('Current')}\n{now}", right.format(prior=name, what=what, phase=partner)]
        return {view.name: text if view.is_ours else "" for view, text in zip(self._views, texts, strict=True)}

    def close(self) -> None:
        """Give the views back as they were."""
        if self.is_open:
            self._helpers.stop_observing()
            self.node.RemoveAttribute(RECORD)
            forget(self.node)
            self._open.remove(self)
            self._limit_overlays(None)
            self._before.restore(self.scene, self._views)
            self._tell()

    def _arrange(self, fit: bool = False) -> None:
        sides, (left, right) = _sides(self._series, self.prior)[self.mode], self._views
        self._helpers.stop_observing()
        partner = sides[1].series.partners.get(self.phase, self.phase)
        values = [self._series.index_values[self.phase], sides[1].series.index_values[partner]]
        set_layout(self.scene, SIDE_BY_SIDE)
        for view, side, value in zip(self._views, sides, values, strict=True):
            value = values[0] if side.role == "differences" else value
            assert side.browser
            side.browser.SetSelectedItemNumber(side.browser.GetMasterSequenceNode().GetItemNumberFromIndexValue(value))
            view.show(Blend(side.proxy))
        grid = Scan.in_world(sides[0].proxy).grid
        depth = grid.ijk_to_ras[:3, grid.size.argmin()] / grid.spacing_mm[grid.size.argmin()]
        if fit or (self.mode == "mips" and abs(depth @ left.slice_to_ras[:3, 2]) < 0.99):
            left.fit(sides[0].proxy, grid)
        right.place(**left.placement())
        state = {"format_version": FORMAT_VERSION, "mode": self.mode, "phase": self.phase, "prior": self.prior}
        self.node.SetAttribute(RECORD, json.dumps(state))
        self._limit_overlays(sides[1].series.fit)
        self._observe(sides)
        self._tell()

    def _limit_overlays(self, fit: Result | None) -> None:
        """What was drawn on the original prior fits neither view."""
        if self._overlays:
            self._overlays.close()
        self._overlays = None
        if fit:
            with suppress(InputError):  # its transform has been edited, which the panel says
                self._overlays = Overlays(fit, fit.registration(), self._views)
                self._overlays.show("warped")

    def _observe(self, sides: tuple[_Side, _Side]) -> None:
        observe, modified = self._helpers.observe, vtk.vtkCommand.ModifiedEvent
        needed = [
            self.node,
            *(node for side in sides for node in (side.series.part(side.role), side.browser, side.proxy)),
        ]
        needed += [prior.node for prior in self._priors]
        observe(self.scene, self.scene.NodeRemovedEvent, partial(self._check_nodes, needed))
        observe(self.scene, self.scene.StartCloseEvent, self.close)
        for index, (view, side) in enumerate(zip(self._views, sides, strict=True)):
            other = sides[1 - index]
            observe(view.slice, modified, self._guarded(partial(self._follow, view, self._views[1 - index])))
            observe(view.composite, modified, self._tell)
            observe(side.browser, modified, self._guarded(partial(self._browsed, side)))
            assert side.proxy
            if self.mode != "differences" and (display := side.proxy.GetDisplayNode()):
                observe(display, modified, self._guarded(partial(_share_window, side, other)))

    def _guarded(self, action: Callable[[], None]) -> Callable[[], None]:
        def guarded() -> None:
            if not (self._busy or self.scene.IsBatchProcessing()):  # our own changes come back as events
                self._busy = True
                try:
                    action()
                finally:
                    self._busy = False

        return guarded

    def _follow(self, leader: View, follower: View) -> None:
        if leader.is_ours and follower.is_ours:
            follower.place(**leader.placement())

    def _browsed(self, side: _Side) -> None:
        """A phase without a partner cannot be compared, so the browser goes on to the next that has one."""
        assert side.browser
        master, item = side.browser.GetMasterSequenceNode(), side.browser.GetSelectedItemNumber()
        is_priors = side.series is not self._series and side.role != "differences"
        items = [
            master.GetItemNumberFromIndexValue(
                side.series.index_values[side.series.partners[phase]] if is_priors else self._series.index_values[phase]
            )
            for phase in self.phases
        ]
        shown = items[self.phases.index(self.phase)]
        if item != shown:
            onwards = (np.array(items) - item) * np.sign(item - shown)
            self.phase = self.phases[int(np.argmin(onwards % master.GetNumberOfDataNodes()))]
            self._arrange()

    def _check_nodes(self, needed: list[Node]) -> None:
        if not all(map(self.scene.IsNodePresent, needed)):
            self.close()

    def _tell(self) -> None:
        if self.on_change:
            self.on_change()


def modes_of(series: Series, prior: int) -> list[str]:
    return [mode for mode, sides in _sides(series, prior).items() if all(side.proxy for side in sides)]


def phases_of(series: Series, prior: int) -> list[int]:
    """The current visit's phases that can be shown: in a study, those with a partner."""
    return sorted(series.priors[prior].partners) if series.priors else list(range(len(series.index_values)))


def _sides(series: Series, prior: int) -> dict[str, tuple[_Side, _Side]]:
    if not series.priors:
        return {role: (_Side(series, f"{role}_before"), _Side(series, role)) for role in ("subtractions", "mips")}
    other = series.priors[prior]
    differences = _Side(series, "phases"), _Side(other, "differences", "differences_browser")
    return {role: (_Side(series, role), _Side(other, role)) for role in _WHAT} | {"differences": differences}


def _share_window(leader: _Side, follower: _Side) -> None:
    """Each visit has its own scale."""
    given, taken = (side.proxy and side.proxy.GetDisplayNode() for side in (leader, follower))
    if given and taken:
        ratio = leader.series.gain / follower.series.gain
        taken.SetWindowLevel(given.GetWindow() * ratio, given.GetLevel() * ratio)
