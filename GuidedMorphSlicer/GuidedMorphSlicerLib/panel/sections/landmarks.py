"""Landmark pairs, and their errors before and after."""

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.landmarks import LandmarkCheck, as_options
from GuidedMorphSlicerLib.landmarks.rows import Row
from GuidedMorphSlicerLib.panel.sections.reviewing import Reviewing
from GuidedMorphSlicerLib.panel.session import Section
from GuidedMorphSlicerLib.vtk_bridge import Node

_SELECTORS = {"fixed_points": "fixedPointsSelector", "moving_points": "movingPointsSelector"}


class Landmarks(Section):
    message_label = "landmarksMessage"

    def connect(self) -> None:
        self._check: LandmarkCheck | None = None
        self._checked: list[Node | None] = [None] * 3  # the result and the lists that `_check` is for
        self._placing_on: dict[str, str] = {}  # what the views showed when placing began
        for role, name in _SELECTORS.items():
            self.on_node(name, role)
        self.on("placeButton", self._place)
        self.on("plotButton", self._plot)
        self.on("exportButton", self._export)
        self.on("landmarksTable", lambda row, _column: self._jump(row))

    def options(self) -> dict[str, object]:
        return as_options(self._chosen()[1:], self.state.node("fixed"), self.state.node("moving"))

    def release(self) -> None:
        if self._check:
            self._check.close()
        self._check, self._checked = None, [None] * 3

    def stop_placing(self) -> None:
        if self._check:
            self._check.stop_placing()

    def refresh(self) -> None:
        try:
            self._follow_choices()
        finally:
            self._fill(self._check)

    def _chosen(self) -> list[Node | None]:
        return [self.state.node(role) for role in ("result", *_SELECTORS)]

    def _follow_choices(self) -> None:
        result, *lists = chosen = self._chosen()
        if chosen != self._checked:
            is_new = result is not self._checked[0]
            self.release()
            self._checked = chosen
            if result and all(lists):
                self._adopt(LandmarkCheck(self.logic, result, *lists))
            elif result and is_new and not any(lists) and (found := LandmarkCheck.find(self.logic, result)):
                self._adopt(found)
        review = self.session.section(Reviewing).review
        if self._check and self._check.placing and (not review or review.captions() != self._placing_on):
            self._check.stop_placing()  # a point placed on a warped picture would be in the wrong place

    def _adopt(self, check: LandmarkCheck) -> LandmarkCheck:
        self._check, check.on_change = check, self.session.refresh_soon
        self.state.choose("fixed_points", check.fixed_points)
        self.state.choose("moving_points", check.moving_points)
        self._checked = self._chosen()
        return check

    def _fill(self, check: LandmarkCheck | None) -> None:
        for role, name in _SELECTORS.items():
            self.view.show(name, self.state.node(role))
            self.view.disable(name, self.session.why_no_scans)
        rows, placing = (check.rows, check.placing) if check else ([], None)
        hint = why_empty = self.session.why_no_result or _("Place a pair of points, or choose two lists.")
        if placing == "fixed":
            hint = _("Click the landmark in the current scan, on the left.")
        elif placing:
            hint = _("Now click the same landmark in the prior scan, on the right.")
        elif check:
            hint = f"{check.summary} {check.pairing}"
        self.view.show("placeButton", bool(placing))
        self.view.disable("placeButton", self.session.why_no_result)
        self.view.disable("plotButton", "" if rows else why_empty)
        self.view.disable("exportButton", "" if rows else why_empty)
        self.view.show_note("landmarksHint", hint, "info" if placing else "")
        titles = [_("Landmark"), _("Before (mm)"), _("After (mm)"), _("Note")]
        self.view.show_table("landmarksTable", titles, [_cells(row) for row in rows])

    def _place(self) -> None:
        if self._check and self._check.placing:
            self._check.stop_placing()
            return
        review = self.session.section(Reviewing).prepare_for_placing()
        self._placing_on = review.captions()
        self.release()
        self._adopt(LandmarkCheck(self.logic, *self._chosen())).place_pair(review.slice_nodes)

    def _jump(self, row: int) -> None:
        assert self._check
        for scan, ras in zip(("fixed", "moving"), self._check.positions(row), strict=True):
            if ras:
                self.session.section(Reviewing).open().jump(scan, ras)
                return

    def _plot(self) -> None:
        assert self._check
        if not self._check.chart:
            raise InputError(_("The plot has been deleted; choose a point list again to make a new one."))
        self.view.show_chart(self._check.chart)

    def _export(self) -> None:
        path = self.view.ask_file_to_save(_("Export landmark errors"), "landmarks.csv", _("Tables (*.csv)"))
        if path and self._check:
            self._check.export_csv(path)
            self.say(_("The table has been saved."))


def _cells(row: Row) -> list[str]:
    errors = ["" if mm is None else f"{mm:.1f}" for mm in (row.before_mm, row.after_mm)]
    return [row.fixed_name or row.moving_name or str(row.number), *errors, row.note]
