"""Placing driving points, and rerunning from the last result."""

from GuidedMorphSlicerLib.correcting import Correction
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.panel.sections.engine import Engine
from GuidedMorphSlicerLib.panel.sections.register import Register
from GuidedMorphSlicerLib.panel.sections.reviewing import Reviewing
from GuidedMorphSlicerLib.panel.session import Section


class Correcting(Section):
    message_label = "correctMessage"

    def connect(self) -> None:
        self._correction: Correction | None = None
        self._placing_on: dict[str, str] = {}  # what the views showed when placing began
        self.on("driveButton", self._place)
        self.on("undriveButton", lambda: self._current().remove_last_pair())
        self.on("rerunButton", self._begin)

    def release(self) -> None:
        if self._correction:
            self._correction.close()
        self._correction = None

    def stop_placing(self) -> None:
        if self._correction:
            self._correction.stop_placing()

    def refresh(self) -> None:
        try:
            self._follow_result()
        finally:
            self._fill(self._correction)

    def _current(self) -> Correction:
        if not (self._correction and self._correction.node is self.state.node("result")):
            self.release()
            self._correction = Correction(self.logic, self.state.node("result"), self.session.refresh_soon)
        return self._correction

    def _follow_result(self) -> None:
        if not self.state.node("result"):
            self.release()
        elif self._current().placing:
            review = self.session.section(Reviewing).review
            if not review or review.captions() != self._placing_on:
                self.stop_placing()  # a point placed on a warped picture would be in the wrong place

    def _fill(self, correction: Correction | None) -> None:
        count, placing = (correction.pair_count, correction.placing) if correction else (0, None)
        why_not = self.session.why_busy or self.session.why_no_result
        why_empty = why_not or ("" if count else _("Where the match is off, place a pair of points."))
        hint = why_empty or _("Driving pairs: {count}. Rerun to correct the result.").format(count=count)
        if placing == "fixed":
            hint = _("Click a spot that is off in the current scan, on the left.")
        elif placing:
            hint = _("Now click the same spot in the prior scan, on the right.")
        elif count and (result := self.state.result) and (rows := result.driving_rows) and not why_not:
            text = _("Driving pairs: {count}. This result honours {used} to within {mm:.1f} mm.")
            hint = text.format(count=count, used=len(rows), mm=max(row["after"] or 0 for row in rows))
        self.view.show("driveButton", bool(placing))
        self.view.disable("driveButton", why_not)
        self.view.disable("undriveButton", why_empty)
        self.view.disable("rerunButton", why_empty)
        self.view.show_note("correctHint", hint, "info" if placing else "")

    def _place(self) -> None:
        if self._current().placing:
            self.stop_placing()
            return
        review = self.session.section(Reviewing).prepare_for_placing()
        self._placing_on = review.captions()
        self._current().place_pair(review.slice_nodes)
        if self._runs_anew:
            for role, node in zip(("fixed_driving", "moving_driving"), self._current().lists or (), strict=True):
                self.state.choose(role, node)

    @property
    def _runs_anew(self) -> bool:
        """A fit of outlines is quick, so the pairs join all else that the panel has chosen."""
        return self.state.purpose.has_glands

    def _begin(self) -> None:
        if self._runs_anew:
            self.session.section(Register).begin()
        else:
            self.session.section(Engine).when_installed(self, self._rerun)

    def _rerun(self) -> None:
        self.session.run_job(self, self._current().start(), self.session.section(Register).finish)
