"""The methods and measures for pairs of 3D scans."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter
from typing import ClassVar

import numpy as np

from guidedmorph.geometry.lookup import warp_nearest
from guidedmorph.geometry.resampling import warp_volume
from guidedmorph.geometry.sampling import unmoved
from guidedmorph.geometry.space import translation
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io.files import is_among
from guidedmorph.io.manifest import SCANS, Row
from guidedmorph.job import Job
from guidedmorph.networks.model import Model
from guidedmorph.progress import Steps
from guidedmorph.quality.checks import measure
from guidedmorph.quality.overlap import overlaps
from guidedmorph.quality.tre import target_errors
from guidedmorph.registration.device import choose_device
from guidedmorph.registration.labels import warp_segmentation
from guidedmorph.registration.pipeline import solve
from guidedmorph.training.evaluation import measures
from guidedmorph.training.evaluation.protocol import Protocol, failure
from guidedmorph.training.evaluation.types import Measure, Outcome
from guidedmorph.training.task import read_pair

NONE, AFFINE, DEFAULT = "no registration", "affine", "default"
NEAREST = ", nearest labels"

_KINDS = ("mask", "guidance")
_POINTS = (
    Measure("tre_mm", "TRE over landmarks, mm", "lower"),
    Measure("centroid_tre_mm", "TRE as RMS over label centroids, mm", "lower"),
)
_COSTS = (
    Measure("folded_percent", "Folded voxels, %", "lower", 3, is_accuracy=False),
    Measure("seconds", "Time, s", "lower", is_accuracy=False),
)


@dataclass(frozen=True)
class Method:
    given: tuple[str, ...] = ()  # which of the manifest's masks it sees
    stop_after: str | None = "stage2"  # None: nothing is solved
    model: Model | None = None
    segmenter: Model | None = None
    is_raw: bool = False
    label_warp: str = "distance"
    centres: bool = False  # with nothing solved, whether the scans' centres are brought together


@dataclass(frozen=True, eq=False)
class Answer:
    transform: Transform
    seconds: float | None = None
    verdict: str = ""
    region: Volume | None = None


def overlap_measures(key: str, title: str) -> tuple[Measure, Measure]:
    return Measure(f"{key}_dice", f"{title} Dice", "higher", 3), Measure(f"{key}_hd95_mm", f"{title} HD95, mm", "lower")


def as_segmentation(mask: Volume) -> Segmentation:
    return Segmentation((Volume((mask.values != 0).view(np.uint8), mask.grid),), (Segment(0, 1),))


class VolumeProtocol(Protocol):
    baseline = DEFAULT
    preset: ClassVar[str]
    names: ClassVar[dict[str, str]]  # of each kind of mask, as the measures' keys begin

    @cached_property
    def by_name(self) -> dict[str, Method]:
        return {
            name: replace(method, given=_KINDS, segmenter=None) if self.entrants.guided else method
            for name, method in self.list_methods()
        }

    def list_methods(self) -> Iterator[tuple[str, Method]]:
        raise NotImplementedError

    @property
    def methods(self) -> Sequence[str]:
        return list(self.by_name)

    @property
    def contenders(self) -> Sequence[str]:
        return [name for name, method in self.by_name.items() if method.model and not method.is_raw]

    def outcomes(self, row: Row) -> dict[str, Outcome]:
        job = read_pair(row, self.preset)
        answers, outcomes = {}, {}
        for name, method in self.by_name.items():
            try:
                answers[name] = self._answer(job, method)
            except Exception as error:
                outcomes[name] = failure(error)
        judge = _Judge(self, job, next((answer.region for answer in answers.values() if answer.region), None))
        for name, answer in answers.items():
            method = self.by_name[name]
            outcomes[name] = Outcome(judge.values(answer, method), self._agreement(row, method), answer.verdict)
        return {name: outcomes[name] for name in self.by_name}

    def _answer(self, job: Job, method: Method) -> Answer:
        fixed, moving = job.pair.fixed.grid, job.pair.moving.grid
        if not method.stop_after:
            return Answer(Transform(translation((moving.centre_ras - fixed.centre_ras) * method.centres), None, fixed))
        withheld = {f"{side}_{kind}": None for side in SCANS for kind in _KINDS if kind not in method.given}
        pair = replace(job.pair, model=method.model, segmenter=method.segmenter, **withheld)  # type: ignore[arg-type]
        settings = replace(
            job.settings, stop_after=method.stop_after, refine=not method.is_raw, device=self.entrants.device
        )
        began = perf_counter()
        solution = solve(pair, settings, Steps())
        seconds = perf_counter() - began
        # Without the landmarks, this is the verdict that a user would have seen.
        figures = measure(solution.registration, solution.region, solution.match, is_unrefined=solution.is_unrefined)
        transform = solution.raw if method.is_raw else solution.registration.forward
        assert transform
        return Answer(transform, seconds, figures["verdict"], solution.region)

    def _agreement(self, row: Row, method: Method) -> frozenset[str]:
        """A checking label map that is one of the driving files is no check either."""
        kinds = method.given if method.stop_after else ()
        driving = [path for name, path in row.files.items() if name.partition("_")[2] in kinds]
        keys = {f"{self.names[kind]}_{part}" for kind in kinds for part in ("dice", "hd95_mm")}
        if any(is_among(path, driving) for name, path in row.files.items() if name.endswith("labels")):
            keys |= {"label_dice", "label_hd95_mm", "centroid_tre_mm"}
        return frozenset(keys)


class BreastProtocol(VolumeProtocol):
    preset = "breast-visits"
    names: ClassVar = {"mask": "breast", "guidance": "dense"}
    columns = SCANS
    measures = (
        *_POINTS,
        *overlap_measures("dense", "Dense tissue"),
        *overlap_measures("label", "Label"),
        *overlap_measures("breast", "Breast"),
        Measure("ssim", "SSIM inside the breast", "higher", 3, is_accuracy=False),
        *_COSTS,
    )

    def list_methods(self) -> Iterator[tuple[str, Method]]:
        models = self.entrants.models
        segmenter = next((model for model in models.values() if model.purpose != "breast"), None)
        networks = {
            name: Method(() if segmenter else _needs(model), model=model, segmenter=segmenter)
            for name, model in models.items()
            if model.purpose == "breast"
        }
        # So that no network wins by what it was told. An ablation varies that on purpose.
        told = () if self.entrants.for_ablation else {kind for method in networks.values() for kind in method.given}
        given = tuple(kind for kind in _KINDS if kind in told)
        yield NONE, Method(stop_after=None)
        yield AFFINE, Method(stop_after="affine")
        yield DEFAULT, Method(given)
        for number, (name, method) in enumerate(networks.items()):
            if not self.entrants.for_ablation:
                yield f"raw {name}", replace(method, is_raw=True)
                yield f"refined {name}", method
                continue
            yield name, replace(method, is_raw=True)
            if not number:
                yield name + NEAREST, replace(method, is_raw=True, label_warp="nearest")


def _needs(model: Model) -> tuple[str, ...]:
    return {"breast": ("mask",), "dense": ("guidance",)}.get(model.preprocessing["guidance"], ())


class ProstateProtocol(VolumeProtocol):
    preset = "prostate"
    names: ClassVar = {"mask": "gland", "guidance": "structure"}
    columns = (*SCANS, "fixed_mask", "moving_mask")
    measures = (
        *_POINTS,
        *overlap_measures("label", "Label"),
        *overlap_measures("structure", "Urethra and cyst"),
        *overlap_measures("gland", "Gland"),
        *_COSTS,
    )

    def list_methods(self) -> Iterator[tuple[str, Method]]:
        yield NONE, Method(stop_after=None)
        yield "scans centred", Method(stop_after=None, centres=True)
        yield AFFINE, Method(("mask",), "affine")
        yield DEFAULT, Method(("mask",))
        for name, model in self.entrants.models.items():
            yield name if self.entrants.for_ablation else f"raw {name}", Method(model=model, is_raw=True)
            if not self.entrants.for_ablation:
                yield f"refined {name}", Method(("mask",), model=model)


class _Judge:
    """Holds what the methods' answers for one pair have in common."""

    def __init__(self, protocol: VolumeProtocol, job: Job, region: Volume | None) -> None:
        self._job, self._device = job, choose_device(protocol.entrants.device)
        pair = job.pair
        self._outlines = {
            protocol.names[kind]: (as_segmentation(masks[0]), as_segmentation(masks[1]))
            for kind in _KINDS
            if all(masks := [getattr(pair, f"{side}_{kind}") for side in SCANS])
        }
        if job.fixed_labels:
            self._outlines["label"] = job.fixed_labels[0], job.labels[0]
        self._images = None
        if (breast := pair.fixed_mask or region) and any(each.key == "ssim" for each in protocol.measures):
            self._images = (
                measures.in_unit_range(pair.fixed.values),
                replace(pair.moving, values=measures.in_unit_range(pair.moving.values)),
                warp_nearest(breast, unmoved(pair.fixed.grid), self._device).values != 0,
            )

    def values(self, answer: Answer, method: Method) -> dict[str, float]:
        job, transform, device = self._job, answer.transform, self._device
        found = {"seconds": answer.seconds, "folded_percent": measures.folded_percent(transform, device)}
        if job.fixed_points and job.moving_points:
            both = Registration(transform, unmoved(job.pair.moving.grid))
            found["tre_mm"] = (target_errors(both, job.fixed_points, job.moving_points)["after"] or {}).get("mean")
        for key, (fixed, moving) in self._outlines.items():
            warped = warp_segmentation(moving, transform, method.label_warp, device)
            rows = [row["after"] for row in overlaps(fixed, warped, warped, transform.grid, device) if row["after"]]
            for part in ("dice", "hd95_mm"):
                figures = [row[part] for row in rows if row["dice"] is not None]
                # A segment that has left the grid has no HD95, and the others' mean would flatter the method.
                found[f"{key}_{part}"] = float(np.mean(figures)) if figures and None not in figures else None
            if key == "label" and len(errors_mm := measures.centroid_errors_mm(fixed, moving, warped, transform)):
                found["centroid_tre_mm"] = float(np.sqrt(np.mean(errors_mm**2)))
        if self._images:
            fixed_values, scan, inside = self._images
            found["ssim"] = measures.ssim(fixed_values, warp_volume(scan, transform).values, inside)
        return {key: value for key, value in found.items() if value is not None}
