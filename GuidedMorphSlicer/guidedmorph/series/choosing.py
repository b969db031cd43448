"""Which phases of two visits correspond, and which of them drive the fit."""

import numpy as np
import torch

from guidedmorph.geometry.blur import Blur
from guidedmorph.geometry.resampling import warp_volume
from guidedmorph.geometry.sampling import CPU, unmoved
from guidedmorph.geometry.separable import tensor
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.series.reading import Scans

_COARSE_MM = 4.0
_ENHANCED_SHARE = 0.5
_LEAST_RISE = 0.01  # of the whole signal; contrast gave 0.25 to 0.4 in three patients


def partners(current: Scans, prior: Scans) -> dict[int, int]:
    """Of two series: baseline with baseline, then phases nearest each other in time since it, or else in order."""
    if not (current.times_s and prior.times_s):
        return dict(zip(current.order, prior.order, strict=False))
    gaps_s = np.abs(np.subtract.outer(since_baseline_s(current), since_baseline_s(prior)))
    gaps_s[current.baseline], gaps_s[:, prior.baseline] = np.inf, np.inf
    nearest = {phase: int(gaps_s[phase].argmin()) for phase in current.order[1:]}
    mutual = {phase: other for phase, other in nearest.items() if gaps_s[:, other].argmin() == phase}
    return {current.baseline: prior.baseline} | mutual


def since_baseline_s(scans: Scans) -> Array:
    times_s = np.array(scans.times_s)
    return times_s - times_s.min()


def enhanced_phases(scans: Scans) -> list[int]:
    """In order, the phases that have at least half of the series' greatest mean enhancement, if it has any."""
    if len(scans.phases) == 1:
        return []
    seen = _seen_through(scans.phases, unmoved(scans.phases[scans.baseline].grid))
    gains = (seen - seen[scans.baseline]).sum(1)
    if gains.max() <= _LEAST_RISE * np.abs(seen[scans.baseline]).sum():
        return []
    return [phase for phase in scans.order[1:] if gains[phase] >= _ENHANCED_SHARE * gains.max()]


def most_alike(scan: Volume, phases: list[Volume], to_phases: Transform) -> int:
    """The phase that correlates best with a single scan, once they are aligned."""
    seen = _seen_through([*phases, scan], to_phases, unmoved(scan.grid))
    tissue = seen[:, seen[-1] > seen[-1].mean()] if seen.size else seen
    if tissue.shape[1] < 2:
        return 0
    with np.errstate(invalid="ignore", divide="ignore"):
        return int(np.nan_to_num(np.corrcoef(tissue)[-1, :-1], nan=-1).argmax())


def _seen_through(scans: list[Volume], transform: Transform, last: Transform | None = None) -> Array:
    """(scans, places): blurred until small motion is lost, where all have data. `last` is the last scan's own."""
    grid = transform.grid.coarsened(_COARSE_MM)
    transforms = [*[transform] * (len(scans) - 1), last or transform]
    rows, shared = [], np.ones(grid.shape, bool)
    for scan, through in zip(scans, transforms, strict=True):
        coarse = scan.grid.coarsened(_COARSE_MM)
        blurred = Blur(scan.grid, coarse, _COARSE_MM / 2, CPU)(torch.nan_to_num_(tensor(scan.values, CPU), 0, 0, 0))
        onto = Transform(through.affine_ras, through.field, grid)
        rows.append(warp_volume(Volume(blurred.numpy(), coarse), onto).values)
        shared &= warp_volume(Volume(np.ones(coarse.shape, np.uint8), coarse), onto).values > 0
    return np.array(rows, float)[:, shared]
