"""One registration with every input read and checked, and nothing solved yet."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from guidedmorph import inputs
from guidedmorph.choosing_models import as_models
from guidedmorph.errors import InputError
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.io import folder
from guidedmorph.io.dicom import is_dicom
from guidedmorph.io.files import FilePath, readable
from guidedmorph.io.headers import read_layout
from guidedmorph.io.previous import Previous, read_previous
from guidedmorph.io.segmentations import suffix_for
from guidedmorph.networks.model import Model
from guidedmorph.presets import PRESETS
from guidedmorph.quality import driving
from guidedmorph.quality.visit import Visit
from guidedmorph.registration.pair import Pair
from guidedmorph.settings import OUTPUTS, USUAL_OUTPUTS, Settings
from guidedmorph.targets.types import Biopsy

SIDES = ("fixed", "moving")
# Each image other than the scans: the scan that it belongs to, and its name in a sentence.
IMAGES = {
    **{
        f"{side}_{kind}": (side, f"{side} {noun}")
        for side in SIDES
        for kind, noun in (
            ("mask", "mask"),
            ("guidance", "guidance mask"),
            ("exclusion", "exclusion mask"),
            ("lesions", "lesion map"),
            ("baseline", "baseline"),
        )
    },
    "labels": ("moving", "moving label map"),
    "fixed_labels": ("fixed", "fixed label map"),
    "targets": ("moving", "map of targets"),
}
_MASKS = [f"{side}_{kind}" for side in SIDES for kind in ("mask", "guidance", "exclusion", "lesions")]
_OF_PROSTATE = ("targets", "cores", "fixed_segments", "moving_segments", "fixed_spacing", "fixed_orientation")
_OVERRIDES = ("preset", "stop_after", "device", "refine")
_WORDS = (*_OVERRIDES, "outputs", "point_space", "fixed_segments", "moving_segments", "fixed_orientation")
_NOT_INPUT_FILES = (*_WORDS, "out", "previous")  # a result may replace the one that it corrects
_FILES = {
    "transforms": (folder.TRANSFORM, folder.INVERSE_TRANSFORM),
    "displacement": (folder.DISPLACEMENT,),
    "warped": (folder.WARPED,),
    "html": (folder.PAGE,),
}


@dataclass(frozen=True, eq=False)
class Job:
    pair: Pair
    settings: Settings
    labels: tuple[Segmentation, ...]
    fixed_labels: tuple[Segmentation, ...]  # partners of the first `labels`
    fixed_points: Points | None
    moving_points: Points | None
    warp: bool
    out: Path | None
    current: Visit | None = None  # the fixed scan, if lesions are outlined in it
    prior: Visit | None = None
    biopsy: Biopsy | None = None
    outputs: frozenset[str] = frozenset(USUAL_OUTPUTS)

    @property
    def label_files(self) -> list[str]:
        """Numbered, because the inputs' names may identify a patient."""
        written = self.labels if "labels" in self.outputs else ()
        return [f"{folder.LABELS}{number}{suffix_for(labels)}" for number, labels in enumerate(written, 1)]

    @property
    def files(self) -> list[str]:
        """Every file that the job may write."""
        table = [folder.LESIONS] if self.current or self.prior else []
        maps = [folder.UNMATCHED, folder.DOUBT] * ("maps" in self.outputs)
        if self.biopsy:
            maps = [folder.FUSION, *[folder.CORRECTED] * bool(self.biopsy.correction)]
            maps += folder.export_names(len(self.biopsy.targets), bool(self.biopsy.cores))
        return [*files_of(self.outputs), *self.label_files, *maps, *table]

    def check_out(self, input_paths: Sequence[FilePath]) -> None:
        if self.out:
            needed_bytes = self.pair.fixed.values.size * voxel_bytes(self.outputs, self.pair.moving.values.itemsize)
            folder.check_output_folder(self.out, self.files, input_paths, needed_bytes)


def as_outputs(outputs: Collection[str] | str | None) -> frozenset[str]:
    """The optional files that are asked for. "none" leaves only those that every result has."""
    if outputs is None:
        return frozenset(USUAL_OUTPUTS)
    words = outputs if isinstance(outputs, str) else " ".join(map(str, outputs))
    chosen = frozenset(words.lower().replace(",", " ").split()) - {"none"}
    for name in sorted(chosen - set(OUTPUTS)):
        raise InputError(f"There is no output {name[:40]!r}; choose among {', '.join(OUTPUTS)}, or none.")
    return chosen


def files_of(outputs: Collection[str]) -> list[str]:
    """The files that these outputs give for any pair."""
    return [*folder.ALWAYS_WRITTEN, *(name for output, names in _FILES.items() if output in outputs for name in names)]


def voxel_bytes(outputs: Collection[str], moving_value_bytes: int) -> int:
    """What the large outputs take on disk, for each voxel of the fixed scan."""
    return 12 * ("displacement" in outputs) + moving_value_bytes * ("warped" in outputs)


def chosen_settings(options: dict[str, Any]) -> tuple[Settings, Previous | None]:
    """From the arguments of `register`, with the previous result, whose settings hold unless others are given."""
    settings, previous = options.get("settings"), options.get("previous")
    earlier = None if previous is None else read_previous(previous)
    kept = earlier.settings if earlier and settings is None else settings
    return inputs.as_settings(kept, **{name: options.get(name) for name in _OVERRIDES}), earlier


def read_job(fixed: inputs.ImageSource, moving: inputs.ImageSource, *, inherits: bool = True, **options: Any) -> Job:
    """Takes the arguments of `register`. `inherits` lets a fusion keep the targets and cores of the one in `out`."""
    chosen, earlier = chosen_settings(options)
    files = (given for name, given in options.items() if name not in _NOT_INPUT_FILES)
    sources = [fixed, moving, *(source for given in files for source in inputs.listed(given))]
    options |= as_models(options.pop("model", None), chosen.preset)
    check_combination(options, chosen.preset)
    options = {name: given for name, given in options.items() if name not in (*_OVERRIDES, "settings", "previous")}
    own = {name: options.pop(name, None) for name in _OF_PROSTATE}
    if PRESETS[chosen.preset].fits_outlines:
        from guidedmorph.prostate.reading import read_biopsy  # SciPy takes a quarter of a second to load

        ultrasound, mri, read, biopsy = read_biopsy(fixed, moving, options | own, chosen, earlier, inherits)
        job = _read_pair(ultrasound, mri, chosen, earlier, **options | read)
        job = replace(job, pair=replace(job.pair, previous=None), biopsy=biopsy)
    else:
        _check_headers(fixed, moving, options)
        job = _read_pair(fixed, moving, chosen, earlier, **options)
    job.check_out([source for source in sources if isinstance(source, str | os.PathLike)])
    return job


def check_combination(options: dict[str, Any], preset: str) -> None:
    """Refuse arguments that do not go together, whatever their files hold. The models are as `as_models` names them."""
    given = {name for name, value in options.items() if value is not None}
    if options.get("refine") is False and "model" not in given:
        raise InputError("Only a registration model's answer can be left unrefined; give --model, or drop --no-refine.")
    if len(inputs.listed(options.get("fixed_labels"))) > len(inputs.listed(options.get("labels"))):
        raise InputError("There are more fixed label maps than moving ones; give each its partner, in the same order.")
    if ("fixed_points" in given) != ("moving_points" in given):
        raise InputError("Only one point list was given; give both the fixed and the moving points, or neither.")
    if PRESETS[preset].fits_outlines:
        return
    for name in (name for name in _OF_PROSTATE if inputs.listed(options.get(name))):
        raise InputError(f"--{name.replace('_', '-')} is for the preset prostate; choose that, or leave it out.")
    if "previous" in given and "drive_points" not in given:
        raise InputError("A previous result was given without driving points; give the points that correct it.")
    if {"previous", "initial"} <= given:
        raise InputError("A previous result and an initial transform were both given; give one of them to start from.")
    for side in ("fixed", "moving"):
        if f"{side}_baseline" in given and f"{side}_lesions" not in given:
            raise InputError(f"The {side} baseline serves only to measure lesions; give the {side} lesions too.")


def _check_headers(fixed: inputs.ImageSource, moving: inputs.ImageSource, options: dict[str, Any]) -> None:
    """So that a wrong path is refused without waiting for large scans to be read. DICOM's headers take as long."""
    named = [(fixed, "fixed image"), (moving, "moving image")]
    for name, (_, what) in IMAGES.items():
        named += _numbered(inputs.listed(options.get(name)), what)
    for source, what in named:
        if isinstance(source, str | os.PathLike) and not is_dicom(source):
            read_layout(source, what)
    for side in SIDES:
        if isinstance(source := options.get(f"{side}_points"), str | os.PathLike):
            readable(source, f"{side} point list")
    if options.get("out") is not None:
        folder.check_output_folder(Path(options["out"]), folder.ALWAYS_WRITTEN, inputs=(), needed_bytes=0)


def _numbered(sources: Sequence[Any], what: str) -> list[tuple[Any, str]]:
    return [(source, f"{what} {number}" if len(sources) > 1 else what) for number, source in enumerate(sources, 1)]


def _read_pair(
    fixed: inputs.ImageSource,
    moving: inputs.ImageSource,
    chosen: Settings,
    earlier: Previous | None,
    *,
    model: Model | None = None,
    segmenter: Model | None = None,
    initial: inputs.MatrixSource | None = None,
    fixed_lesions: inputs.LabelSource | None = None,
    moving_lesions: inputs.LabelSource | None = None,
    fixed_baseline: inputs.ImageSource | None = None,
    moving_baseline: inputs.ImageSource | None = None,
    drive_points: Sequence[inputs.PointSource] | None = None,
    labels: Sequence[inputs.LabelSource] = (),
    fixed_labels: Sequence[inputs.LabelSource] = (),
    fixed_points: inputs.PointSource | None = None,
    moving_points: inputs.PointSource | None = None,
    point_space: str | None = None,
    warp: bool = True,
    outputs: Collection[str] | str | None = None,
    out: FilePath | None = None,
    **masks: inputs.LabelSource | None,
) -> Job:
    """`masks` are the other masks of `register`, under the names that `Pair` gives them."""
    written = as_outputs(outputs) - (set() if warp else {"warped"})
    labels, fixed_labels = inputs.listed(labels), inputs.listed(fixed_labels)

    scans = {"fixed": inputs.as_scan(fixed, "fixed image"), "moving": inputs.as_scan(moving, "moving image")}
    grids = {side: scan.grid for side, scan in scans.items()}
    read_masks = {
        name: inputs.as_mask(mask, name.removesuffix("_mask").replace("_", " ") + " mask", grids[name.split("_")[0]])
        for name, mask in masks.items()
    }
    current, read_masks["fixed_lesions"] = _read_visit("fixed", scans["fixed"], fixed_lesions, fixed_baseline)
    prior, read_masks["moving_lesions"] = _read_visit("moving", scans["moving"], moving_lesions, moving_baseline)
    if (current or prior) and not (read_masks["fixed_lesions"] or read_masks["moving_lesions"]):
        raise InputError("No lesion is outlined in the lesion maps; outline one, or leave them out.")
    if current and prior and bool(current.baseline) != bool(prior.baseline):
        raise InputError("Only one visit has a baseline, so enhancement cannot be compared; give both, or neither.")
    if earlier:
        earlier.check_scans(scans["fixed"], scans["moving"])
        earlier.check_masks([name for name in _MASKS if not read_masks.get(name)])
    points: tuple[Points | None, Points | None] = (None, None)
    if fixed_points is not None and moving_points is not None:
        points = inputs.paired(
            inputs.as_points(fixed_points, "fixed point list", grids["fixed"], point_space),
            inputs.as_points(moving_points, "moving point list", grids["moving"], point_space),
        )
    initial_ras = inputs.as_matrix_ras(initial, "initial transform")
    driving_points = None
    if drive_points is not None:
        pairs_ras = inputs.as_point_pairs(drive_points, "driving", grids["fixed"], grids["moving"], point_space)
        start_ras = np.eye(4) if initial_ras is None else initial_ras
        start_ras = earlier.registration.forward.affine_ras if earlier else start_ras
        driving.check_pairs(pairs_ras, grids["fixed"], grids["moving"], start_ras)
        driving_points = _all_driving_points(pairs_ras, earlier, start_ras, *points)
        if earlier and driving.drops_any(np.stack([side.ras for side in driving_points], axis=1), earlier.pairs_ras):
            earlier = None

    def read_labels(side: str, sources: Sequence[inputs.LabelSource]) -> tuple[Segmentation, ...]:
        return tuple(inputs.as_labels(*named, grids[side]) for named in _numbered(sources, f"{side} label map"))

    return Job(
        Pair(
            scans["fixed"],
            scans["moving"],
            initial_ras=initial_ras,
            drive_points=driving_points,
            previous=earlier.registration.forward if earlier else None,
            unrefined_previous=True if earlier and earlier.is_unrefined else None,
            model=model,
            segmenter=segmenter,
            **read_masks,
        ),
        chosen,
        read_labels("moving", labels),
        read_labels("fixed", fixed_labels),
        *points,
        warp="warped" in written,
        out=None if out is None else Path(out),
        current=current,
        prior=prior,
        outputs=written,
    )


def _read_visit(
    side: str, scan: Volume, lesions: inputs.LabelSource | None, baseline: inputs.ImageSource | None
) -> tuple[Visit | None, Volume | None]:
    """What the lesion table needs, and the mask that the solver needs."""
    if lesions is None:
        return None, None
    outlines, mask = inputs.as_lesions(lesions, f"{side} lesion map", scan.grid)
    before = None if baseline is None else inputs.as_scan(baseline, f"{side} baseline")
    if before:
        inputs.check_overlap(before.grid, scan.grid, f"{side} baseline")
    return Visit(scan, outlines, before), mask


def _all_driving_points(
    pairs_ras: Array, earlier: Previous | None, start_ras: Array, fixed: Points | None, moving: Points | None
) -> tuple[Points, Points]:
    """The placed pairs and those kept from an earlier result. `fixed` and `moving` are the checking points."""
    earlier_ras = earlier.pairs_ras if earlier else np.empty((0, 2, 3))
    if fixed and moving:
        driving.check_apart(np.concatenate([pairs_ras, earlier_ras]), (fixed, moving))
    pairs_ras = driving.with_earlier(pairs_ras[np.isfinite(pairs_ras).all((1, 2))], earlier_ras, start_ras)
    return Points(pairs_ras[:, 0].copy()), Points(pairs_ras[:, 1].copy())
