"""The MRI, the ultrasound, their gland outlines and the targets: all that a prostate registration needs."""

from functools import partial

import vtk

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib import reading, writing
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.mouse import Mouse
from GuidedMorphSlicerLib.panel.sections.engine import Engine
from GuidedMorphSlicerLib.panel.sections.reviewing import Reviewing
from GuidedMorphSlicerLib.panel.session import Section
from GuidedMorphSlicerLib.panel.state import ZONES
from GuidedMorphSlicerLib.prostate import edits
from GuidedMorphSlicerLib.prostate.fusion import TARGET_COLOUR
from GuidedMorphSlicerLib.review import LEFT
from GuidedMorphSlicerLib.view_limits import ViewLimits, all_view_ids
from GuidedMorphSlicerLib.vtk_bridge import Node

_SCANS = {"moving": "mriSelector", "fixed": "ultrasoundSelector"}
_SELECTORS = {
    "moving_mask": "movingOutlineSelector",
    "fixed_mask": "fixedOutlineSelector",
    "target_points": "targetPointsSelector",
    "target_lesions": "targetLesionsSelector",
    "moving_guidance": "movingStructuresSelector",
    "fixed_guidance": "fixedStructuresSelector",
    "moving_driving": "movingDrivingSelector",
    "fixed_driving": "fixedDrivingSelector",
    "fixed_exclusion": "shadowSelector",
}
_PLACED_BY = {
    "moving_clicks": "movingClicksButton",
    "fixed_clicks": "fixedClicksButton",
    "target_points": "placeTargetButton",
}
_NEW_LISTS = {
    "moving_clicks": (_("MRI clicks"), (1.0, 0.9, 0.2), "C"),
    "fixed_clicks": (_("Ultrasound clicks"), (1.0, 0.9, 0.2), "C"),
    "target_points": (_("Targets"), TARGET_COLOUR, "T"),
}
_MODALITIES = {"moving": "mri", "fixed": "ultrasound"}
_CHOOSE_SCAN = {"moving": _("Choose the MRI first."), "fixed": _("Choose the ultrasound first.")}
_FEWEST_CLICKS = 6


class Outlines(Section):
    message_label = "outlinesMessage"
    box = "glandsBox"

    def connect(self) -> None:
        self._limits: ViewLimits | None = None  # while one scan is shown alone
        self._alone_id: str | None = None  # that scan's
        for side, name in _SCANS.items():
            self.on(name, partial(self._choose_scan, side))
            self.on(f"{side}SegmentChoice", partial(self.state.choose_segment, f"{side}_mask"))
            self.on(f"{side}ProposeButton", partial(self._when_installed, side))
            self.on(f"{side}EditButton", partial(self._edit, side))
        for role, name in _SELECTORS.items():
            self.on_node(name, role)
        for role, name in _PLACED_BY.items():
            self.on(name, partial(self._place, role))

    def options(self) -> dict[str, object]:
        state = self.state
        options = {f"{side}_mask": state.mask(f"{side}_mask") for side in _SCANS}
        for role, mask in options.items():  # so that adding a segment later raises no question
            if isinstance(mask, tuple):
                state.choose_segment(role, mask[1])
        options |= {role: state.node(role) for role in ("fixed_guidance", "moving_guidance", "fixed_exclusion")}
        if options["moving_mask"] and state.node("target_lesions") is options["moving_mask"]:
            raise InputError(
                _("The lesions are also the MRI's whole outline; choose the gland's own segment, or other lesions.")
            )
        pairs = state.node("fixed_driving"), state.node("moving_driving")
        if any(node and reading.placed(node) for node in pairs):
            if not all(pairs):
                raise InputError(_("Only one scan has a list of point pairs; choose one for each scan, or neither."))
            options["drive_points"] = pairs
        return options | {"targets": state.targets}

    @property
    def why_unready(self) -> str:
        if self.state.is_without_outlines:
            return ""
        if not self.state.node("moving_mask"):
            return _("Outline the gland in the MRI.")
        if not self.state.node("fixed_mask"):
            return _("Outline the gland in the ultrasound.")
        is_unclear = any(self._segments(side) and not self._chosen_segment(side) for side in _SCANS)
        return _("Choose the segment that is the gland.") if is_unclear else ""

    def events(self) -> set[tuple[Node, int]]:
        nodes = filter(None, map(self.state.node, (*_SELECTORS, *_PLACED_BY, "cores")))
        events = {event for node in nodes for event in edits.events_of(node)}
        events |= {(self._layers, vtk.vtkCommand.ModifiedEvent)} if self._limits and self._layers else set()
        return events | {(self._mouse.interaction, self._mouse.interaction.InteractionModeChangedEvent)}

    def stop_placing(self) -> None:
        if self._placing:
            self._mouse.stop_placing()

    def registered(self) -> None:
        self.release()

    def release(self) -> None:
        self.stop_placing()
        if self._limits:
            self._limits.lift()
        self._limits = None

    def refresh(self) -> None:
        if self._limits and not (self.is_offered and self._shown_id == self._alone_id):
            self.release()  # a point placed now could land on the other scan's picture
        for side, name in _SCANS.items():
            self.view.show(name, self.state.node(side))
            self._fill_outline(side)
        for role, name in _SELECTORS.items():
            side = "fixed" if role.startswith("fixed") else "moving"
            self.view.show(name, self.state.node(role))
            self.view.disable(name, self._why_not(side))
        for role, name in _PLACED_BY.items():
            self.view.show(name, self._placing == role)
            self.view.disable(name, self._why_not("fixed" if role.startswith("fixed") else "moving"))
        self.view.disable("glandsBox", self.session.why_busy)

    def show_alone(self, side: str) -> None:
        """The two scans' coordinates may overlap by chance, so what is drawn on the other is kept out of view."""
        for section in self.session.sections:
            section.stop_placing()
        self.session.section(Reviewing).close()
        self.view.show_scan(self.state.scan(side))
        others = set(self.state.drawn_on("moving" if side == "fixed" else "fixed")) - set(self.state.drawn_on(side))
        self._alone_id = self._shown_id
        self._limits = self._limits or ViewLimits(self.session.scene)
        self._limits.bar({node: set(all_view_ids(self.session.scene)) for node in others})

    @property
    def _layers(self) -> Node | None:
        return self.session.scene.GetSingletonNode(LEFT, "vtkMRMLSliceCompositeNode")

    @property
    def _shown_id(self) -> str | None:
        return self._layers.GetBackgroundVolumeID() if self._layers else None

    @property
    def _mouse(self) -> Mouse:
        return Mouse(self.session.scene)

    @property
    def _placing(self) -> str | None:
        lists = {role: node for role in _PLACED_BY if (node := self.state.node(role))}
        return next((role for role, node in lists.items() if self._mouse.is_placing_in(node)), None)

    def _why_not(self, side: str) -> str:
        return self.session.why_busy or ("" if self.state.node(side) else _CHOOSE_SCAN[side])

    def _segments(self, side: str) -> dict[str, str]:
        node = self.state.node(f"{side}_mask")
        whole = node.GetSegmentation() if node and node.IsA(reading.SEGMENTATION) else None
        return {each: whole.GetSegment(each).GetName() for each in whole.GetSegmentIDs()} if whole else {}

    def _chosen_segment(self, side: str) -> str:
        is_whole = self.state.value("segments", {}).get(f"{side}_mask") == ZONES
        return reading.split(self.state.mask(f"{side}_mask"))[1] or (ZONES if is_whole else "")

    def _fill_outline(self, side: str) -> None:
        view, mask, segments = self.view, self.state.mask(f"{side}_mask"), self._segments(side)
        view.show_choice(
            f"{side}SegmentChoice",
            {"": _("Choose")} | segments | {ZONES: _("The zones together")},
            self._chosen_segment(side),
        )
        view.set_row_visible(f"{side}SegmentChoice", len(segments) > 1)
        clicks = self.state.node(f"{side}_clicks")
        count, why_not = len(reading.placed(clicks)) if clicks else 0, self._why_not(side)
        too_few = _("Place {count} clicks on the gland's edge first.").format(count=_FEWEST_CLICKS)
        view.disable(f"{side}ProposeButton", why_not or (too_few if count < _FEWEST_CLICKS else ""))
        view.disable(f"{side}EditButton", why_not)
        hint = ""
        if self._placing == f"{side}_clicks":
            hint = _(
                "Click the gland's edge at its apex, base, left, right, front and back, in any order and any view. "
                "Then click Propose. Clicks so far: {count}."
            ).format(count=count)
        elif self.state.node(side) and self.state.is_without_outlines:
            hint = _("The model needs no outline. With one in each scan, its answer is refined and checked.")
        elif self.state.node(side) and not mask:
            hint = _("No outline yet. Place clicks and Propose, draw it with Edit, or choose one that you have loaded.")
        view.show_note(f"{side}OutlineHint", hint, "info")

    def _choose_scan(self, side: str, node: Node | None) -> None:
        self.release()
        self.state.choose(side, node)
        self.session.clear_messages()

    def _place(self, role: str) -> None:
        if self._placing == role:
            self.stop_placing()
            return
        side = "fixed" if role.startswith("fixed") else "moving"
        self.show_alone(side)
        if not (node := self.state.node(role)):
            name, colour, letter = _NEW_LISTS[role]
            node = writing.add_point_list(
                self.session.scene, name, colour, writing.folder_of(self.state.scan(side)), letter
            )
            self.state.choose(role, node)
        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().SetVisibility(True)  # Slicer places a point only in a list that shows
        self._mouse.place_in(node)

    def _when_installed(self, side: str) -> None:
        self.session.section(Engine).when_installed(self, partial(self._propose, side))

    def _propose(self, side: str) -> None:
        def proposed(node: Node) -> None:
            self.state.choose(f"{side}_mask", node)
            for used in filter(None, (earlier, clicks)):
                used.SetDisplayVisibility(False)
            self.say(_("Check the proposed outline in every slice, and edit it where it is off."))

        earlier, clicks = self.state.node(f"{side}_mask"), self.state.node(f"{side}_clicks")
        if self._placing != f"{side}_clicks":
            self.show_alone(side)
        self.stop_placing()
        job = self.logic.start_outline(self.state.scan(side), clicks, modality=_MODALITIES[side])
        self.session.run_job(self, job, proposed)

    def _edit(self, side: str) -> None:
        """A label map or a surface is edited as a copy, so that the file's own contents stay as they were."""
        role, scan = f"{side}_mask", self.state.scan(side)
        mask = self.state.mask(role)
        node, segment_id = reading.split(mask)
        segment_id = segment_id or next(iter(self._segments(side)), None)
        if not (segment_id and node.GetSegmentation().GetSourceRepresentationName() == reading.BINARY_LABELMAP):
            drawn = None if mask is None or (node.IsA(reading.SEGMENTATION) and not segment_id) else mask
            found = reading.outline(drawn, "outline", reading.grid(scan)) if drawn else None
            if node:
                node.SetDisplayVisibility(False)
            node = writing.add_gland(scan, found, side)
            self.state.choose(role, node)
            segment_id = node.GetSegmentation().GetNthSegmentID(0)
        self.show_alone(side)
        node.CreateDefaultDisplayNodes()
        node.SetDisplayVisibility(True)
        self.view.edit_segment(node, segment_id, scan)
