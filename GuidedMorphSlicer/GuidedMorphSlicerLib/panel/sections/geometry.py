"""The ultrasound's spacing and orientation, and the start of the fit."""

from functools import partial

import vtk

from guidedmorph.geometry.space import Array
from GuidedMorphSlicerLib import reading, writing
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.mouse import keeping_place_mode
from GuidedMorphSlicerLib.panel.sections.outlines import Outlines
from GuidedMorphSlicerLib.panel.session import Section
from GuidedMorphSlicerLib.panel.state import roles_of
from GuidedMorphSlicerLib.prostate import geometry
from GuidedMorphSlicerLib.review import LEFT, RIGHT
from GuidedMorphSlicerLib.review.start import StartEditor
from GuidedMorphSlicerLib.vtk_bridge import Node

_AXES = "IJK"
_SIDES = {"L": _("left"), "R": _("right"), "P": _("back"), "A": _("front"), "S": _("head"), "I": _("feet")}
_MISSING = {"spacing": _("spacing"), "orientation": _("orientation")}


class Geometry(Section):
    message_label = "geometryMessage"
    box = "geometrySection"

    def connect(self) -> None:
        self._editor: StartEditor | None = None
        self._edited: list[object] = []  # the choices that the editor shows
        self._shown: list[list[float]] | None = None  # the geometry from which the two below were filled
        self._spacing_mm, self._orientation = [1.0] * 3, list("LPS")
        for index, axis in enumerate(_AXES):
            self.on(f"spacing{axis}Value", partial(self._spacing_mm.__setitem__, index))
            self.on(f"axis{axis}Choice", partial(self._orientation.__setitem__, index))
        for side in "RAS":
            self.on(f"flip{side}Button", partial(self._flip, side))
        self.on("geometryButton", self._state_geometry)
        self.on("startButton", self._edit_start)
        self.on("autoStartButton", lambda: self.state.choose("initial", None))

    @property
    def why_unready(self) -> str:
        return _("Confirm the ultrasound's geometry.") if self._unconfirmed else ""

    def options(self) -> dict[str, object]:
        options: dict[str, object] = {"initial": self.state.node("initial")}
        if (scan := self._scan) and geometry.missing(scan) and not self._unconfirmed:
            grid = reading.grid(scan)
            options |= {"fixed_spacing": grid.spacing_mm.tolist(), "fixed_orientation": geometry.orientation_of(grid)}
        return options

    def events(self) -> set[tuple[Node, int]]:
        scan = self.state.scan("fixed")
        return {(scan, vtk.vtkCommand.ModifiedEvent), (scan, scan.TransformModifiedEvent)} if scan else set()

    def stop_placing(self) -> None:
        if self._editor:
            self._editor.close()
        self._editor = None

    def release(self) -> None:
        self.stop_placing()

    def refresh(self) -> None:
        view, scan = self.view, self._scan if self.is_offered else None
        if self._editor and not (scan and self._editor.is_open and self._edited == self._choices):
            self.stop_placing()
        self._describe(scan)
        for axis, spacing_mm, side in zip(_AXES, self._spacing_mm, self._orientation, strict=True):
            view.show(f"spacing{axis}Value", round(spacing_mm, 4))
            view.show_choice(f"axis{axis}Choice", _SIDES, side)
        why_not = self.session.why_busy or ("" if scan else _("Choose the ultrasound first."))
        for name in ("spacingRow", "axesRow", "geometryButton"):
            view.disable(name, why_not)
        for side in "RAS":  # a copy counts as confirmed
            view.disable(f"flip{side}Button", why_not or self.why_unready)
        has_start = self.state.node("initial") is not None
        view.show("startButton", self._editor is not None)
        view.disable("startButton", why_not or self.session.why_no_scans or self.session.section(Outlines).why_unready)
        view.disable("autoStartButton", why_not or ("" if has_start else _("The start is found automatically.")))
        hint = _("Register starts from where you have put the MRI.") if has_start else ""
        if self._editor:
            hint = _("Drag the handles to move and turn the MRI until the outlines roughly agree, then Register.")
        caption = _("The start only: the MRI over the ultrasound")
        view.show_captions(dict.fromkeys((LEFT, RIGHT), caption) if self._editor else {}, "start")
        view.show_note("startHint", hint, "info")

    @property
    def _scan(self) -> Node | None:
        scan = self.state.scan("fixed")
        return scan if scan and scan.IsA(reading.VOLUME) and not bridge.is_empty(scan.GetImageData()) else None

    @property
    def _choices(self) -> list[object]:
        return [self.state.node(role) for role in ("fixed", "moving", "fixed_mask", "moving_mask", "initial")]

    @property
    def _unconfirmed(self) -> list[str]:
        scan = self._scan
        return list(geometry.missing(scan)) if scan and scan is not self.state.node("confirmed") else []

    def _describe(self, scan: Node | None) -> None:
        if not scan:
            self._shown = None
            self.view.show_note("geometryText", "")
            return
        grid, unconfirmed = reading.grid(scan), self._unconfirmed
        orientation = geometry.orientation_of(grid)
        if self._shown != grid.ijk_to_ras.tolist():
            self._shown = grid.ijk_to_ras.tolist()
            self._spacing_mm[:], self._orientation[:] = grid.spacing_mm.tolist(), orientation
            if unconfirmed:
                self.view.unfold("geometrySection")
        text = _("Voxels of {spacing} mm; the axes run to the {sides} ({letters}).").format(
            spacing=" x ".join(f"{mm:.3g}" for mm in grid.spacing_mm),
            sides=", ".join(map(_SIDES.__getitem__, orientation)),
            letters=orientation,
        )
        if unconfirmed:
            ask = _(
                "The file seems to lack its {missing}. Give or confirm it below: the outlines cannot reveal a flip."
            )
            text += " " + ask.format(missing=_(" and ").join(map(_MISSING.__getitem__, unconfirmed)))
        self.view.show_note("geometryText", text, "review" if unconfirmed else "")

    def _state_geometry(self) -> None:
        scan, orientation = self._scan, "".join(self._orientation)
        is_as_shown = orientation == geometry.orientation_of(reading.grid(scan))  # an oblique scan keeps its tilt
        if (matrix_ras := geometry.stated_ras(scan, self._spacing_mm, None if is_as_shown else orientation)) is None:
            self.state.choose("confirmed", scan)
        else:
            self._correct(matrix_ras)

    def _flip(self, side: str) -> None:
        self._correct(geometry.mirror_ras(self._scan, side))

    def _correct(self, matrix_ras: Array) -> None:
        state, corrected = self.state, geometry.Corrected(self._scan, matrix_ras)
        drawn = {role: corrected.of(state.node(role)) for role in roles_of("fixed")}
        segment_id = state.value("segments", {}).get("fixed_mask")
        with writing.all_or_nothing(self.session.scene), keeping_place_mode(self.session.scene):
            corrected.add()
        for source in corrected.copies.keys() - {self._scan}:
            source.SetDisplayVisibility(False)  # it does not fit the copy
        for role, node in ({"fixed": corrected.scan} | drawn).items():
            state.choose(role, node)
        state.choose_segment("fixed_mask", segment_id)
        self.session.section(Outlines).show_alone("fixed")
        self.say(_("A corrected copy of the ultrasound is now used, with copies of what was drawn on it."))

    def _edit_start(self) -> None:
        if self._editor:
            self.stop_placing()
            return
        state = self.state
        for section in self.session.sections:
            section.stop_placing()
        self.session.section(Outlines).release()
        masks = state.mask("fixed_mask"), state.mask("moving_mask")
        self._editor = StartEditor(state.scan("fixed"), state.scan("moving"), *masks, state.node("initial"))
        state.choose("initial", self._editor.node)
        self._edited = self._choices
