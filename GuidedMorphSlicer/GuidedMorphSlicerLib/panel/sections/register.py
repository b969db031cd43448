"""The Register button, progress and the verdict."""

from typing import Any

from GuidedMorphSlicerLib import reading
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.panel import words
from GuidedMorphSlicerLib.panel.sections.engine import Engine
from GuidedMorphSlicerLib.panel.sections.models import EXTRA
from GuidedMorphSlicerLib.panel.sections.series import Phases
from GuidedMorphSlicerLib.panel.session import Section
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.series.results import Series
from GuidedMorphSlicerLib.vtk_bridge import Node

_UNMATCHED = _("Tissue with no counterpart is outlined as “not matched”. That is no diagnosis.")
_REFINED = _("The optimiser was given the trained model's answer as a start.")


class Register(Section):
    message_label = "registerMessage"

    def connect(self) -> None:
        self._announcing = self.view.timer(0, self._announce)
        self.on("registerButton", self.begin)
        self.on("cancelButton", self._cancel)

    def refresh(self) -> None:
        why_not = self.session.why_no_scans
        is_alone = self.state.is_for_phases and len(self.state.phase_nodes) == 1
        if not (why_not or is_alone) and self.state.node("fixed") is self.state.node("moving"):
            why_not = _("The current and the prior scan are the same; choose two different scans.")
        why_not = why_not or next(filter(None, (section.why_unready for section in self.session.offered)), "")
        self.view.disable("registerButton", self.session.why_busy or why_not)
        self.view.show_note("registerHint", "" if self.session.task else why_not)
        self.session.show_progress()
        result: Result | Series | None = None
        try:
            result = None if self.session.task else self.state.series or self.state.result
        finally:  # a result that cannot be read must not leave another's verdict standing
            self._show_verdict(result)

    def begin(self) -> None:
        self.session.section(Engine).when_installed(self, self._start, EXTRA if self.state.models else None)

    def _show_verdict(self, result: Result | Series | None) -> None:
        if result and (reason := self.state.why_outdated):
            self.view.show_note("verdictText", _("The verdict no longer holds.") + f"\n{reason}", "review")
            self.view.show_note("verdictDetails", "")
            return
        lines = [words.VERDICTS[result.verdict], *(result.report or {}).get("reasons", [])] if result else []
        self.view.show_note("verdictText", "\n".join(lines), result.verdict if result else "")
        details = _series_details(result) if isinstance(result, Series) else _details(result) if result else []
        self.view.show_note("verdictDetails", "\n".join(details))

    def _start(self) -> None:
        options: dict[str, Any] = {}
        for section in self.session.offered:
            section.stop_placing()
            options |= section.options()
        if (phases := self.session.section(Phases)).is_needed:
            job = phases.start(options)
        else:
            job = self.logic.start(self.state.scan("fixed"), self.state.scan("moving"), **options)
        self.session.run_job(self, job, self.finish)

    def finish(self, node: Node) -> None:
        if reading.is_a(node, reading.TRANSFORM):
            self.state.choose_result(node)
        else:
            self.state.choose_series(node)
        self.session.clear_messages()
        self._announcing.run(True)

    def _announce(self) -> None:
        """In an event of its own, so that adding the nodes and opening the overlay do not make one long pause."""
        self._announcing.run(False)
        if self.state.node("result") or self.state.node("series"):
            for section in self.session.offered:
                self.session.attempt(section, section.registered)
        self.session.refresh()

    def _cancel(self) -> None:
        self.session.cancel()
        self.say(_("Cancelled. The scene is as it was."))


def _series_details(series: Series) -> list[str]:
    sentences, priors = [], series.priors
    for number, prior in enumerate(priors, 1):
        if prior.drive and len(prior.index_values) * len(series.index_values) > 1:
            text = _("The fit used {current} of the current visit and {prior} of prior {number}. {why}")
            current, before = series.phase_name(prior.drive["current"]), prior.phase_name(prior.drive["prior"])
            sentences.append(text.format(current=current, prior=before, number=number, why=prior.drive["why"]))
    if not priors:
        text = _("{count} phases, aligned with {phase}.")
        sentences.append(text.format(count=len(series.index_values), phase=series.phase_name(series.reference)))
    if any(prior.fit and prior.fit.unmatched for prior in priors):
        sentences.append(_UNMATCHED)
    return [*sentences, _computed(series.seconds, series.device), *series.notes]


def _computed(seconds: float, device: str) -> str:
    return _("Computed in {seconds:.1f} s on {device}.").format(seconds=seconds, device=words.device(device))


def _details(result: Result) -> list[str]:
    sentences, report = [], result.report
    if report:
        tre = None if "gland" in report else report.get("tre_mm")  # it stands with the targets, by axis
        if tre and tre["used"] and tre["after"]["mean"] is not None:
            text = _("Mean landmark error when registered: {after:.1f} mm (was {before:.1f} mm).")
            sentences.append(text.format(before=tre["before"]["mean"], after=tre["after"]["mean"]))
        if "model" in report.get("driven_by", ()):
            is_refined = report["settings"]["refine"] and ("match" in report or "gland" in report)
            sentences.append(_REFINED if is_refined else _("The trained model's answer is not refined."))
        sentences.append(_computed(sum(report["seconds"].values()), report["device"]))
    return [*sentences, *result.notes, *[_UNMATCHED] * bool(result.unmatched)]
