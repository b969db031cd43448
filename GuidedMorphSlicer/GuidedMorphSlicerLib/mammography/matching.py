"""All that a scene keeps of one CC and MLO: the last answer, the corrections, and the accepted pairs.

A record on the table node is the truth, in pixels. The table's cells and the two point lists are drawn from it.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import slicer

from guidedmorph.errors import InputError
from guidedmorph.geometry.points import Points
from guidedmorph.mammography.view import Corrections, Point, as_point
from GuidedMorphSlicerLib import identity, reading, records, tables, writing
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.jobs import Job
from GuidedMorphSlicerLib.mammography import rows
from GuidedMorphSlicerLib.mammography.films import KINDS, Film
from GuidedMorphSlicerLib.mouse import keeping_place_mode
from GuidedMorphSlicerLib.pair_request import absolute
from GuidedMorphSlicerLib.vtk_bridge import Node
from GuidedMorphSlicerLib.worker import Worker

FORMAT_VERSION = 1
RECORD = "GuidedMorph.Matching"
OPTIONS = ("side", "cc_top", "angle_deg", "spacing_mm", "model", "device", "trust_views")
_KEPT_COLOUR = (0.3, 1.0, 0.3)

type Row = dict[str, Any]


class Matching:
    """That of these two nodes in their scene, or a new one, which enters the scene with its first answer."""

    def __init__(self, worker: Worker, cc: Node, mlo: Node) -> None:
        self._worker, self.volumes = worker, {"cc": cc, "mlo": mlo}
        sizes = [film.size for film in self.films().values()]
        self._scene = cc.GetScene()
        if self._scene is None or not all(map(self._scene.IsNodePresent, (cc, mlo))):
            raise InputError(_("One of the views is not in the scene; load it again and choose the new node."))
        if cc is mlo:
            raise InputError(_("The CC and the MLO are the same image; choose one CC and one MLO of the same breast."))
        if identity.are_of_two_patients(cc, mlo, without=r"[_ ](cc|mlo)([_ ]\d+)?$"):  # as public collections name them
            raise InputError(_("The two views belong to different patients; choose the CC and MLO of one breast."))
        earlier = [
            node
            for node in self._scene.GetNodesByClass("vtkMRMLTableNode")
            if all(node.GetNodeReference(_role(kind)) is volume for kind, volume in self.volumes.items())
            and _read(node)["sizes"] == sizes  # after a crop, its pixel positions would be wrong
        ]
        self.node = earlier[-1] if earlier else tables.table_node(rows.columns([]))
        if not earlier:
            first = {"format_version": FORMAT_VERSION, "sizes": sizes, "options": dict.fromkeys(OPTIONS), "tags": {}}
            first |= {"corrections": {"cc": {}, "mlo": {}}, "answer": {}, "pairs": [], "accepted": 0}
            self.node.SetAttribute(RECORD, json.dumps(first))

    def films(self) -> dict[str, Film]:
        return {kind: Film(node, kind) for kind, node in self.volumes.items()}

    @property
    def record(self) -> Row:
        return _read(self.node)

    @property
    def answer(self) -> Row:
        """As `guidedmorph.match` gives it: to the last click, or with the likely `pairs`."""
        return self.record["answer"]

    @property
    def views(self) -> dict[str, Row]:
        """Each view's geometry, with the breast's `side` and what lies at its `top`."""
        return self.record["views"]

    @property
    def pairs(self) -> list[Row]:
        """The accepted ones."""
        return self.record["pairs"]

    @property
    def click(self) -> Row:
        """The options that ask the last question again."""
        answer = self.answer
        return {"at": answer["at"], "from_view": answer["from"]} if "at" in answer else {}

    @property
    def choices(self) -> list[Row]:
        """What can be accepted: the click's candidates, or the likely pairs that have not been accepted yet."""
        answer, kept = self.answer, self.pairs
        if "at" in answer:
            ends = {f"{answer['from']}_xy": answer["at"]}
            return [each | ends | {f"{answer['to']}_xy": [each["x"], each["y"]]} for each in answer["candidates"]]
        likely = [each | {f"{k}_xy": [each[k]["x"], each[k]["y"]] for k in KINDS} for each in answer.get("pairs", ())]
        return [each for each in likely if not any(_is_near(each, pair, each["cc"]["radius_px"]) for pair in kept)]

    def points(self, kind: str) -> Node | None:
        """The accepted pairs' markups on the "cc" or the "mlo"."""
        return self.node.GetNodeReference(_role(f"{kind}_points"))

    def accept(self, choice: int | Point = 0) -> Row:
        """Keep one of `choices` by its index, or the click with your own (column, row) in the other view."""
        self.start_accept(choice).result()
        return self.pairs[-1]

    def start_accept(self, choice: int | Point) -> Job:
        answer, choices = self.answer, self.choices
        if isinstance(choice, int):
            if not 0 <= choice < len(choices):
                raise InputError(_("There is no such candidate; choose one that is listed, or give your own point."))
            new = {name: choices[choice][name] for name in ("cc_xy", "mlo_xy", "score")}
        elif "at" not in answer:
            raise InputError(_("Your own point needs a finding to go with; click one in the other view first."))
        else:
            own_xy = as_point(choice, "point").round(2).tolist()
            new = {f"{answer['from']}_xy": answer["at"], f"{answer['to']}_xy": own_xy, "score": None}
        if any(_is_near(new, pair, 1) for pair in self.pairs):
            raise InputError(_("That pair has already been accepted; it is in the table."))
        return self._start(self.record, None, "cc", new)

    def remove(self, name: str) -> None:
        """Take an accepted pair out. Its name is not used again."""
        record = self.record
        if name not in [pair["name"] for pair in record["pairs"]]:
            raise InputError(_("No accepted pair has that name; give one from the table."))
        self._keep(record | {"pairs": [pair for pair in record["pairs"] if pair["name"] != name]})

    def start(self, *, at: Point | Node | None = None, from_view: str = "cc", **options: Any) -> Job:
        """An option that is not given stays as it was."""
        record = self.record
        if from_view not in KINDS:
            raise InputError(_("The view cannot be {view!r}; give cc or mlo.").format(view=from_view))
        for kind in KINDS:
            if f"{kind}_corrections" in options:
                given = asdict(options.pop(f"{kind}_corrections") or Corrections())
                record["corrections"][kind] = {k: np.asarray(v).tolist() for k, v in given.items() if v is not None}
        if unknown := options.keys() - set(OPTIONS):
            raise TypeError(f"match() got an unexpected option {min(unknown)!r}")
        if (spacing := options.get("spacing_mm")) is not None and not (np.ndim(spacing) == 0 and 0 < spacing <= 5):
            raise InputError(_("The spacing must be one number above 0 and up to 5; give a pixel's size in mm."))
        record["options"] |= options | ({"model": absolute(options["model"])} if "model" in options else {})
        if reading.is_a(at, reading.MARKUPS):
            if not len(points_ras := reading.placed_points(at, "point").ras):
                raise InputError(_("The point list is empty; place a point on the finding."))
            at = self.films()[from_view].to_xy(points_ras[-1]).tolist()
        return self._start(record, None if at is None else as_point(at, "point").tolist(), from_view)

    def show_pairs(self, slice_nodes: Mapping[str, Node]) -> None:
        """Each list in its own view alone, since both films lie in one plane; or, given no views, nowhere."""
        if slice_nodes:
            self._place_points()
        for kind in KINDS:
            if (points := self.points(kind)) and (display := points.GetDisplayNode()):
                display.SetVisibility(kind in slice_nodes)
                if kind in slice_nodes:
                    display.SetViewNodeIDs([slice_nodes[kind].GetID()])

    def _start(self, record: Row, at: Any, from_view: str, new: Row | None = None) -> Job:
        pairs = [*record["pairs"], *([new | {"name": f"F{record['accepted'] + 1}"}] if new else [])]
        question = {"options": record["options"], "corrections": record["corrections"], "at": at}
        question |= {"from_view": from_view, "is_new_click": {"at": at, "from_view": from_view} != self.click}
        question["pairs"] = [pair | {"is_new": index >= len(record["pairs"])} for index, pair in enumerate(pairs)]

        spacings = {kind: list(node.GetSpacing()) for kind, node in self.volumes.items()}

        def request(with_pixels: bool) -> Row:
            films = self.films()
            key = [[film.stamp, film.file, spacings[kind]] for kind, film in films.items()]
            found: Row = {"key": [key, self.node.GetAddressAsString("")]}
            if with_pixels:
                found["films"] = {kind: _sent(film, record, kind) for kind, film in films.items()}
            return question | found

        def keep(found: Row) -> Node:
            now = {pair["name"] for pair in self.pairs}  # one may have been removed meanwhile
            kept = [
                {name: pair[name] for name in ("name", "score", "cc_xy", "mlo_xy")} | (measured or {})
                for pair, measured in zip(question["pairs"], found["measures"], strict=True)
                if pair["is_new"] or pair["name"] in now
            ]
            news = {name: found[name] for name in ("tags", "views", "answer")} | {"node_spacings": spacings}
            with writing.all_or_nothing(self._scene):
                self._keep(record | news | {"pairs": kept, "accepted": record["accepted"] + bool(new)})
            return self.node

        return _MatchJob(self._worker, request, list(self.volumes.values()), keep)

    def _keep(self, record: Row) -> None:
        with slicer.util.NodeModify(self.node):
            if record["pairs"] != self.pairs:
                tables.fill(self.node, rows.columns(record["pairs"]))
            self.node.SetAttribute(RECORD, json.dumps(record))
        if not self._scene.IsNodePresent(self.node):
            writing.add_beside(self.volumes["cc"], self.node, _("Matched findings"))
            for kind, volume in self.volumes.items():
                self.node.SetNodeReferenceID(_role(kind), volume.GetID())
        self._place_points()

    def _place_points(self) -> None:
        pairs = self.pairs
        for kind, film in self.films().items():
            if not (node := self.points(kind)):
                if not pairs:
                    continue
                name = _("Findings in the {view}").format(view=kind.upper())
                with keeping_place_mode(self._scene):
                    node = writing.add_point_list(self._scene, name, _KEPT_COLOUR, writing.folder_of(self.node), "F")
                node.SetLocked(True)
                display = node.GetDisplayNode()
                display.SetVisibility(False)
                display.SetGlyphType(display.StarBurst2D)
                display.SetGlyphScale(12)
                self.node.SetNodeReferenceID(_role(f"{kind}_points"), node.GetID())
            places_xy = np.reshape([pair[f"{kind}_xy"] for pair in pairs], (-1, 2))
            wanted, now = Points(film.to_ras(places_xy), tuple(p["name"] for p in pairs)), reading.points(node, "pairs")
            if now.names != wanted.names or not np.allclose(now.ras, wanted.ras):
                node.SetAndObserveTransformNodeID(None)
                writing.fill_points(node, wanted)


class _MatchJob(Job):
    """The pixels follow only if the worker turns out not to hold them."""

    def __init__(
        self, worker: Worker, request: Callable[[bool], Row], inputs: Sequence[Node], keep: Callable[[Row], Node]
    ) -> None:
        super().__init__(worker, worker.submit("match", request(False)), inputs, keep, None)
        self._request = request

    def poll(self) -> bool:
        if not super().poll():
            return False
        if (self._call.answer or {}).get("lacks_pixels"):
            self._call = self._worker.submit("match", self._request(True))
            return False
        return True


def _sent(film: Film, record: Row, kind: str) -> Row:
    """A saved scene holds no DICOM file, so what its tags said is kept in the record."""
    tags = record["tags"].get(kind, {})
    if not (tags and np.allclose(record["node_spacings"][kind], film.node.GetSpacing(), rtol=1e-4)):
        tags = tags | {"spacing_mm": film.spacing_mm, "spacing_plane": film.spacing_mm and "unstated"}
    return {"pixels": film.pixels(), "file": film.file, "tags": tags}


def _is_near(a: Row, b: Row, within_px: float) -> bool:
    return all(np.linalg.norm(np.subtract(a[f"{kind}_xy"], b[f"{kind}_xy"])) <= within_px for kind in KINDS)


def _role(name: str) -> str:
    return f"GuidedMorph.{name}"


def _read(node: Node) -> Row:
    return records.read(node, RECORD, FORMAT_VERSION)
