"""The two mammograms: hanging them, clicking a finding, accepting a pair, and correcting the geometry."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import vtk

from guidedmorph.errors import InputError
from guidedmorph.mammography.view import Corrections
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.jobs import Job
from GuidedMorphSlicerLib.mammography import rows, sentences
from GuidedMorphSlicerLib.mammography.films import KINDS
from GuidedMorphSlicerLib.mammography.hanging import Hanging, was_hung
from GuidedMorphSlicerLib.mammography.matching import Matching
from GuidedMorphSlicerLib.panel.sections.engine import Engine
from GuidedMorphSlicerLib.panel.session import Section, Task
from GuidedMorphSlicerLib.vtk_bridge import Node

EXTRA = "mammography"
_SIDES = {"": _("Not known"), "left": _("Left"), "right": _("Right")}
_TOPS = {"": _("Not known"), "lateral": _("Lateral (outer)"), "medial": _("Medial (inner)")}
_PATIENCE_S = 0.3  # a click is answered sooner, and a progress bar would only make the panel jump
_MOST_ROWS = 6


class Mammograms(Section):
    message_label = "findingsMessage"
    box = "filmsBox"

    def connect(self) -> None:
        self._hanging: Hanging | None = None
        self._waiting: dict[str, Any] | None = None  # what was asked while the last question was being answered
        self._asked: dict[str, Any] = {}  # that question
        self._seen: Any = None  # the answer that `_chosen` and `_own_xy` belong to
        self._drawn: Any = None
        self._chosen: int | None = None
        self._own_xy: list[float] | None = None
        self._wants_own = False
        self._kept_name = ""
        for kind in KINDS:
            self.on(f"{kind}Selector", partial(self._choose, kind))
            self.on(f"{kind}WallButton", partial(self._turn, kind))
        self.on("sideChoice", lambda side: self._ask(side=side or None))
        self.on("ccTopChoice", lambda top: self._ask(cc_top=top or None))
        self.on("pixelSpacingValue", lambda spacing: self._ask(spacing_mm=spacing or None))
        self.on("trustBox", lambda is_checked: self.begin(trust_views=is_checked))
        self.on("hangButton", lambda: self.release() if self._open else self.begin())
        self.on("findButton", lambda: self._use_mouse("" if self._mouse == "find" else "find"))
        self.on("ownButton", lambda: self._use_mouse("find" if self._mouse == "own" else "own"))
        self.on("dragButton", lambda: self._use_mouse("find" if self._mouse == "drag" else "drag"))
        self.on("likelyButton", lambda: self._ask(at=None))
        self.on("undragButton", lambda: self._ask(cc_corrections=None, mlo_corrections=None))
        self.on("candidatesTable", lambda row, _column: self._choose_row(row))
        self.on("keptTable", lambda row, _column: self._choose_kept(row))
        self.on("keepButton", self._accept)
        self.on("dropButton", lambda: self._matching().remove(self._kept_name))

    def begin(self, **options: Any) -> None:
        """Ask for the likely pairs, and hang the views once their geometry is known."""

        def hang(_node: Node) -> None:
            for section in self.session.sections:
                section.stop_placing()
            if not self._open:
                self._hang(self._matching())
            self._use_mouse("find")

        self._matching()  # a refusal comes before any download
        self._run(lambda: self._matching().start(**options), hang)

    def events(self) -> set[tuple[Node, int]]:
        return {(self._open.matching.node, vtk.vtkCommand.ModifiedEvent)} if self._open else set()

    def release(self) -> None:
        hanging, self._hanging, self._waiting = self._hanging, None, None
        if hanging:
            hanging.close()

    def refresh(self) -> None:
        found = None
        try:
            found = self._follow()
        finally:  # findings that cannot be read must not leave another pair's standing
            self._fill_films(found)
            self._fill_findings(found)
            self.view.show_captions(self._open.captions() if self._open else {}, "mammography")

    @property
    def _open(self) -> Hanging | None:
        return self._hanging if self._hanging and self._hanging.is_open else None

    @property
    def _mouse(self) -> str:
        if not (hanging := self._open):
            return ""
        return ("own" if self._wants_own else "find") if hanging.clicks.active else "drag" * hanging.has_handles

    def _matching(self) -> Matching:
        return self.logic.matching(self.state.node("cc"), self.state.node("mlo"))

    def _follow(self) -> Matching | None:
        """Bring the views in step with the scene, and return the chosen pair's matching if it has been answered."""
        found = None
        if self.is_offered and all(map(self.state.node, KINDS)):
            with suppress(InputError):  # Hang gives the reason
                found = self._matching()
        if not (found and found.answer):
            self.release()
            return None
        if self._open and self._open.matching.node is not found.node:
            self.release()
        if not self._open and was_hung(found):
            self._hang(found)
            self._use_mouse("find")
        if self._waiting is not None and not self.session.task:
            waiting, self._waiting = self._waiting, None
            self._ask(**waiting)
        if (answer := found.answer) != self._seen:
            self._chosen = 0 if answer.get("convincing") else None
            self._seen, self._own_xy, self._wants_own = answer, None, False
        if (hanging := self._open) and not self.session.task:
            hanging.has_handles &= not hanging.clicks.active
            # Drawing the same again would pull a handle from under the mouse.
            if (picture := (hanging, hanging.has_handles, found.record, self._chosen, self._own_xy)) != self._drawn:
                self._drawn = picture
                hanging.draw(None if self._own_xy else self._chosen, self._own_xy)
        return found

    def _fill_films(self, found: Matching | None) -> None:
        view, busy = self.view, self._why_busy
        missing = [kind for kind in KINDS if not self.state.node(kind)]
        why_none = (
            _("Choose the {view} view, or load the sample data.").format(view=missing[0].upper()) if missing else ""
        )
        why_unhung = busy or ("" if self._open else why_none or _("Hang the views first."))
        record = found.record if found else None
        cc = record["views"]["cc"] if record else {}
        for kind in KINDS:
            view.show(f"{kind}Selector", self.state.node(kind))
            view.disable(f"{kind}Selector", self.session.why_busy)
        is_trusted = bool(record and record["options"]["trust_views"])
        view.set_visible("trustBox", is_trusted or not (missing or record or self.session.task))
        view.show("trustBox", is_trusted)
        view.disable("trustBox", self.session.why_busy)
        is_tagged = bool(record and any(tags["side"] for tags in record["tags"].values()))
        view.show_choice("sideChoice", _SIDES, cc.get("side") or "")
        view.show_choice("ccTopChoice", _TOPS, cc["top"] if cc.get("top") in _TOPS else "")
        if not self.session.task:
            view.show("pixelSpacingValue", (record and record["options"]["spacing_mm"]) or 0.0)
        view.disable("sideChoice", why_unhung or (_("The DICOM tags give the side.") if is_tagged else ""))
        for name in ("ccTopChoice", "findButton", "dragButton", "ccWallButton", "mloWallButton", "pixelSpacingValue"):
            view.disable(name, why_unhung)
        is_corrected = bool(record and any(record["corrections"].values()))
        view.disable("undragButton", why_unhung or ("" if is_corrected else _("Nothing has been corrected.")))
        view.disable("hangButton", busy or why_none)
        view.show("hangButton", self._open is not None)
        for use in ("find", "own", "drag"):
            view.show(f"{use}Button", self._mouse == use)
        view.show_note("filmsText", sentences.scale(record["views"]) if record else why_none)
        notes = record["answer"]["notes"] if record else []
        warnings = filter(None, [*notes, sentences.unlocated(cc) if record else ""])
        view.show_note("filmsWarning", "\n\n".join(warnings), "review" if notes else "info")
        view.show_note("breastText", sentences.DRAGGING if self._mouse == "drag" else sentences.GEOMETRY)

    def _fill_findings(self, found: Matching | None) -> None:
        view, busy, is_hung = self.view, self._why_busy, bool(found and self._open)
        choices, pairs = found.choices if found and is_hung else [], found.pairs if found else []
        text, tone = sentences.answer(found.answer, len(choices)) if found and is_hung else ("", "")
        if self._mouse == "own" or self._own_xy:
            text, tone = sentences.OWN_PLACED if self._own_xy else sentences.OWN_WANTED, "info"
        view.show_note("answerText", text if is_hung else "", tone)
        cells = [rows.candidate_cells(rank, each) for rank, each in enumerate(choices, 1)]
        names = [pair["name"] for pair in pairs]
        kept = names.index(self._kept_name) if self._kept_name in names else None
        for name, titles, table, row in (
            ("candidatesTable", rows.CANDIDATE_TITLES, cells, None if self._own_xy else self._chosen),
            ("keptTable", rows.PAIR_TITLES, list(map(rows.pair_cells, pairs)), kept),
        ):
            view.show_table(name, titles, table)
            view.fit_rows(name, _MOST_ROWS)
            view.select_row(name, row)
        view.show_note("keptText", sentences.kept(pairs) if pairs else "")
        view.show_note("matcherLimits", sentences.LIMITS if is_hung else "")
        for name in ("keepButton", "ownButton", "likelyButton"):
            view.set_visible(name, is_hung)
        view.set_visible("dropButton", bool(pairs))
        why_no_click = "" if found and found.click else _("Choose a finding first, by clicking it.")
        is_chosen = bool(self._own_xy) or (self._chosen is not None and self._chosen < len(choices))
        view.disable("keepButton", self.session.why_busy or ("" if is_chosen else _("Choose a row first.")))
        view.disable("ownButton", busy or why_no_click)
        view.disable("likelyButton", busy or why_no_click)
        view.disable("dropButton", busy or (_("Choose an accepted pair first.") if kept is None else ""))

    @property
    def _why_busy(self) -> str:
        """On hung views, a question waits for the one before."""
        task = self.session.task
        return "" if task and task.section is self and self._open else self.session.why_busy

    def _choose(self, kind: str, node: Node | None) -> None:
        self.release()
        self.state.choose(kind, node)
        if all(map(self.state.node, KINDS)):
            self.begin()

    def _hang(self, matching: Matching) -> None:
        self._hanging = hanging = Hanging(matching)
        hanging.on_click = lambda kind, xy: self.session.act(self, partial(self._clicked, kind, xy))
        hanging.on_drag = lambda kind, moved: self.session.act(self, partial(self._dragged, kind, moved))
        hanging.on_change = self.session.refresh_soon
        self.session.refresh_soon()

    def _use_mouse(self, use: str) -> None:
        assert self._open
        self._wants_own, self._open.has_handles = use == "own", use == "drag"
        self._own_xy = None
        if use in ("find", "own"):
            self._open.clicks.start()
        else:
            self._open.clicks.stop()

    def _clicked(self, kind: str, xy: list[float]) -> None:
        if self._wants_own and kind == self._matching().answer.get("to"):
            self._own_xy = xy
        else:
            self._chosen = self._own_xy = None  # if this click is refused, Accept must not keep the one before
            self._ask(at=xy, from_view=kind)

    def _dragged(self, kind: str, moved: dict[str, Any]) -> None:
        self._drawn = None  # if it is refused, the handle goes back
        self._ask(**{f"{kind}_corrections": Corrections(**self._corrections(kind) | moved)})

    def _corrections(self, kind: str) -> dict[str, Any]:
        """With those that are still on their way."""
        coming = (self._asked if self.session.task else {}) | (self._waiting or {})
        if f"{kind}_corrections" in coming:
            return vars(coming[f"{kind}_corrections"] or Corrections())
        return self._matching().record["corrections"][kind]

    def _turn(self, kind: str) -> None:
        other = "left" if self._matching().views[kind]["chest_wall"] == "right" else "right"
        turned: dict[str, Any] = {"outline_xy": self._corrections(kind).get("outline_xy"), "chest_wall": other}
        self._ask(**{f"{kind}_corrections": Corrections(**turned)})

    def _choose_row(self, row: int) -> None:
        self._chosen, self._own_xy, self._wants_own = row, None, False

    def _choose_kept(self, row: int) -> None:
        self._kept_name = self._matching().pairs[row]["name"]

    def _accept(self) -> None:
        choice = self._own_xy or self._chosen
        assert choice is not None
        self._asked = {}
        self._run(lambda: self._matching().start_accept(choice))

    def _ask(self, **changes: Any) -> None:
        """The last click is answered afresh, unless `changes` holds another."""
        if self.session.task:
            self._waiting = (self._waiting or {}) | changes
        else:
            self._asked, matching = changes, self._matching()
            self._run(lambda: matching.start(**matching.click | changes))

    def _run(self, start: Callable[[], Job], then: Callable[[Node], None] = lambda _node: None) -> None:
        def answered(node: Node) -> None:
            self._seen = None  # even the same answer starts the choice afresh
            then(node)

        def run() -> None:
            self.session.run(Task(self, start(), lambda: (_("Reading the two views"), None), answered, _PATIENCE_S))

        self.session.section(Engine).when_installed(self, run, EXTRA)
