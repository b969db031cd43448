"""One registration with every input read and checked, and nothing solved yet."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guidedmorph import inputs
from guidedmorph.errors import InputError
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.volume import Segmentation
from guidedmorph.io import folder
from guidedmorph.io.files import FilePath
from guidedmorph.io.segmentations import suffix_for
from guidedmorph.registration.pair import Pair
from guidedmorph.settings import Settings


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

    @property
    def label_files(self) -> list[str]:
        """Numbered, because the inputs' names may identify a patient."""
        return [f"{folder.LABELS}{number}{suffix_for(labels)}" for number, labels in enumerate(self.labels, 1)]

    @property
    def files(self) -> list[str]:
        return [*folder.ALWAYS_WRITTEN, *[folder.WARPED] * self.warp, *self.label_files]

    def check_out(self, input_paths: Sequence[FilePath]) -> None:
        if self.out:
            voxel_bytes = 12 + self.warp * self.pair.moving.values.itemsize
            folder.check_output_folder(self.out, self.files, input_paths, voxel_bytes * self.pair.fixed.values.size)


def read_job(
    fixed: inputs.ImageSource,
    moving: inputs.ImageSource,
    *,
    preset: str | None = None,
    settings: Settings | FilePath | None = None,
    stop_after: str | None = None,
    device: str | None = None,
    initial: inputs.MatrixSource | None = None,
    labels: Sequence[inputs.LabelSource] = (),
    fixed_labels: Sequence[inputs.LabelSource] = (),
    fixed_points: inputs.PointSource | None = None,
    moving_points: inputs.PointSource | None = None,
    point_space: str | None = None,
    warp: bool = True,
    out: FilePath | None = None,
    **masks: inputs.LabelSource | None,
) -> Job:
    """Takes the arguments of `register`. `masks` are its four masks, under the names that `Pair` gives them."""
    chosen = inputs.as_settings(settings, preset=preset, stop_after=stop_after, device=device)
    labels, fixed_labels = _listed(labels), _listed(fixed_labels)
    if len(fixed_labels) > len(labels):
        raise InputError("There are more fixed label maps than moving ones; give each its partner, in the same order.")
    if (fixed_points is None) != (moving_points is None):
        raise InputError("Only one point list was given; give both the fixed and the moving points, or neither.")

    scans = {"fixed": inputs.as_scan(fixed, "fixed image"), "moving": inputs.as_scan(moving, "moving image")}
    grids = {side: scan.grid for side, scan in scans.items()}
    read_masks = {
        name: inputs.as_mask(
            mask, name.replace("_", " ").replace("guidance", "guidance mask"), grids[name.split("_")[0]]
        )
        for name, mask in masks.items()
    }
    points: tuple[Points | None, Points | None] = (None, None)
    if fixed_points is not None and moving_points is not None:
        points = inputs.paired(
            inputs.as_points(fixed_points, "fixed point list", grids["fixed"], point_space),
            inputs.as_points(moving_points, "moving point list", grids["moving"], point_space),
        )

    def read_labels(side: str, sources: Sequence[inputs.LabelSource]) -> tuple[Segmentation, ...]:
        numbers = [f" {number}" for number in range(1, len(sources) + 1)] if len(sources) > 1 else [""]
        return tuple(
            inputs.as_labels(source, f"{side} label map{number}", grids[side])
            for source, number in zip(sources, numbers, strict=False)
        )

    job = Job(
        Pair(
            scans["fixed"],
            scans["moving"],
            initial_ras=inputs.as_matrix_ras(initial, "initial transform"),
            **read_masks,
        ),
        chosen,
        read_labels("moving", labels),
        read_labels("fixed", fixed_labels),
        *points,
        warp=bool(warp),
        out=None if out is None else Path(out),
    )
    given = (fixed, moving, settings, initial, fixed_points, moving_points, *labels, *fixed_labels, *masks.values())
    job.check_out([source for source in given if isinstance(source, str | os.PathLike)])
    return job


def _listed(sources: Any) -> Sequence[inputs.LabelSource]:
    """One label map may be given without a list round it."""
    return sources if isinstance(sources, list | tuple) else () if sources is None else (sources,)
