"""In the worker process: the engine's series and studies, as what Slicer makes nodes from. Loads torch."""

import json
from typing import Any

import numpy as np

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import unmoved
from guidedmorph.geometry.volume import Volume
from guidedmorph.series.subtraction import Resampled, subtracted
from guidedmorph.series.types import Prior, Series, projected


def of_series(series: Series, originals: list[Volume] | None = None) -> dict[str, Any]:
    """With the `originals`, also the subtractions as they were before the correction."""
    grid = series.phases[0].grid
    stacks = {"phases": dict(enumerate(series.phases))}
    if series.subtractions:
        stacks |= _with_mips("", series.subtractions, series.baseline)
    if originals:
        baseline = Resampled.of(originals[series.baseline], unmoved(grid))
        before = {n: subtracted(Resampled.of(originals[n], unmoved(grid)), baseline) for n in series.subtractions}
        stacks |= _with_mips("_before", before, series.baseline)
    return {
        "stacks": stacks,
        "mip": _spanning(mip, grid) if (mip := series.mip) else None,
        "transforms": [registration.forward for registration in series.registrations],
        "others": series.others,
        "times_s": series.times_s,
        "reference": series.reference,
        "baseline": series.baseline,
    }


def of_prior(prior: Prior, originals: list[Volume]) -> dict[str, Any]:
    answer, drive = of_series(prior.series), prior.report["drive"]
    answer["stacks"]["differences"] = prior.differences
    low, high = prior.report["matching"]["gain"]
    return answer | {
        "prior": {"drive": drive, "partners": list(prior.partners.items()), "gain": float(np.sqrt(low * high))},
        "moving": originals[drive["prior"]],
        "report": json.dumps(prior.report, indent=2),
    }


def _with_mips(suffix: str, subtractions: dict[int, Volume], baseline: int) -> dict[str, dict[int, Volume]]:
    """The baseline gets its own subtraction, zero, since a browser shows another item in place of a missing one."""
    first = next(iter(subtractions.values()))
    whole = {baseline: Volume(np.zeros_like(first.values), first.grid)} | subtractions
    mips = {phase: _spanning(projected(volume), volume.grid) for phase, volume in whole.items()}
    return {f"subtractions{suffix}": whole, f"mips{suffix}": mips}


def _spanning(mip: Volume, scan: Grid) -> Volume:
    """One voxel as deep as the scan, so that a slice view shows the projection wherever it has been scrolled to."""
    return Volume(mip.values, Grid(mip.grid.shape, mip.grid.ijk_to_ras @ np.diag([*scan.size / mip.grid.size, 1])))
