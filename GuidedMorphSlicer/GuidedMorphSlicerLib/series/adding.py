"""The worker's answer for a series or a study, as nodes."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

import slicer

from guidedmorph.geometry.volume import Segmentation
from GuidedMorphSlicerLib import reading, visits, writing
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.changes import checksum
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.pair_request import PairRequest
from GuidedMorphSlicerLib.resampling import Resampling
from GuidedMorphSlicerLib.results import transform_node
from GuidedMorphSlicerLib.series import curves, stacks
from GuidedMorphSlicerLib.series.results import FORMAT_VERSION, MAIN, RECORD, ROLE
from GuidedMorphSlicerLib.vtk_bridge import Node, VtkTransform

_NAMES = {
    "phases": _("{name} aligned"),
    "subtractions": _("{name} subtraction"),
    "mips": _("{name} MIP"),
    "subtractions_before": _("{name} subtraction before correction"),
    "mips_before": _("{name} MIP before correction"),
    "differences": _("Current minus {name}"),
}
_KEPT = ("reference", "baseline", "times_s")


class SeriesNodes:
    """Reads a visit now. Later `prepare` builds its sequences outside the scene, and `add` puts them in."""

    def __init__(self, source: Any, role: str, later: Resampling) -> None:
        self.visit = visits.Visit.of(source)
        self.sources, self._others = self.visit.nodes, reading.listed(self.visit.others)
        self.arguments = self.visit.read(role, later)
        self.grid, count = self.arguments["phases"][0].grid, len(self.arguments["phases"])
        self.shown = visits.shown_as(self.sources[0])
        places = self.sources if len(self.sources) == count else self.sources * count
        self._world_to_phases = [_from_world(visits.shown_as(node)) for node in places]
        lesions = self.arguments.get("lesions")
        self._lesion_names = [segment.name for segment in lesions.segments] if isinstance(lesions, Segmentation) else []
        self._sequences: dict[str, Node] = {}
        self._tops: dict[str, float] = {}

    @property
    def needed_nodes(self) -> list[Node]:
        return [*self.sources, *self._others]

    def prepare(self, answer: dict[str, Any], current: dict[str, Any] | None = None) -> Iterator[None]:
        """`current` is the current visit's answer, if this is a prior's."""
        for role, by_phase in answer["stacks"].items():
            timed_by = current if current and role == "differences" else answer
            volumes = {int(phase): volume for phase, volume in by_phase.items()}
            by_phase.clear()
            self._tops[role] = stacks.highest(volumes)
            self._sequences[role] = slicer.vtkMRMLSequenceNode()
            yield from stacks.filling(self._sequences[role], volumes, timed_by["times_s"], len(timed_by["transforms"]))

    def add(self, answer: dict[str, Any], whole: dict[str, Any], current: SeriesNodes | None = None) -> Node:
        """`whole` is the job's answer. A prior is shown in the windows of the `current` visit, on its own scale."""
        scene, name = self.sources[0].GetScene(), self.sources[0].GetName()
        node, title = self._sequences["phases"], _NAMES["phases"].format(name=name)
        self.folder = folder = writing.add_folder(scene, title)
        gain = answer.get("prior", {}).get("gain", 1.0)
        tops = self._tops | {role: top / gain for role, top in (current._tops if current else {}).items()}

        def keep(role: str, part: Node) -> Node:
            node.AddNodeReferenceID(ROLE + role, part.GetID())
            return part

        def add(role: str, part: Node, text: str) -> Node:
            return keep(role, writing.add_to_folder(scene, part, text, folder))

        if not current:
            node.SetAttribute(MAIN, "1")  # before it enters the scene, when a selector looks at it
        browser = stacks.add_browser(scene, f"{title} browser")
        for role, sequence in self._sequences.items():
            text, top = _NAMES[role].format(name=name), tops[role.removesuffix("_before")]
            if role == "differences":  # they have the current visit's times
                own = keep("differences_browser", stacks.add_browser(scene, f"{text} browser"))
                top = (current or self)._tops["phases"] / 2
                stacks.add_sequence(own, sequence, text, folder, (-top, top))
            else:
                # A subtraction's dark edges show motion as well as its bright ones do.
                low = -top / 3 if role.startswith("subtractions") else 0
                stacks.add_sequence(browser, sequence, text, folder, (low, top))
            if sequence is not node:
                keep(role, sequence)
        keep("browser", browser)
        if answer["mip"]:
            mip = add("mip", writing.volume_node(answer["mip"], None), _("{name} MIP of all phases").format(name=name))
            writing.set_window(mip, 0, tops["mips"])
        for phase, (transform, to_phase) in enumerate(zip(answer["transforms"], self._world_to_phases, strict=True)):
            add(f"transform{phase}", transform_node(transform, to_phase)[0], f"{name} phase {phase} transform")
        for volume, source in zip(answer["others"], self._others, strict=True):
            writing.show_like(add("others", writing.volume_node(volume, source), f"{source.GetName()} warped"), source)
        for role, sources in (("sources", self.sources), ("other_sources", self._others)):
            for source in sources:
                keep(role, source)

        text = (answer if current else whole)["report"]
        report = json.loads(text)
        add("report", slicer.vtkMRMLTextNode(), f"{name} series report").SetText(text)
        if report.get("curves"):
            table, chart = curves.add(scene, curves.columns(report, self._lesion_names), name, folder)
            keep("curve_table", table)
            keep("curve_chart", chart)
        record = {
            "format_version": FORMAT_VERSION,
            "verdict": report["verdict"],
            "index_values": stacks.index_values(answer["times_s"], len(answer["transforms"])),
            **{key: answer[key] for key in _KEPT},
            **{key: whole[key] for key in ("notes", "seconds", "device")},
            **answer.get("prior", {}),
        }
        node.SetAttribute(RECORD, json.dumps(record))
        return node

    def add_driving_scan(self, answer: dict[str, Any], phase: int, volume: Any = None) -> tuple[Node, VtkTransform]:
        """A node for the phase as the fit read it, and the way into it. Without a `volume` that is the aligned one."""
        if not visits.is_series(self.sources[0]) and (volume or phase == answer["reference"]):
            return self.sources[phase], self._world_to_phases[phase]
        if volume:
            node = writing.volume_node(volume, None)
        else:
            index = stacks.index_values(answer["times_s"], len(answer["transforms"]))[phase]
            node = stacks.sharing(self._sequences["phases"].GetDataNodeAtValue(index))
        writing.add_to_folder(
            self.sources[0].GetScene(), node, f"{self.sources[0].GetName()} phase {phase}", self.folder
        )
        writing.set_window(node, 0, self._tops["phases"])
        return node, _from_world(None)


def preparing_study(whole: dict[str, Any], current: SeriesNodes, priors: Sequence[SeriesNodes]) -> Iterator[None]:
    yield from current.prepare(whole["current"])
    for prior, answer in zip(priors, whole["priors"], strict=True):
        yield from prior.prepare(answer, whole["current"])


def add_study(whole: dict[str, Any], current: SeriesNodes, priors: Sequence[SeriesNodes], pair: PairRequest) -> Node:
    main = current.add(whole["current"], whole)
    fixed_scans: dict[int, tuple[Node, VtkTransform]] = {}
    for prior, answer in zip(priors, whole["priors"], strict=True):
        node, drive = prior.add(answer, whole, current), answer["prior"]["drive"]
        if drive["current"] not in fixed_scans:
            fixed_scans[drive["current"]] = current.add_driving_scan(whole["current"], drive["current"])
        scans, ways = zip(
            fixed_scans[drive["current"]], prior.add_driving_scan(answer, drive["prior"], answer["moving"]), strict=True
        )
        drawn = {
            f"{side}_{name}": getattr(nodes.visit, name)
            for side, nodes in (("fixed", current), ("moving", prior))
            for name in ("mask", "exclusion", "lesions")
        }
        fit = pair.add_result(answer["fit"] | {"notes": []}, scans, ways, **drawn)
        fit.checksums = {"fixed": checksum(scans[0]), "moving": checksum(scans[1])}
        fit.node.SetNodeReferenceID(ROLE + "prior", node.GetID())
        node.SetNodeReferenceID(ROLE + "fit", fit.node.GetID())
        node.SetNodeReferenceID(ROLE + "current", main.GetID())
        main.AddNodeReferenceID(ROLE + "priors", node.GetID())
    return main


def _from_world(node: Node | None) -> VtkTransform:
    return bridge.frozen(reading.from_world(node) if node else bridge.chain())
