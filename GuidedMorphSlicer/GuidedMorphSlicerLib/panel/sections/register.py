"""The Register button, progress and the verdict."""

from typing import Any

from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.panel import words
from GuidedMorphSlicerLib.panel.sections.engine import Engine
from GuidedMorphSlicerLib.panel.session import Section
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.vtk_bridge import Node


class Register(Section):
    message_label = "registerMessage"

    def connect(self) -> None:
        self._announcing = self.view.timer(0, self._announce)
        self.on("registerButton", lambda: self.session.section(Engine).when_installed(self, self._start))
        self.on("cancelButton", self._cancel)

    def refresh(self) -> None:
        why_not = self.session.why_no_scans
        if not why_not and self.state.node("fixed") is self.state.node("moving"):
            why_not = _("The current and the prior scan are the same; choose two different scans.")
        self.view.disable("registerButton", self.session.why_busy or why_not)
        self.view.show_note("registerHint", "" if self.session.task else why_not)
        self.session.show_progress()
        result = None
        try:
            result = None if self.session.task else self.state.result
        finally:  # a result that cannot be read must not leave another's verdict standing
            self._show_verdict(result)

    def _show_verdict(self, result: Result | None) -> None:
        lines = [words.VERDICTS[result.verdict], *(result.report or {}).get("reasons", [])] if result else []
        self.view.show_note("verdictText", "\n".join(lines), result.verdict if result else "")
        self.view.show_note("verdictDetails", "\n".join(_details(result)) if result else "")

    def _start(self) -> None:
        options: dict[str, Any] = {}
        for section in self.session.sections:
            options |= section.options()
        job = self.logic.start(self.state.node("fixed"), self.state.node("moving"), **options)
        self.session.run_job(self, job, self.finish)

    def finish(self, transform: Node) -> None:
        self.state.choose_result(transform)
        self.session.clear_messages()
        self._announcing.run(True)

    def _announce(self) -> None:
        """In an event of its own, so that adding the nodes and opening the overlay do not make one long pause."""
        self._announcing.run(False)
        if self.state.node("result"):
            for section in self.session.sections:
                self.session.attempt(section, section.registered)
        self.session.refresh()

    def _cancel(self) -> None:
        self.session.cancel()
        self.say(_("Cancelled. The scene is as it was."))


def _details(result: Result) -> list[str]:
    sentences, report = [], result.report
    if report:
        if (tre := report.get("tre_mm")) and tre["used"] and tre["after"]["mean"] is not None:
            text = _("Mean landmark error when registered: {after:.1f} mm (was {before:.1f} mm).")
            sentences.append(text.format(before=tre["before"]["mean"], after=tre["after"]["mean"]))
        text = _("Computed in {seconds:.1f} s on {device}.")
        sentences.append(text.format(seconds=sum(report["seconds"].values()), device=words.device(report["device"])))
    if result.unmatched:
        sentences.append(_("Tissue with no counterpart is outlined as “not matched”. That is no diagnosis."))
    return [*sentences, *result.notes]
