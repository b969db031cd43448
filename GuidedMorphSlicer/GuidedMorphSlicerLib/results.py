"""A registration as it is kept in a scene: a transform node, which leads to everything else.

The node's FromParent transform is the spline, then the affine, then the way from the world into the moving node's own
coordinates. The spline is stored there alone; a record in an attribute holds the little else that the engine needs.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Registration, Transform
from GuidedMorphSlicerLib import lesions, reading, records, writing
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.vtk_bridge import Node, VtkTransform

FORMAT_VERSION = 1
RECORD = "GuidedMorph.Result"  # the attribute that only result nodes have
_ROLE = "GuidedMorph."
_INPUT = "input."
_LISTED = ("labels", "fixed_labels")
_DRIVING = ("fixed_driving", "moving_driving")
_EDITED_MM = 0.01


class Result:
    """Reads a result node, also one from a reopened scene. A node that the user has deleted reads as None."""

    def __init__(self, node: Node) -> None:
        if not reading.is_a(node, reading.TRANSFORM) or not node.GetAttribute(RECORD):
            raise InputError("That node is not a GuidedMorph result; choose the transform that a registration made.")
        self.node = node
        self._record = records.read(node, RECORD, FORMAT_VERSION)

    @classmethod
    def add(
        cls,
        answer: dict[str, Any],
        fixed: Node,
        moving: Node,
        world_to_fixed: VtkTransform,
        world_to_moving: VtkTransform,
    ) -> Result:
        """Put the worker's transforms and report into a new folder of the scene."""
        scene, registration = fixed.GetScene(), answer["registration"]
        figures = json.loads(answer["report"])
        name = f"{moving.GetName()} to {fixed.GetName()}"
        folder = writing.add_folder(scene, name)
        forward, forward_record = transform_node(registration.forward, world_to_moving)
        inverse, inverse_record = transform_node(registration.inverse, world_to_fixed)
        record = {
            "format_version": FORMAT_VERSION,
            "verdict": figures["verdict"],
            "settings": figures["settings"],
            "notes": answer["notes"],
            "forward": forward_record,
            "inverse": inverse_record,
        }
        forward.SetAttribute(RECORD, json.dumps(record))
        report = slicer.vtkMRMLTextNode()
        report.SetText(answer["report"])
        writing.add_to_folder(scene, forward, f"{name} transform", folder)
        writing.add_to_folder(scene, inverse, f"{name} inverse transform", folder)
        writing.add_to_folder(scene, report, f"{name} report", folder)
        for role, node in {"fixed": fixed, "moving": moving, "inverse": inverse, "report": report}.items():
            forward.SetNodeReferenceID(_ROLE + role, node.GetID())
        result = cls(forward)
        result._add_findings(answer, name)
        return result

    def _add_findings(self, answer: dict[str, Any], name: str) -> None:
        if answer.get("unmatched"):
            node = self.add_part("unmatched", writing.segmentation_node(answer["unmatched"]), _("not matched"))
            node.CreateDefaultDisplayNodes()
            node.GetDisplayNode().SetVisibility2DFill(False)
            node.GetDisplayNode().SetVisibility(False)  # it fits one scan only, over which a review draws it
        if answer.get("doubt"):
            node = self.add_part("doubt", writing.volume_node(answer["doubt"], None), f"{name} doubt")
            writing.set_window(node, 0, 1)
        if found := self.lesions:
            self.add_part("lesion_table", lesions.table_node(found), f"{name} lesions")

    def add_part(self, role: str, node: Node, name: str) -> Node:
        writing.add_to_folder(self.node.GetScene(), node, name, self.folder)
        self.node.AddNodeReferenceID(_ROLE + role, node.GetID())
        return node

    def keep_inputs(self, inputs: dict[str, Any]) -> None:
        """By option: a node, a list of nodes, or (segmentation, segment ID). A correction is given the same."""
        kept = {}
        for name in self.kept("inputs") or ():
            self.node.RemoveNodeReferenceIDs(_ROLE + _INPUT + name)
        numbered = {f"targets.{number}": each for number, each in enumerate(reading.sources(inputs.get("targets")))}
        for name, given in ({name: given for name, given in inputs.items() if name != "targets"} | numbered).items():
            is_segment = isinstance(given, tuple)
            nodes = [given[0]] if is_segment else given if name in _LISTED else [given]
            for node in filter(self.node.GetScene().IsNodePresent, filter(None, nodes)):
                self.node.AddNodeReferenceID(_ROLE + _INPUT + name, node.GetID())
                kept[name] = given[1] if is_segment else None
        self.keep("inputs", kept)

    @property
    def inputs(self) -> dict[str, Any]:
        """The masks, outlines, labels and points that it was made with, as options of `register`."""
        found: dict[str, Any] = {}
        for name, segment_id in (self.kept("inputs") or {}).items():
            if nodes := self._all(_INPUT + name):
                given = nodes if name in _LISTED else (nodes[0], segment_id) if segment_id else nodes[0]
                if name.startswith("targets."):  # each has a role of its own, since it may name a segment
                    found.setdefault("targets", []).append(given)
                else:
                    found[name] = given
        return found

    def add_warped(self, role: str, node: Node, source: Node) -> Node:
        writing.show_like(self.add_part(role, node, f"{source.GetName()} warped"), source)
        return node

    @property
    def verdict(self) -> str:
        return str(self.kept("verdict"))

    @property
    def checksums(self) -> dict[str, int]:
        """Of the "fixed" and the "moving" scan's voxels as they were registered, if the result has them."""
        return dict(self._record.get("checksums", {}))

    @checksums.setter
    def checksums(self, checksums: dict[str, int]) -> None:
        self.keep("checksums", checksums)

    def kept(self, name: str) -> Any:
        """What `keep` has added to the record, through any object for this node; or None."""
        return json.loads(self.node.GetAttribute(RECORD)).get(name)

    def keep(self, name: str, value: Any) -> None:
        self._record = json.loads(self.node.GetAttribute(RECORD)) | {name: value}
        self.node.SetAttribute(RECORD, json.dumps(self._record))

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self._record["settings"])

    @property
    def notes(self) -> Sequence[str]:
        """Sentences for the user about how the job ran."""
        return tuple(self._record["notes"])

    @property
    def report(self) -> dict[str, Any] | None:
        node = self.part("report")
        return json.loads(node.GetText()) if node else None

    def write_report(self, report: dict[str, Any]) -> None:
        self.keep("verdict", report["verdict"])
        if node := self.part("report"):
            node.SetText(json.dumps(report, indent=2))

    @property
    def folder(self) -> int:
        """The subject hierarchy item that holds the transform node."""
        return writing.folder_of(self.node)

    @property
    def fixed(self) -> Node | None:
        return self.part("fixed")

    @property
    def moving(self) -> Node | None:
        return self.part("moving")

    @property
    def inverse(self) -> Node | None:
        return self.part("inverse")

    @property
    def warped(self) -> Node | None:
        return self.part("warped")

    @property
    def points(self) -> Node | None:
        return self.part("points")

    @property
    def labels(self) -> list[Node]:
        return self._all("labels")

    @property
    def carried(self) -> list[Node]:
        return self._all("carried")

    @property
    def unmatched(self) -> Node | None:
        return self.part("unmatched")

    @property
    def doubt(self) -> Node | None:
        return self.part("doubt")

    @property
    def lesion_table(self) -> Node | None:
        return self.part("lesion_table")

    @property
    def lesions(self) -> list[lesions.Lesion]:
        return list((self.report or {}).get("lesions", ()))

    @property
    def driving_rows(self) -> list[dict[str, Any]]:
        """The report's row for each pair of points that drove the fit."""
        return list((self.report or {}).get("drive_points_mm", {}).get("points", ()))

    @property
    def drive_points(self) -> tuple[Node, Node] | None:
        """The two lists that a correction of this result adds its pairs to."""
        fixed, moving = map(self.part, _DRIVING)
        return (fixed, moving) if fixed and moving else None

    @drive_points.setter
    def drive_points(self, lists: Sequence[Node]) -> None:
        for role, node in zip(_DRIVING, lists, strict=True):
            self.node.SetNodeReferenceID(_ROLE + role, node.GetID())

    def keep_carried(self, source: Node, copy: Node, inverse: bool) -> None:
        start, end = ("fixed", "moving") if inverse else ("moving", "fixed")
        self.node.AddNodeReferenceID(f"{_ROLE}carried_from.{start}", source.GetID())
        self.node.AddNodeReferenceID(f"{_ROLE}carried_to.{end}", copy.GetID())

    def carried_from(self, side: str) -> list[Node]:
        """The nodes on the "fixed" or the "moving" scan of which a copy was carried to the other."""
        return self._all(f"carried_from.{side}")

    def carried_to(self, side: str) -> list[Node]:
        return self._all(f"carried_to.{side}")

    def registration(self) -> Registration:
        """The engine's own form, between the two scans as they were displayed when they were registered."""
        forward = _engine_transform(self.node, self._record["forward"])
        if self.inverse:
            return Registration(forward, _engine_transform(self.inverse, self._record["inverse"]))
        # Mapping a point needs no more of the inverse than a first guess.
        guess = Transform(np.linalg.inv(forward.affine_ras), None, _grid(self._record["inverse"]))
        return Registration(forward, guess)

    def part(self, role: str) -> Node | None:
        return self.node.GetNodeReference(_ROLE + role)

    def _all(self, role: str) -> list[Node]:
        return records.referenced(self.node, _ROLE + role)


def scans_of(transform: Node) -> list[Node]:
    """Those of a result's two scans that are in the scene, whichever release made it."""
    return [scan for side in ("fixed", "moving") if (scan := transform.GetNodeReference(_ROLE + side))]


def is_warped_copy(node: Node | None, fixed: Node | None, moving: Node | None) -> bool:
    """Whether any registration of these two scans made this markups node. It then cannot check them."""
    results = map(Result, records.holders(node and node.GetScene(), RECORD))
    return any(
        {each.fixed, each.moving} == {fixed, moving} and node in (each.points, *each.carried) for each in results
    )


def transform_node(transform: Transform, world_to_source: VtkTransform) -> tuple[Node, dict[str, Any]]:
    whole = bridge.chain(bridge.vtk_transform(transform), world_to_source)
    if (matrix := bridge.matrix_if_linear(whole)) is not None:
        node = slicer.vtkMRMLLinearTransformNode()
        node.SetMatrixTransformFromParent(bridge.vtk_matrix(matrix))
    else:
        node = slicer.vtkMRMLTransformNode()
        node.SetAndObserveTransformFromParent(whole)
    record = {
        "affine_ras": transform.affine_ras.tolist(),
        "has_spline": transform.field is not None,
        "shape": [int(count) for count in transform.grid.shape],
        "ijk_to_ras": transform.grid.ijk_to_ras.tolist(),
        "probes_ras": _probes_ras(node, transform.grid).tolist(),
    }
    return node, record


def _engine_transform(node: Node, record: dict[str, Any]) -> Transform:
    grid = _grid(record)
    first = bridge.parts_of(node.GetTransformFromParent())[0]
    lost_spline = record["has_spline"] and not first.IsA("vtkOrientedBSplineTransform")
    if lost_spline or not np.allclose(_probes_ras(node, grid), record["probes_ras"], rtol=0, atol=_EDITED_MM):
        raise InputError("This result's transform has been edited or inverted; undo that, or register again.")
    return Transform(np.array(record["affine_ras"]), bridge.spline_field(first) if record["has_spline"] else None, grid)


def _grid(record: dict[str, Any]) -> Grid:
    return Grid(tuple(record["shape"]), np.array(record["ijk_to_ras"]))


def _probes_ras(node: Node, grid: Grid) -> Array:
    """Where a few points go, which shows whether the node still holds the transform that we gave it."""
    return bridge.mapped(node.GetTransformFromParent(), np.vstack([grid.corners_ras, grid.centre_ras]))
