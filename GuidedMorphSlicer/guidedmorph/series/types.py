"""What correcting a series and registering a study take and give back. Phases are counted from 0."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from guidedmorph.geometry.transform import Registration
from guidedmorph.geometry.volume import Volume
from guidedmorph.inputs import ImageSource, LabelSource
from guidedmorph.result import Result

type PhaseSource = ImageSource | Sequence[ImageSource]

_SLICE_AXIS_BIAS = (1.25, 1, 1)


@dataclass(frozen=True, eq=False)
class Visit:
    """One examination. A bare scan, 4D file or list of phases may stand for a Visit that has nothing else."""

    phases: PhaseSource
    others: Sequence[ImageSource] = ()  # T2, ADC and the like, taken to lie as the first phase does
    times_s: Sequence[float] | None = None  # in place of the file's own
    lesions: LabelSource | None = None
    mask: LabelSource | None = None
    exclusion: LabelSource | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Series:
    """Aligned phases. Every volume lies on one grid, and has been resampled at most once."""

    phases: tuple[Volume, ...]
    times_s: tuple[float, ...] | None
    reference: int  # the phase that the others were aligned with
    baseline: int  # the earliest phase, which is subtracted from the others
    registrations: tuple[Registration, ...]  # fixed is the common grid, and moving is each original phase
    subtractions: dict[int, Volume]  # by phase, for all but the baseline
    others: tuple[Volume, ...]
    report: dict[str, Any]

    @property
    def verdict(self) -> str:
        """The worst of the phases' verdicts."""
        return str(self.report["verdict"])

    @property
    def mips(self) -> dict[int, Volume]:
        """Each subtraction's maximum through the slices, one voxel thick."""
        return {phase: projected(volume) for phase, volume in self.subtractions.items()}

    @property
    def mip(self) -> Volume | None:
        """The maximum over all the subtractions. A single scan has none."""
        mips = list(self.mips.values())
        return Volume(reduce(np.maximum, (mip.values for mip in mips)), mips[0].grid) if mips else None

    def __repr__(self) -> str:
        return f"<Series of {len(self.phases)}: {self.verdict}>"


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """An earlier visit, on the current visit's grid."""

    series: Series
    result: Result  # the fit of the two driving phases
    partners: dict[int, int]  # current phase -> this visit's phase
    differences: dict[int, Volume]  # by current phase: current minus its partner, with intensities matched
    report: dict[str, Any]

    @property
    def verdict(self) -> str:
        return str(self.report["verdict"])

    def __repr__(self) -> str:
        return f"<Prior: {self.verdict}>"


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    current: Series
    priors: tuple[Prior, ...]
    report: dict[str, Any]

    @property
    def verdict(self) -> str:
        """The worst verdict of any fit in the study."""
        return str(self.report["verdict"])

    def __repr__(self) -> str:
        return f"<Study of {len(self.priors) + 1} visits: {self.verdict}>"


def projected(volume: Volume) -> Volume:
    """The maximum along the axis with clearly the thickest voxels, or else along k. It lies in the middle slice."""
    grid = volume.grid
    axis = int(np.argmax(grid.spacing_mm[::-1] * _SLICE_AXIS_BIAS))
    values = volume.values.max(axis, keepdims=True)
    size = np.array(values.shape[::-1])
    return Volume(values, grid.parallel((grid.size - size) / 2, size))
