"""The options of a fit of two scans, on their way to the worker; and its answer, on its way into the scene."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.volume import Segmentation, Volume
from GuidedMorphSlicerLib import landmarks, reading, writing
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.changes import checksum
from GuidedMorphSlicerLib.reading import listed
from GuidedMorphSlicerLib.resampling import Resampling
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.vtk_bridge import Node, VtkTransform

_AS_GIVEN = (
    "preset",
    "stop_after",
    "device",
    "warp",
    "outputs",
    "refine",
    "fixed_segments",
    "moving_segments",
    "fixed_spacing",
    "fixed_orientation",
)
_MASKS = ("mask", "guidance", "exclusion", "lesions")


class PairRequest:
    """Reads the nodes among the options of `Logic.start` as they are now. `scans` are the nodes that are displayed."""

    def __init__(
        self, options: dict[str, Any], scans: Sequence[Node | None], grids: Sequence[Grid], later: Resampling
    ) -> None:
        given = {name: value for name, value in options.items() if value is not None}
        self._driving = listed(given.get("drive_points"))
        self._nodes: dict[str, Any] = {}  # what a correction is given again
        self._labels: list[writing.LabelCopy] = []
        self._points = None
        self.arguments: dict[str, Any] = {}
        for name, value in given.items():
            side, _, kind = name.partition("_")
            role, grid = name.replace("_", " "), grids[side not in ("fixed", "cores")]
            is_of_a_scan = side in ("fixed", "moving")
            if name in _AS_GIVEN:
                read = value
            elif name in ("settings", "out"):
                read = absolute(value)
            elif name == "model":
                read = [_model_path(each) for each in listed(value)] or None
            elif name == "initial":
                is_matrix = isinstance(value, str | os.PathLike | np.ndarray | list)
                read = (
                    absolute(value)
                    if is_matrix
                    else reading.initial_ras(value, scans[1] or slicer.vtkMRMLScalarVolumeNode())
                )
            elif name == "drive_points":
                read = [reading.points(node, "driving points") for node in self._driving]
            elif name == "previous":
                read = self._earlier(Result(value), scans)
            elif name == "targets":
                found = [_target(source, grid, later) for source in reading.sources(value)]
                read = [each for each in found if not isinstance(each, Points) or len(each.ras)] or None
            elif name == "cores":
                cores = reading.placed_points(value, role)
                read = cores if len(cores.ras) else None
            elif name == "labels":
                self._labels = [writing.LabelCopy(node, role, grid, later) for node in listed(value)]
                read = [copy.labels for copy in self._labels]
            elif name == "fixed_labels":
                read = [reading.labels(node, role, grid, later) for node in listed(value)]
            elif is_of_a_scan and kind in _MASKS:
                read = reading.mask(value, role, grid, later)
            elif is_of_a_scan and kind == "baseline":
                read = reading.volume(value, role, later)
            elif is_of_a_scan and kind == "points":
                read = reading.points(value, role)
            else:
                raise TypeError(f"There is no option called {name!r}.")
            self.arguments[name] = read
            if (is_of_a_scan and name not in _AS_GIVEN) or name in ("labels", "targets", "cores"):
                self._nodes[name] = listed(value) if name.endswith("labels") else value
        if "moving_points" in given:
            self._points = writing.MarkupsCopy(given["moving_points"])

    @property
    def needed_nodes(self) -> list[Node]:
        """Those that must still be in the scene when the answer comes."""
        return [*(copy.source for copy in self._labels), *listed(self._nodes.get("moving_points")), *self._driving]

    def add_result(
        self, answer: dict[str, Any], scans: Sequence[Node], world_to_scans: Sequence[VtkTransform], **drawn: Any
    ) -> Result:
        """`drawn` are masks that reached the engine another way, under their names as options."""
        fixed, moving = scans
        result = Result.add(answer, fixed, moving, *world_to_scans)
        result.keep_inputs({name: given for name, given in drawn.items() if given is not None} | self._nodes)
        # Lists that lack some of the pairs which drove the fit would misrepresent it.
        if (
            self._driving
            and len(result.driving_rows) == np.isfinite(self.arguments["drive_points"][0].ras).all(1).sum()
        ):
            result.drive_points = self._driving
        if answer["warped"]:
            warped = result.add_warped("warped", writing.volume_node(answer["warped"], moving), moving)
            result.keep("warped_checksum", checksum(warped))
        for copy, warped in zip(self._labels, answer["labels"], strict=True):
            result.add_warped("labels", copy.node(warped), copy.source)
        if self._points:
            moving_to_fixed = bridge.vtk_transform(answer["registration"].forward).GetInverse()
            result.add_warped("points", self._points.node(moving_to_fixed), self._points.source)
        return result

    def _earlier(self, result: Result, scans: Sequence[Node | None]) -> dict[str, Any]:
        transforms = result.inverse, result.node
        if any(scan and reading.is_under(scan, transform) for scan, transform in zip(scans, transforms, strict=True)):
            raise InputError("A scan is under the result that is to be corrected; take it out of that transform first.")
        if set(landmarks.lists_of(result.node)) & set(self._driving):
            raise InputError("Those points check the result, so they cannot drive it; place driving points anew.")
        report = result.report or {"settings": result.settings}
        if tuple(self._driving) == result.drive_points:
            report.pop("drive_points_mm", None)  # the lists held every pair, so one that they lack has been deleted
        return {"registration": result.registration(), "report": report}


def _target(source: reading.Mask, scan: Grid, later: Resampling) -> Points | Segmentation | Volume:
    if reading.is_a(source, reading.MARKUPS):
        return reading.placed_points(source, "targets")
    return reading.mask(source, "targets", scan, later)


def _model_path(source: Any) -> str:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"The model cannot be a {type(source).__name__}; give the path of its file.")
    return absolute(source)


def absolute(value: Any) -> Any:
    """The worker keeps the working directory that it started in."""
    return os.path.abspath(value) if isinstance(value, str | os.PathLike) else value
