"""DCE series and whole studies: what else goes into the job, and the comparison of its phases."""

from functools import partial
from typing import Any

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib import visits
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.jobs import Job
from GuidedMorphSlicerLib.panel import words
from GuidedMorphSlicerLib.panel.session import Section
from GuidedMorphSlicerLib.review.comparison import Comparison, modes_of, phases_of
from GuidedMorphSlicerLib.series.results import MAIN, Series
from GuidedMorphSlicerLib.vtk_bridge import Node

_OFF = "off"
_BUTTONS = {"more_phases": "addPhaseButton", "more_priors": "addPriorButton", "followers": "addFollowerButton"}
_LISTED_AS = {"more_phases": _("Further phase"), "more_priors": _("Further prior"), "followers": _("Follows the prior")}
_DRAWN = ("mask", "exclusion", "lesions")


class Phases(Section):
    message_label = "seriesMessage"
    box = "seriesSection"

    def connect(self) -> None:
        self._comparison: Comparison | None = None
        self._series: Node | None = None
        self.view.list_only("seriesSelector", visits.SEQUENCE, MAIN)
        self.on("seriesSelector", self._choose_series)
        self.on("referenceChoice", lambda phase: self.state.keep("reference", int(phase)))
        self.on_node("curveLesionsSelector", "fixed_lesions")
        self.on_node("moreSelector", "to_add")
        for role, name in _BUTTONS.items():
            self.on(name, partial(self._add, role))
        self.on("clearMoreButton", self._clear)
        self.on("compareChoice", lambda mode: self._close() if mode == _OFF else self._open().show(mode))
        self.on("phaseChoice", lambda phase: self._open().show(phase=int(phase)))
        self.on("priorChoice", lambda prior: self._choose_prior(int(prior)))
        self.on("curveButton", self._plot)

    @property
    def is_needed(self) -> bool:
        """Whether the job is more than a fit of two scans."""
        listed = self.state.nodes("more_priors") or self.state.nodes("followers")
        has_series = any(visits.is_series(self.state.node(scan)) for scan in ("fixed", "moving"))
        return self.is_offered and (self.state.is_for_phases or bool(listed) or has_series)

    def start(self, options: dict[str, Any]) -> Job:
        """`options` are those of a fit of two scans."""
        state = self.state
        if state.is_for_phases:
            drawn = {name: options.get(f"fixed_{name}") for name in _DRAWN}
            return self.logic.start_phases(
                state.phase_nodes, reference=self._reference, settings=options["settings"], **drawn
            )
        drawn = {name: options.pop(f"moving_{name}", None) for name in _DRAWN}
        more = state.nodes("more_priors")
        if more:  # the landmark check still follows the first prior's result
            options = {name: value for name, value in options.items() if not name.endswith("_points")}
        first = visits.Visit(state.node("moving"), state.nodes("followers"), **drawn)
        return self.logic.start_study(state.node("fixed"), [first, *more], **options)

    def registered(self) -> None:
        if self.state.value("show", True) and self.state.compares_first:
            self._open().show(prior=self._prior)

    def release(self) -> None:
        self._close()
        self._comparison = self._series = None

    def refresh(self) -> None:
        before, self._series = self._series, self.state.node("series")
        if self._comparison and self._comparison.node is before is not self._series:
            self._close()
        if self._series and not before:
            self.view.unfold("seriesSection")
        self._fill_choices()
        series = None
        try:
            series = self.state.series
            if self.session.is_shown:
                self._adopt(Comparison.find(self.logic, self.session.scene))
            if (ours := self._ours) and ours.prior != self._prior and self.state.node("result"):
                ours.show(prior=self._prior)
        finally:
            self._fill_result(series)

    @property
    def _ours(self) -> Comparison | None:
        found = self._comparison
        return found if found and found.is_open and found.node is self.state.node("series") else None

    @property
    def _phase_names(self) -> list[str]:
        nodes = self.state.phase_nodes
        count, times_s = (
            (visits.count_of(nodes[0]), visits.times_of(nodes[0])) if len(nodes) == 1 else (len(nodes), None)
        )
        return [visits.phase_name(phase, times_s).capitalize() for phase in range(max(1, count))]

    @property
    def _reference(self) -> int:
        phase = int(self.state.value("reference", 0))
        return phase if phase < len(self._phase_names) else 0

    @property
    def _prior(self) -> int:
        """The prior whose fit is the panel's result."""
        series = self.state.series
        fits = [prior.part("fit") for prior in series.priors] if series else []
        return fits.index(self.state.node("result")) if self.state.node("result") in fits else 0

    def _fill_choices(self) -> None:
        view, state, for_phases = self.view, self.state, self.state.is_for_phases
        is_whole = for_phases and visits.is_series(state.node("fixed"))
        view.show_choice("referenceChoice", _numbered(self._phase_names), str(self._reference))
        view.show("curveLesionsSelector", state.node("fixed_lesions"))
        view.show("moreSelector", state.node("to_add"))
        view.show("seriesSelector", state.node("series"))
        for name in ("referenceChoice", "curveLesionsSelector"):
            view.set_row_visible(name, for_phases)
        for name in ("lesionsSection", "correctSection", "landmarksSection", "reviewSection", "resultsSection"):
            view.set_visible(name, not for_phases or bool(state.node("result")))  # they concern a fit of two scans
        roles = [] if is_whole else ["more_phases"] if for_phases else ["more_priors", "followers"]
        why_not = self.session.why_busy or self.session.why_no_scans
        for role, name in _BUTTONS.items():
            view.set_visible(name, role in roles)
            view.disable(name, why_not or ("" if state.node("to_add") else _("Choose a scan to add.")))
        listed = [f"{_LISTED_AS[role]}: {node.GetName()}" for role in roles for node in state.nodes(role)]
        view.set_row_visible("moreSelector", bool(roles))
        view.set_visible("clearMoreButton", bool(listed))
        view.show_note("moreList", "\n".join(listed))
        for name in ("curveLesionsSelector", "moreSelector", "clearMoreButton"):
            view.disable(name, why_not)
        view.disable("seriesSelector", self.session.why_busy)

    def _fill_result(self, series: Series | None) -> None:
        view, ours = self.view, self._ours
        prior = self._prior if series else 0
        modes, phases = (modes_of(series, prior), phases_of(series, prior)) if series else ([], [])
        labels = words.STUDY_MODES if series and series.priors else words.SERIES_MODES
        view.show_choice("compareChoice", words.labelled((_OFF, *modes), labels), ours.mode if ours else _OFF)
        view.set_row_visible("compareChoice", bool(modes))
        view.set_row_visible("phaseChoice", bool(ours))
        if series and ours:
            names = {str(phase): series.phase_name(phase).capitalize() for phase in ours.phases}
            view.show_choice("phaseChoice", names, str(ours.phase))
        priors = [(each.parts("sources") or [each.node])[0].GetName() for each in (series.priors if series else ())]
        view.set_row_visible("priorChoice", len(priors) > 1)
        if priors:
            view.show_choice("priorChoice", _numbered(priors), str(prior))
        view.disable("priorChoice", self.session.why_busy)
        view.set_visible("curveButton", bool(series and series.part("curve_chart")))
        view.show_table("curveTable", *_curve_cells(series.part("curve_table") if series else None))
        hint = ""
        if series and len(phases) < len(series.index_values):
            hint = _("Phases that have no partner in the prior visit are left out of the comparison.")
        view.show_note("seriesHint", hint)

    def _add(self, role: str) -> None:
        node, state = self.state.node("to_add"), self.state
        if node in (state.node("fixed"), state.node("moving"), *state.nodes(role)):
            raise InputError(_("That scan is already part of the job; choose another."))
        if role != "more_priors" and visits.is_series(node):
            raise InputError(_("That is a whole series; choose a single scan."))
        state.choose_list(role, [*state.nodes(role), node])
        state.choose("to_add", None)

    def _clear(self) -> None:
        for role in _BUTTONS:
            self.state.choose_list(role, [])

    def _choose_series(self, node: Node | None) -> None:
        self.state.choose_series(node)
        self.session.clear_messages()

    def _choose_prior(self, prior: int) -> None:
        assert self.state.series
        if not (fit := self.state.series.priors[prior].fit):
            raise InputError(_("That visit's transform has been deleted; register again."))
        self.state.choose_result(fit.node)

    def _plot(self) -> None:
        assert self.state.series
        self.view.show_chart(self.state.series.part("curve_chart"))

    def _open(self) -> Comparison:
        comparison = self._ours or Comparison(self.logic, self.state.node("series"))
        self._adopt(comparison)
        return comparison

    def _close(self) -> None:
        if self._comparison:
            self._comparison.close()

    def _adopt(self, comparison: Comparison | None) -> None:
        if comparison is not self._comparison:
            self._comparison = comparison
            if comparison:
                comparison.on_change = self._changed
            self._changed()

    def _changed(self) -> None:
        self.view.show_captions(self._comparison.captions() if self._comparison else {}, "comparison")
        self.session.refresh_soon()


def _numbered(labels: list[str]) -> dict[str, str]:
    return {str(number): label for number, label in enumerate(labels)}


def _curve_cells(node: Node | None) -> tuple[list[str], list[list[str]]]:
    if node is None:
        return [], []
    columns = [node.GetTable().GetColumn(index) for index in range(node.GetNumberOfColumns())]
    values = [
        [node.GetTable().GetValue(row, n).ToDouble() for n in range(len(columns))]
        for row in range(node.GetNumberOfRows())
    ]
    return [column.GetName() for column in columns], [[f"{v:z.0f}" if v == v else "" for v in row] for row in values]
