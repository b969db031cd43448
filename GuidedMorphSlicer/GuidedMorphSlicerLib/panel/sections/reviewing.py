"""The overlay in the slice views, and its controls."""

from GuidedMorphSlicerLib.panel import words
from GuidedMorphSlicerLib.panel.session import Section
from GuidedMorphSlicerLib.review import Review
from GuidedMorphSlicerLib.review.state import choices
from GuidedMorphSlicerLib.vtk_bridge import Node

_OFF = "off"
_FLICKER_MS = 500


class Reviewing(Section):
    message_label = "reviewMessage"

    def connect(self) -> None:
        self._review: Review | None = None  # the scene's open review, which the console may have of another result
        self._result: Node | None = None
        self._flicker = self.view.timer(_FLICKER_MS, self._flick)
        self.on("modeChoice", self._show)
        self.on("stageChoice", lambda stage: self.open().set_stage(stage))
        self.on("fadeSlider", self._fade)
        self.on("outlineBox", lambda shown: self.open().show_unmatched(shown))
        self.on("followBox", lambda follow: self.open().follow_clicks(follow))

    @property
    def review(self) -> Review | None:
        """The open review of the panel's result."""
        review = self._review
        return review if review and review.is_open and review.node is self.state.node("result") else None

    def open(self) -> Review:
        review = self.review or Review(self.logic, self.state.node("result"))
        self._adopt(review)
        return review

    def prepare_for_placing(self) -> Review:
        """Free the mouse and show both original scans."""
        for section in self.session.sections:
            section.stop_placing()
        review = self.open()
        review.follow_clicks(False)
        review.show_originals()
        return review

    def close(self) -> None:
        if self._review:
            self._review.close()

    def registered(self) -> None:
        if self.state.value(self.state.purpose.key("show"), True) and not self.state.compares_first:
            review, first = self.open(), self.state.purpose.first_mode
            mode = self.state.value(self.state.purpose.key("mode"), first)
            review.show(mode if mode in review.modes else first)

    def release(self) -> None:
        self.close()
        self._review = self._result = None

    def refresh(self) -> None:
        before, self._result = self._result, self.state.node("result")
        if self._review and self._review.node is before is not self._result:
            self.close()  # an overlay must not outlive the choice of its scans
        if self._result and not before:
            self.view.unfold("reviewSection")
        try:
            if self.session.is_shown:
                self._adopt(Review.find(self.logic, self.session.scene))
        finally:
            self._fill(self.review)

    def _fill(self, review: Review | None) -> None:
        mode = review.mode if review else _OFF
        modes, stages = (review.modes, review.stages) if review else choices(self.state.purpose.has_glands)
        self.view.show_choice("modeChoice", words.labelled((_OFF, *modes), words.MODES), mode)
        self.view.show_choice(
            "stageChoice", words.labelled(stages, words.STAGES), review.stage if review else stages[-1]
        )
        self.view.show("fadeSlider", round(100 * review.fade) if review else 50)
        self.view.show("followBox", bool(review and review.following_clicks))
        self.view.show("outlineBox", not review or review.showing_unmatched)
        self.view.set_visible("outlineBox", bool(review and review.has_unmatched))
        self.view.disable("reviewBox", self.session.why_no_result)
        self.view.show_note("reviewHint", review.notice if review else self.session.why_no_result)
        self._show_captions()
        self._flicker.run(mode == "flicker" and self.session.is_shown)

    def _adopt(self, review: Review | None) -> None:
        if review is not self._review:
            self._review = review
            if review:
                review.on_change = self._changed
            self._changed()

    def _changed(self) -> None:
        self._show_captions()
        self.session.refresh_soon()

    def _show_captions(self) -> None:
        chosen = self.state.gland_inputs if self.review else None
        self.view.show_captions(self._review.captions(chosen) if self._review else {})

    def _show(self, mode: str) -> None:
        if mode == _OFF:
            self.close()
        else:
            self.open().show(mode)
            self.state.keep(self.state.purpose.key("mode"), mode)

    def _fade(self, percent: int) -> None:
        review = self.open()
        if review.mode != "fade":
            review.show("fade")
        review.set_fade(percent / 100)

    def _flick(self) -> None:
        if self._review:
            self._review.flick()
