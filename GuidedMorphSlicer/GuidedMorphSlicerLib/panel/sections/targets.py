"""The targets on the ultrasound, the cores on the MRI, the user's decision and the export."""

from collections.abc import Sequence

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.panel.sections.reviewing import Reviewing
from GuidedMorphSlicerLib.panel.session import Section
from GuidedMorphSlicerLib.prostate import rows
from GuidedMorphSlicerLib.prostate.fusion import TARGETS_MOVED, GlandResult

_DECISIONS = {
    "undecided": (
        _("Not yet accepted. Check the outlines and each target in the views, then accept or reject."),
        "info",
    ),
    "accepted": (_("Accepted."), "good"),
    "rejected": (_("Rejected. Edit an outline and register again; the targets and this result are kept."), "failed"),
}
_OUT_OF_DATE = {
    "undecided": _("Out of date. These targets are those of the earlier outlines and points."),
    "accepted": _("Accepted earlier, but now out of date. These targets are those of the earlier outlines and points."),
    "rejected": _("Rejected, and now out of date."),
}
_MOST_ROWS = 8


class Targets(Section):
    message_label = "targetsMessage"
    box = "targetsBox"

    def connect(self) -> None:
        self.on("targetsTable", lambda row, _column: self._go_to_target(row))
        self.on("coresTable", lambda row, _column: self._go_to_core(row))
        self.on("acceptButton", lambda: self._current().accept())
        self.on("rejectButton", lambda: self._current().reject())
        self.on("moveTargetsButton", lambda: self._current().move_targets(self.state.node("target_points")))
        self.on("exportTargetsButton", self._export)
        self.on_node("coresSelector", "cores")

    def options(self) -> dict[str, object]:
        return {"cores": self.state.placed("cores")}

    def refresh(self) -> None:
        self.view.show("coresSelector", self.state.node("cores"))
        shown = None
        try:
            found = None if self.session.task else GlandResult.of(self.state.result)
            shown = found if found and found.fusion else None
            if shown and (cores := self.state.node("cores")) and "cores" in shown.changed({"cores": cores}):
                shown.carry_cores(cores)
        finally:  # a result that cannot be read must not leave another's targets standing
            self._fill(shown)

    def _current(self) -> GlandResult:
        assert self.state.result
        return GlandResult(self.state.result)

    def _fill(self, found: GlandResult | None) -> None:
        view, review = self.view, self.session.section(Reviewing).review
        view.set_visible("targetsBox", found is not None)
        outdated = self.state.why_outdated if found else ""
        other_stage = ""
        if review and review.stage != "deformable":
            other_stage = _(
                "The views show another alignment, for comparison. Choose Deformable to see the result's targets."
            )
        targets, cores = (found.targets, found.cores) if found and not other_stage else ([], [])
        self._show_table("targetsTable", rows.TARGET_TITLES, list(map(rows.target_cells, targets)))
        self._show_table("coresTable", rows.CORE_TITLES, list(map(rows.core_cells, cores)))
        hint = _("Positions are in the ultrasound. The margin, drawn in yellow, is meant to hold nine errors in ten.")
        if found and not found.fusion.margin_mm:
            hint = _("Positions are in the ultrasound. Without outlines there is no margin.")
        hint = hint if targets else _("This result has no targets; choose or place some above.")
        view.show_note("targetsHint", other_stage or hint, "info" if other_stage else "")
        view.show_note("agreementText", "\n".join(rows.checks(found.result.report or {})) if found else "")
        decision, is_failed = (found.decision, found.result.verdict == "failed") if found else ("undecided", False)
        text, tone = (_OUT_OF_DATE[decision], "review") if outdated else _DECISIONS[decision]
        if is_failed and not outdated:
            text, tone = _("Edit an outline and register again; the targets and this result are kept."), "failed"
        view.show_note("decisionText", text if found else "", tone)
        why_none = "" if found else self.session.why_busy or _("Register two scans first.")
        why_not = why_none or outdated or (_("The registration failed.") if is_failed else "")
        view.disable("acceptButton", why_not or other_stage or (_("Accepted.") if decision == "accepted" else ""))
        view.disable("rejectButton", why_none or (_("Rejected.") if decision == "rejected" else ""))
        view.disable(
            "exportTargetsButton", why_not or ("" if decision == "accepted" else _("Accept the result first."))
        )
        view.set_visible("moveTargetsButton", outdated == TARGETS_MOVED)

    def _show_table(self, name: str, titles: Sequence[str], cells: list[list[str]]) -> None:
        self.view.show_table(name, titles, cells)
        self.view.fit_rows(name, _MOST_ROWS)

    def _go_to_target(self, row: int) -> None:
        if not (ras := self._current().targets[row]["fixed_ras"]):
            raise InputError(_("That target has no place in the ultrasound; check it on the MRI."))
        self.session.section(Reviewing).open().go_to(ras)

    def _go_to_core(self, row: int) -> None:
        if ras := self._current().cores[row]["fixed_ras"]:
            review = self.session.section(Reviewing).open()
            review.show_originals()
            review.go_to(ras)

    def _export(self) -> None:
        if folder := self.view.ask_folder(_("Export the targets and the gland to an empty folder")):
            text = _("{count} files have been written, in the ultrasound's LPS coordinates.")
            self.say(text.format(count=len(self._current().export(folder))))
