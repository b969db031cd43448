"""What the console and the panel can do."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import slicer

from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Segmentation
from guidedmorph.progress import Progress
from guidedmorph.settings import Settings
from GuidedMorphSlicerLib import landmarks, reading, writing
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.jobs import Job
from GuidedMorphSlicerLib.resampling import Resampling
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.sample import Sample, SampleJob
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene
from GuidedMorphSlicerLib.worker import Call, Worker, shared_worker

FilePath = str | os.PathLike[str]
Mask = Node | tuple[Node, str]


class Logic:
    """Results go into the scene that holds the inputs."""

    def __init__(self, worker: Worker | None = None) -> None:
        super().__init__()
        self.worker = worker or shared_worker

    def warm(self) -> None:
        """Start loading the engine in the background, so that the first job need not wait for it."""
        self.worker.warm()

    def register(self, fixed: Node, moving: Node, **options: Any) -> Node:
        """Align the moving scan with the fixed one, and return the transform node. The options are those of `start`."""
        return self.start(fixed, moving, **options).result()

    def result(self, transform_node: Node) -> Result:
        """The verdict, the report and the other nodes that belong with a transform that `register` returned."""
        return Result(transform_node)

    def load_sample(self, scene: Scene | None = None) -> Sample:
        """Add a made-up pair of scans with landmarks, by default to the application's scene."""
        return SampleJob(scene or slicer.mrmlScene).result()

    def carry(self, transform_node: Node, node: Node, **options: Any) -> Node:
        """Make a warped copy of a volume, segmentation or markups node. The options are those of `start_carry`."""
        return self.start_carry(transform_node, node, **options).result()

    def start(
        self,
        fixed: Node,
        moving: Node,
        *,
        preset: str | None = None,
        settings: Settings | FilePath | None = None,
        stop_after: str | None = None,
        device: str | None = None,
        fixed_mask: Mask | None = None,
        moving_mask: Mask | None = None,
        fixed_guidance: Mask | None = None,
        moving_guidance: Mask | None = None,
        initial: Any = None,
        fixed_exclusion: Mask | None = None,
        moving_exclusion: Mask | None = None,
        fixed_lesions: Mask | None = None,
        moving_lesions: Mask | None = None,
        fixed_baseline: Node | None = None,
        moving_baseline: Node | None = None,
        drive_points: Sequence[Node] | None = None,
        previous: Node | None = None,
        labels: Node | Sequence[Node] = (),
        fixed_labels: Node | Sequence[Node] = (),
        fixed_points: Node | None = None,
        moving_points: Node | None = None,
        warp: bool = True,
        out: FilePath | None = None,
        on_progress: Progress | None = None,
    ) -> Job:
        """Read the nodes as they are now, and begin. The options are those of `guidedmorph.register`."""
        earlier = None if previous is None else _earlier(Result(previous), fixed, moving, drive_points)
        later = Resampling()
        scans = {
            "fixed": reading.volume(fixed, "fixed scan", later),
            "moving": reading.volume(moving, "moving scan", later),
        }
        masks = {
            "fixed_mask": fixed_mask,
            "moving_mask": moving_mask,
            "fixed_guidance": fixed_guidance,
            "moving_guidance": moving_guidance,
            "fixed_exclusion": fixed_exclusion,
            "moving_exclusion": moving_exclusion,
            "fixed_lesions": fixed_lesions,
            "moving_lesions": moving_lesions,
        }
        baselines = {"fixed_baseline": fixed_baseline, "moving_baseline": moving_baseline}
        driving = None if drive_points is None else [reading.points(n, "driving points") for n in _listed(drive_points)]
        points = {"fixed_points": fixed_points, "moving_points": moving_points}
        label_copies = [writing.LabelCopy(node, "labels", scans["moving"].grid, later) for node in _listed(labels)]
        request: dict[str, Any] = {
            **scans,
            **{
                name: reading.mask(source, name.replace("_", " "), scans[name.partition("_")[0]].grid, later)
                for name, source in masks.items()
                if source is not None
            },
            **{name: reading.points(node, name.replace("_", " ")) for name, node in points.items() if node is not None},
            **{
                name: reading.volume(node, name.replace("_", " "), later)
                for name, node in baselines.items()
                if node is not None
            },
            "drive_points": driving,
            "previous": earlier,
            "labels": [copy.labels for copy in label_copies],
            "fixed_labels": [
                reading.labels(node, "fixed labels", scans["fixed"].grid, later) for node in _listed(fixed_labels)
            ],
            "initial": _initial(initial, moving),
            "preset": preset,
            "settings": _absolute(settings),
            "stop_after": stop_after,
            "device": device,
            "warp": warp,
            "out": _absolute(out),
        }
        points_copy = None if moving_points is None else writing.MarkupsCopy(moving_points)
        world_to_scans = [bridge.frozen(reading.from_world(node)) for node in (fixed, moving)]

        def add_nodes(answer: dict[str, Any]) -> Node:
            with writing.all_or_nothing(fixed.GetScene()):
                result = Result.add(answer, fixed, moving, *world_to_scans)
                listed = {"labels": _listed(labels), "fixed_labels": _listed(fixed_labels)}
                result.keep_inputs(masks | baselines | points | listed)
                # Lists that lack some of the pairs which drove the fit would misrepresent it.
                if driving and len(result.driving_rows) == np.isfinite(driving[0].ras).all(1).sum():
                    result.drive_points = _listed(drive_points)
                if answer["warped"]:
                    result.add_warped("warped", writing.volume_node(answer["warped"], moving), moving)
                for copy, warped in zip(label_copies, answer["labels"], strict=True):
                    result.add_warped("labels", copy.node(warped), copy.source)
                if points_copy:
                    moving_to_fixed = bridge.vtk_transform(answer["registration"].forward).GetInverse()
                    result.add_warped("points", points_copy.node(moving_to_fixed), moving_points)
            return result.node

        inputs = _in_one_scene(fixed, moving, *_listed(labels), *_listed(moving_points), *_listed(drive_points))
        return Job(self.worker, self._submit("register", request, later), inputs, add_nodes, on_progress)

    def start_carry(
        self,
        transform_node: Node,
        node: Node,
        *,
        inverse: bool = False,
        kind: str = "auto",
        device: str | None = None,
        on_progress: Progress | None = None,
    ) -> Job:
        """Begin to carry a node from the moving scan to the fixed one, or the other way if `inverse`.

        As in `guidedmorph.apply`, `kind` is "scan" or "labels" for a scalar volume that "auto" would misjudge.
        """
        result = Result(transform_node)
        role = "item to carry"
        reading.require(node, role, reading.VOLUME, reading.SEGMENTATION, reading.MARKUPS)
        inputs = _in_one_scene(transform_node, node)
        if reading.is_under(node, result.inverse if inverse else result.node):
            raise InputError("That node is already under this transform; take it out first, or it would move twice.")
        registration = result.registration()
        markups = writing.MarkupsCopy(node) if reading.is_a(node, reading.MARKUPS) else None
        labels, later = None, Resampling()
        if markups:
            call = Call()
            call.answer = {}  # a few points need no worker
        elif inverse and not result.inverse:
            raise InputError("This result's inverse transform has been deleted; register again to carry voxels back.")
        else:
            if reading.is_a(node, reading.SEGMENTATION) or reading.is_a(node, reading.LABEL_MAP):
                scan = (registration.forward if inverse else registration.inverse).grid
                labels = writing.LabelCopy(node, role, scan, later)
            item = labels.labels if labels else reading.volume(node, role, later)
            options = {"settings": result.settings, "inverse": inverse, "device": device}
            options["kind"] = "labels" if labels else kind
            call = self._submit("carry", {"registration": registration, "item": item, **options}, later)

        def add_nodes(answer: dict[str, Any]) -> Node:
            if markups:
                fixed_to_moving = bridge.vtk_transform(registration.forward)
                warped = markups.node(fixed_to_moving if inverse else fixed_to_moving.GetInverse())
            elif labels:
                warped = labels.node(answer["item"])
            else:
                item = answer["item"]
                warped = writing.volume_node(item.layers[0] if isinstance(item, Segmentation) else item, node)
            with writing.all_or_nothing(node.GetScene()):
                return result.add_warped("carried", warped, node)

        return Job(self.worker, call, inputs, add_nodes, on_progress)

    def _submit(self, task: str, request: dict[str, Any], later: Resampling) -> Call:
        return self.worker.submit(task, later.detached(request), None if later.done else later.advance)


def _listed(nodes: Node | Sequence[Node] | None) -> list[Node]:
    return [] if nodes is None else list(nodes) if isinstance(nodes, list | tuple) else [nodes]


def _earlier(result: Result, fixed: Node, moving: Node, drive_points: Sequence[Node] | None) -> dict[str, Any]:
    if reading.is_under(moving, result.node) or reading.is_under(fixed, result.inverse):
        raise InputError("A scan is under the result that is to be corrected; take it out of that transform first.")
    if set(landmarks.lists_of(result.node)) & set(_listed(drive_points)):
        raise InputError("Those points check the result, so they cannot drive it; place driving points of their own.")
    report = result.report or {"settings": result.settings}
    if tuple(_listed(drive_points)) == result.drive_points:
        report.pop("drive_points_mm", None)  # the lists held every pair, so one that they lack now has been deleted
    return {"registration": result.registration(), "report": report}


def _in_one_scene(*nodes: Node) -> Sequence[Node]:
    scene = nodes[0].GetScene()
    if scene is None or not all(scene.IsNodePresent(node) for node in nodes):
        raise InputError("One of the inputs is not in the scene; load it again and choose the new node.")
    return nodes


def _absolute(value: Any) -> Any:
    """The worker keeps the working directory that it started in."""
    return os.path.abspath(value) if isinstance(value, str | os.PathLike) else value


def _initial(initial: Any, moving: Node) -> Any:
    if initial is None or isinstance(initial, str | os.PathLike | np.ndarray | list):
        return _absolute(initial)
    return reading.initial_ras(initial, moving)
