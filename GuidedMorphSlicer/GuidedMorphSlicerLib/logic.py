"""What the console and the panel can do."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import slicer

from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Segmentation
from guidedmorph.io.files import FilePath
from guidedmorph.progress import Progress
from guidedmorph.settings import Settings
from GuidedMorphSlicerLib import changes, reading, writing
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.delivery.jobs import Exported, ExportJob, Paths, start_page
from GuidedMorphSlicerLib.jobs import Job
from GuidedMorphSlicerLib.landmarks.placing import SIDES
from GuidedMorphSlicerLib.mammography.matching import Matching
from GuidedMorphSlicerLib.pair_request import PairRequest, absolute
from GuidedMorphSlicerLib.prostate.fusion import GlandResult
from GuidedMorphSlicerLib.prostate.request import GlandRequest, is_for_glands
from GuidedMorphSlicerLib.reading import Mask
from GuidedMorphSlicerLib.resampling import Resampling
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.sample import (
    Sample,
    SampleJob,
    SampleMammograms,
    SampleMammogramsJob,
    SampleProstate,
    SampleProstateJob,
    SampleSeries,
    SampleSeriesJob,
)
from GuidedMorphSlicerLib.series.adding import SeriesNodes, add_study, preparing_study
from GuidedMorphSlicerLib.series.results import Series
from GuidedMorphSlicerLib.visits import Visit
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene
from GuidedMorphSlicerLib.worker import Call, Worker, shared_worker

_NOT_OPTIONS = ("self", "fixed", "moving", "on_progress")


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

    def targets(self, transform_node: Node) -> GlandResult:
        """The targets, cores, decision and export of a result of the preset prostate."""
        return GlandResult(Result(transform_node))

    def outline_gland(self, scan: Node, clicks: Node, **options: Any) -> Node:
        """Propose the prostate's outline as a new segmentation. The options are those of `start_outline`."""
        return self.start_outline(scan, clicks, **options).result()

    def match(self, cc: Node, mlo: Node, **options: Any) -> Matching:
        """Look for the finding `at` in the other view, or list likely pairs. The options are `guidedmorph.match`'s."""
        matching = self.matching(cc, mlo)
        matching.start(**options).result()
        return matching

    def matching(self, cc: Node, mlo: Node) -> Matching:
        """What the scene keeps of two mammograms. Its `start` takes the options of `match`, and returns a job."""
        return Matching(self.worker, cc, mlo)

    def load_sample_mammograms(self, scene: Scene | None = None) -> SampleMammograms:
        """Add a made-up CC and MLO of a left breast with one mass."""
        return SampleMammogramsJob(scene or slicer.mrmlScene).result()

    def load_model(self, path: FilePath, *, preset: str | None = None) -> dict[str, Any]:
        """A model file's `purpose` and `validation` figures. The worker keeps it, ready for `register`."""
        return self.start_model(path, preset=preset).result()

    def load_sample_prostate(self, scene: Scene | None = None) -> SampleProstate:
        """Add a made-up T2 and ultrasound, with both outlines, two targets and landmarks."""
        return SampleProstateJob(scene or slicer.mrmlScene).result()

    def load_sample(self, scene: Scene | None = None) -> Sample:
        """Add a made-up pair of scans with landmarks, by default to the application's scene."""
        return SampleJob(scene or slicer.mrmlScene).result()

    def load_sample_series(self, scene: Scene | None = None) -> SampleSeries:
        """Add a made-up DCE series that moves, with its lesion's outline."""
        return SampleSeriesJob(scene or slicer.mrmlScene).result()

    def correct_phases(self, phases: Node | Sequence[Node], **options: Any) -> Node:
        """Correct a DCE series' motion, and return the corrected sequence. The options are those of `start_phases`."""
        return self.start_phases(phases, **options).result()

    def register_study(self, current: Any, priors: Any, **options: Any) -> Node:
        """Return the current visit's corrected sequence, which leads to the priors. See `start_study`."""
        return self.start_study(current, priors, **options).result()

    def series(self, sequence_node: Node) -> Series:
        """The verdict and the other nodes that belong with what `correct_phases` or `register_study` returned."""
        return Series(sequence_node)

    def carry(self, transform_node: Node, node: Node, **options: Any) -> Node:
        """Make a warped copy of a volume, segmentation or markups node. The options are those of `start_carry`."""
        return self.start_carry(transform_node, node, **options).result()

    def save_report(self, transform_node: Node, path: FilePath, *, names: bool = False) -> Path:
        """Write the HTML page about a result. `names` adds those of its segments, which may identify a patient."""
        return Path(self.start_report(transform_node, path, names=names).result())

    def export_dicom(self, node: Node, folder: FilePath, **options: Any) -> Exported:
        """Write a result, a series or a study as DICOM to a new folder. The options are those of `start_export`."""
        exported: Exported = self.start_export(node, folder, **options).result()
        return exported

    def start_report(self, transform_node: Node, path: FilePath, *, names: bool = False) -> Job:
        return start_page(self.worker, transform_node, path, names)

    def start_export(
        self,
        node: Node,
        folder: FilePath,
        *,
        fixed: Paths = None,
        moving: Paths = None,
        only: Sequence[str] | str | None = None,
        same_patient: bool = False,
    ) -> Job:
        """Begin as `guidedmorph.export_dicom` does. DICOM that is not given is taken from Slicer's database."""
        return ExportJob(
            self.worker, node, folder, {"fixed": fixed, "moving": moving}, only=only, same_patient=same_patient
        )

    def start(
        self,
        fixed: Node,
        moving: Node,
        *,
        preset: str | None = None,
        settings: Settings | FilePath | None = None,
        stop_after: str | None = None,
        device: str | None = None,
        model: FilePath | Sequence[FilePath] | None = None,
        refine: bool | None = None,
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
        targets: Mask | Sequence[Mask] | None = None,
        cores: Node | None = None,
        fixed_segments: Sequence[str | int] | str | int | None = None,
        moving_segments: Sequence[str | int] | str | int | None = None,
        fixed_spacing: Sequence[float] | float | None = None,
        fixed_orientation: str | None = None,
        labels: Node | Sequence[Node] = (),
        fixed_labels: Node | Sequence[Node] = (),
        fixed_points: Node | None = None,
        moving_points: Node | None = None,
        warp: bool = True,
        outputs: Sequence[str] | str | None = None,
        out: FilePath | None = None,
        on_progress: Progress | None = None,
    ) -> Job:
        """Read the nodes as they are now, and begin. The options are those of `guidedmorph.register`."""
        options = {name: value for name, value in locals().items() if name not in _NOT_OPTIONS}
        glands = GlandRequest(fixed, moving, options) if is_for_glands(options) else None
        later, nodes = Resampling(), (glands.fixed if glands else fixed, moving)
        scans = {
            "fixed": reading.volume(nodes[0], "fixed scan", later, may_be_colour=bool(glands)),
            "moving": reading.volume(moving, "moving scan", later),
        }
        pair = PairRequest(glands.options if glands else options, nodes, [scan.grid for scan in scans.values()], later)
        needed = [*nodes, *pair.needed_nodes]
        if glands:
            glands.note_inputs(moving)
            needed = list(map(glands.in_scene, needed))
        checksums = {side: changes.checksum(node) for side, node in zip(SIDES, nodes, strict=True)}
        world_to_scans = [bridge.frozen(reading.from_world(node)) for node in nodes]

        def add_nodes(answer: dict[str, Any]) -> Node:
            with writing.all_or_nothing(fixed.GetScene()):
                if glands:
                    glands.add_copies()
                result = pair.add_result(answer, nodes, world_to_scans)
                if glands:
                    glands.add_targets(result, answer)
            result.checksums = checksums
            return result.node

        inputs = _in_one_scene(*needed)
        return Job(self.worker, self._submit("register", scans | pair.arguments, later), inputs, add_nodes, on_progress)

    def start_model(self, path: FilePath, *, preset: str | None = None) -> Job:
        """Begin to load a model. With a `preset`, one that does not serve it is refused."""
        call = self.worker.submit("model", {"path": absolute(path), "preset": preset})
        kept = "purpose", "validation"
        return Job(self.worker, call, (), lambda answer: {name: answer[name] for name in kept}, None)

    def start_outline(self, scan: Node, clicks: Node, *, modality: str = "mri") -> Job:
        """Begin as `guidedmorph.outline_gland` does, from markups with six or more clicks on the gland's edge."""
        later, side = Resampling(), "fixed" if modality == "ultrasound" else "moving"
        request = {
            "scan": reading.volume(scan, "scan", later, may_be_colour=side == "fixed"),
            "clicks": reading.placed_points(clicks, "clicks"),
            "modality": modality,
        }

        def add_nodes(answer: dict[str, Any]) -> Node:
            with writing.all_or_nothing(scan.GetScene()):
                return writing.add_gland(scan, reading.cropped(answer["outline"], "proposed outline"), side)

        inputs = _in_one_scene(scan, clicks)
        return Job(self.worker, self._submit("outline", request, later), inputs, add_nodes, None)

    def start_phases(
        self,
        phases: Node | Sequence[Node],
        *,
        reference: int = 0,
        times_s: Sequence[float] | None = None,
        lesions: Mask | None = None,
        lesions_phase: int | None = None,
        mask: Mask | None = None,
        exclusion: Mask | None = None,
        settings: Settings | FilePath | None = None,
        stop_after: str | None = None,
        device: str | None = None,
        out: FilePath | None = None,
        on_progress: Progress | None = None,
    ) -> Job:
        """Begin on a sequence, a MultiVolume or a list of volumes. The options are `guidedmorph.correct_phases`'s."""
        later = Resampling()
        nodes = SeriesNodes(Visit(phases, (), times_s, lesions, mask, exclusion), "series", later)
        request = {name: value for name, value in nodes.arguments.items() if name != "others"}
        request |= {"reference": reference, "lesions_phase": lesions_phase, "stop_after": stop_after, "device": device}
        request |= {"settings": absolute(settings), "out": absolute(out)}
        inputs = _in_one_scene(*nodes.needed_nodes)

        def add_nodes(answer: dict[str, Any]) -> Node:
            with writing.all_or_nothing(inputs[0].GetScene()):
                return nodes.add(answer, answer)

        call = self.worker.submit("phases", later.detached(request), later.advance)
        return Job(self.worker, call, inputs, add_nodes, on_progress, nodes.prepare)

    def start_study(
        self,
        current: Visit | Node | Sequence[Node],
        priors: Visit | Node | Sequence[Any],
        *,
        reference: int | None = None,
        on_progress: Progress | None = None,
        **options: Any,
    ) -> Job:
        """Begin as `guidedmorph.register_study` does. The other options are those of `start`."""
        later, given = Resampling(), reading.listed(priors)
        if not given:
            raise InputError("The study has no prior visit; give at least one.")
        now, before = (
            SeriesNodes(current, "current visit", later),
            [SeriesNodes(v, "prior visit", later) for v in given],
        )
        if any(prior.sources == now.sources for prior in before):
            raise InputError("The current visit is also given as a prior; choose two different visits.")
        pair = PairRequest(options, (now.shown, before[0].shown), (now.grid, before[0].grid), later)
        request = {"current": now.arguments, "priors": [prior.arguments for prior in before], "reference": reference}
        inputs = _in_one_scene(*(node for each in (now, *before) for node in each.needed_nodes), *pair.needed_nodes)

        def add_nodes(answer: dict[str, Any]) -> Node:
            with writing.all_or_nothing(inputs[0].GetScene()):
                return add_study(answer, now, before, pair)

        call = self.worker.submit("study", later.detached(request | pair.arguments), later.advance)
        return Job(
            self.worker, call, inputs, add_nodes, on_progress, lambda answer: preparing_study(answer, now, before)
        )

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
        if glands := GlandResult.of(result):
            glands.require_usable()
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
                result.keep_carried(node, result.add_warped("carried", warped, node), inverse)
            return warped

        return Job(self.worker, call, inputs, add_nodes, on_progress)

    def _submit(self, task: str, request: dict[str, Any], later: Resampling) -> Call:
        return self.worker.submit(task, later.detached(request), None if later.done else later.advance)


def _in_one_scene(*nodes: Node) -> Sequence[Node]:
    scene = nodes[0].GetScene()
    if scene is None or not all(scene.IsNodePresent(node) for node in nodes):
        raise InputError("One of the inputs is not in the scene; load it again and choose the new node.")
    return nodes
