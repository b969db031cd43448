"""The panel's choices, kept in the scene so that they are saved with it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import slicer

from guidedmorph.errors import InputError
from guidedmorph.settings import Settings
from GuidedMorphSlicerLib import reading, records, visits
from GuidedMorphSlicerLib.changes import why_outdated
from GuidedMorphSlicerLib.panel.purposes import MAMMOGRAPHY, Purpose, purpose_of
from GuidedMorphSlicerLib.prostate.fusion import GlandResult
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.series.results import Series
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

FORMAT_VERSION = 1
MODULE = "GuidedMorphSlicer"
RECORD = "GuidedMorph.Panel"

# Roles have the names of `Logic.start`'s arguments. These belong to one scan each, and are listed as partners.
_KINDS = ("mask", "guidance", "exclusion", "lesions", "baseline", "points")
OF_SCAN = {
    "fixed": ("fixed_labels", *(f"fixed_{kind}" for kind in _KINDS)),
    "moving": ("labels", *(f"moving_{kind}" for kind in _KINDS)),
}
_OF_PROSTATE_SCAN = {
    "fixed": ("fixed_clicks", "fixed_driving", "cores"),
    "moving": ("moving_clicks", "moving_driving", "target_points", "target_lesions"),
}
OF_PAIR = ("initial", "result", "series", "carry", "to_add")
_LISTS_OF_SCAN = {"fixed": ("more_phases", "more_priors"), "moving": ("followers",)}
PHASES = "breast-phases"
ZONES = "*"


class State:
    """Reads and writes the module's parameter node, which enters the scene with the first choice."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    @property
    def parameter_node(self) -> Node | None:
        return self._scene.GetSingletonNode(MODULE, "vtkMRMLScriptedModuleNode")

    def node(self, role: str) -> Node | None:
        holder = self.parameter_node
        node = holder.GetNodeReference(role) if holder else None
        return node if node and self._scene.IsNodePresent(node) else None

    def choose(self, role: str, node: Node | None) -> None:
        """Choosing another scan forgets all that belonged to the old one. The nodes stay in the scene."""
        if role in OF_SCAN:
            node = visits.sequence_of(node) or node  # a proxy is what the user sees of a series
        if node is self.node(role):
            return
        if role in OF_SCAN:
            self.forget(role)
        self._set(role, node)

    def scan(self, side: str) -> Node | None:
        """The volume that is displayed, also of a series."""
        return visits.shown_as(self.node(side))

    def drawn_on(self, side: str) -> Sequence[Node]:
        return [node for role in roles_of(side) if (node := self.node(role))]

    def mask(self, role: str) -> reading.Mask | None:
        """With the chosen segment of a segmentation, or its only one."""
        node = self.node(role)
        segment_ids: Sequence[str] = (
            node.GetSegmentation().GetSegmentIDs() if node and node.IsA(reading.SEGMENTATION) else ()
        )
        chosen = segment_ids[0] if len(segment_ids) == 1 else self.value("segments", {}).get(role)
        return (node, chosen) if chosen in segment_ids else node

    def placed(self, role: str) -> Node | None:
        """A point list, unless it is still empty."""
        node = self.node(role)
        return node if node and reading.placed(node) else None

    def choose_segment(self, role: str, segment_id: str | None) -> None:
        """`ZONES` stands for all of them."""
        if (segments := self.value("segments", {})).get(role) != segment_id:
            self.keep("segments", segments | {role: segment_id})

    @property
    def targets(self) -> Sequence[reading.Mask]:
        """Where the lesions share a segmentation with the gland, every other segment is one."""
        found, lesions = reading.listed(self.node("target_points")), self.node("target_lesions")
        gland, gland_id = reading.split(self.mask("moving_mask"))
        if lesions and lesions is gland and gland_id:
            return found + [(lesions, each) for each in lesions.GetSegmentation().GetSegmentIDs() if each != gland_id]
        return found + reading.listed(lesions)

    @property
    def purpose_name(self) -> str:
        return MAMMOGRAPHY if self.value("mammography", False) else self.settings.preset

    @property
    def purpose(self) -> Purpose:
        return purpose_of(self.purpose_name)

    def choose_purpose(self, preset: str) -> None:
        """A result stays only if the new purpose can show it."""
        self.keep("mammography", preset == MAMMOGRAPHY)
        if preset == MAMMOGRAPHY:
            return
        if purpose_of(preset).has_glands != self.purpose.has_glands:
            for role in OF_PAIR:
                self._set(role, None)
        self.settings = replace(self.settings, preset=preset)

    def forget(self, scan: str) -> None:
        for role in (*roles_of(scan), *OF_PAIR):
            self._set(role, None)
        if scan == "fixed":
            self._set("confirmed", None)
        for role in _LISTS_OF_SCAN[scan]:
            self.choose_list(role, ())
        if scan == "fixed" and self.value("reference", 0):
            self.keep("reference", 0)

    def nodes(self, role: str) -> Sequence[Node]:
        """Of a list. The two chosen scans are never in one."""
        found = records.referenced(holder, role) if (holder := self.parameter_node) else []
        return [node for node in found if node not in map(self.node, OF_SCAN)]

    def choose_list(self, role: str, nodes: Sequence[Node]) -> None:
        if nodes or self.parameter_node:
            self._holder().RemoveNodeReferenceIDs(role)
        for node in nodes:
            self._holder().AddNodeReferenceID(role, node.GetID())

    @property
    def is_for_phases(self) -> bool:
        return self.settings.preset == PHASES

    @property
    def phase_nodes(self) -> Sequence[Node]:
        """What holds the phases to correct: one series, or a volume for each."""
        first = self.node("fixed")
        rest = () if visits.is_series(first) else (self.node("moving"), *self.nodes("more_phases"))
        return [node for node in (first, *rest) if node]

    def swap(self) -> None:
        for a, b in zip(("fixed", *OF_SCAN["fixed"]), ("moving", *OF_SCAN["moving"]), strict=True):
            node_a, node_b = self.node(a), self.node(b)
            self._set(a, node_b)
            self._set(b, node_a)
        for role in (*OF_PAIR, *_OF_PROSTATE_SCAN["fixed"], *_OF_PROSTATE_SCAN["moving"]):
            self._set(role, None)
        self.choose_list("followers", ())

    def choose_result(self, node: Node | None) -> None:
        """Show a result, together with the scans that it was made from."""
        study = None
        if node:
            result = Result(node)
            prior = Series.of_fit(result)
            study = prior.current if prior else None
            if bool(fusion := GlandResult.of(result)) != self.purpose.has_glands:
                self.choose_purpose(result.settings["preset"])
            self.choose("fixed", _whole(study) or result.fixed)
            self.choose("moving", _whole(prior) or result.moving)
            if study and prior:
                self.choose_list("more_priors", [whole for each in study.priors if (whole := _whole(each))])
                self.choose_list("followers", prior.parts("other_sources"))
                for role, given in result.inputs.items():  # going from prior to prior must not lose their outlines
                    if not isinstance(given, tuple | list):
                        self._set(role, given)
            if fusion:
                self._take_inputs(result)
        self._set("result", node)
        self._set("series", study.node if study else None)

    def _take_inputs(self, result: Result) -> None:
        """Its outlines, and whatever else the panel lacks. Targets that have been chosen are never dropped."""
        inputs = result.inputs | dict(zip(("fixed_driving", "moving_driving"), result.drive_points or (), strict=False))
        for source in inputs.pop("targets", ()):
            node = reading.split(source)[0]
            inputs["target_points" if node.IsA(reading.MARKUPS) else "target_lesions"] = node
        for role, given in inputs.items():
            if not isinstance(given, list) and (role.endswith("_mask") or not self.node(role)):
                node, segment_id = reading.split(given)
                self._set(role, node)
                if role.endswith("_mask"):
                    self.choose_segment(role, segment_id or ZONES)

    def choose_series(self, node: Node | None) -> None:
        """Show a corrected series or a study, together with the scans that it was made from."""
        series = Series(node) if node else None
        fits = [prior.part("fit") for prior in series.priors] if series else []
        if series and not fits:
            sources = [*series.parts("sources"), None, None]
            self.choose("fixed", sources[0])
            self.choose("moving", sources[1])
            self.choose_list("more_phases", sources[2:-2])
            self.keep("reference", series.reference)
        if series and self.is_for_phases == bool(fits):
            self.settings = replace(self.settings, preset=Settings().preset if fits else PHASES)
        self.choose_result(next(filter(None, fits), None))
        self._set("series", node)

    @property
    def series(self) -> Series | None:
        node = self.node("series")
        return Series(node) if node else None

    @property
    def compares_first(self) -> bool:
        """Whether a new result opens on its phases. A correction by clicking is judged in the overlay."""
        series, result = self.series, self.result
        return bool(series and len(series.index_values) > 1 and not (result and result.driving_rows))

    @property
    def result(self) -> Result | None:
        node = self.node("result")
        return Result(node) if node else None

    @property
    def why_outdated(self) -> str:
        """Why the result does not describe what the panel has chosen; empty if it does."""
        if not (result := self.result):
            return ""
        if not (fusion := GlandResult.of(result)):
            return why_outdated(result)
        return fusion.why_not_of(self.gland_inputs)

    @property
    def gland_inputs(self) -> dict[str, Any]:
        return {role: self.mask(role) for role in ("fixed_mask", "moving_mask")} | {"targets": self.targets}

    @property
    def models(self) -> list[dict[str, Any]]:
        """The purpose's own. Each has its file's `path` and `stamp`, its `purpose` and its `validation`."""
        return self.value(self.purpose.key("models"), []) if "models" in self.purpose.groups else []

    def choose_models(self, models: Sequence[dict[str, Any]], purpose: Purpose | None = None) -> None:
        self.keep((purpose or self.purpose).key("models"), list(models))

    @property
    def has_network(self) -> bool:
        """Whether a chosen model registers."""
        return any(not each["purpose"].endswith("segmentation") for each in self.models)

    @property
    def is_without_outlines(self) -> bool:
        """Whether a prostate model is to work from the images alone."""
        return self.purpose.has_glands and self.has_network and not any(map(self.node, ("fixed_mask", "moving_mask")))

    @property
    def settings(self) -> Settings:
        return Settings(**self.value("settings", {}))

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self.keep("settings", asdict(settings))

    def value(self, name: str, default: Any) -> Any:
        return self._record().get(name, default)

    def keep(self, name: str, value: Any) -> None:
        record = self._record() | {"format_version": FORMAT_VERSION, name: value}
        self._holder().SetAttribute(RECORD, json.dumps(record))

    def _record(self) -> dict[str, Any]:
        return records.read(self.parameter_node, RECORD, FORMAT_VERSION)

    def _set(self, role: str, node: Node | None) -> None:
        if role.endswith("_mask") and node is not self.node(role):
            with suppress(InputError):  # a newer release's record is left as it is
                self.choose_segment(role, None)
        if node or self.parameter_node:
            self._holder().SetNodeReferenceID(role, node.GetID() if node else None)

    def _holder(self) -> Node:
        if holder := self.parameter_node:
            return holder
        holder = slicer.vtkMRMLScriptedModuleNode()
        holder.SetName(MODULE)
        holder.SetSingletonTag(MODULE)
        holder.SetAttribute("ModuleName", MODULE)
        return self._scene.AddNode(holder)


def roles_of(scan: str) -> tuple[str, ...]:
    """Of all that is drawn on the "fixed" or the "moving" scan."""
    return (*OF_SCAN[scan], *_OF_PROSTATE_SCAN[scan])


def _whole(series: Series | None) -> Node | None:
    """The one node that holds all of a visit, which a selector can show."""
    sources = series.parts("sources") if series else []
    return sources[0] if len(sources) == 1 else None
