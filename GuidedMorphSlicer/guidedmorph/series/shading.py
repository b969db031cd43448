"""Matching one visit's intensities to another's: a gain that varies only as broadly as a coil's sensitivity does.

The gain's logarithm is one cubic polynomial over the whole body, fitted so that outliers have no weight. It has no way
to follow a lesion, and there is no mapping of histograms, which would pull the brightest tissue to its partner's level.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.polynomial.polynomial import polyvander

from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume
from guidedmorph.series.subtraction import Resampled

_DEGREE = 3
_SAMPLES = 30_000
_LEAST_SAMPLES = 200
_TISSUE_SHARE = 0.1  # of the 99th percentile
_ROUNDS = 5
_OUTLIER_DEVIATIONS = 4.0


@dataclass(frozen=True, eq=False)
class Shading:
    """current = current_floor + gain * (prior - prior_floor)."""

    log_gain: Array  # coefficients (k, j, i), in positions from -1 to 1 across the grid
    gain_range: tuple[float, float]  # as seen in tissue; the polynomial is not trusted beyond it
    current_floor: float
    prior_floor: float

    def applied(self, prior: Resampled) -> Resampled:
        grid = prior.volume.grid
        k, j, i = (polyvander(np.linspace(-1, 1, count), _DEGREE).astype(np.float32) for count in grid.shape)
        gain = j @ np.tensordot(k, self.log_gain.astype(np.float32), 1) @ i.T
        np.exp(np.clip(gain, *np.log(self.gain_range).tolist(), out=gain), out=gain)
        for plane, values in zip(gain, prior.volume.values, strict=True):
            plane *= values.astype(np.float32) - self.prior_floor
        gain += self.current_floor
        return replace(prior, volume=Volume(gain, grid))


def fit_shading(current: Resampled, prior: Resampled) -> Shading:
    """From two aligned scans of the same phase. Scans that share next to no tissue get no gain."""
    shape = current.volume.grid.shape
    shared = np.flatnonzero(current.covered() & prior.covered())
    voxels = np.random.default_rng(0).choice(shared, 4 * _SAMPLES) if len(shared) else shared
    kji = np.array(np.unravel_index(np.sort(voxels), shape))
    values = np.array([scan.volume.values[tuple(kji)] for scan in (current, prior)], float)
    log_gain = np.zeros((_DEGREE + 1,) * 3)
    if not len(voxels):
        return Shading(log_gain, (1.0, 1.0), 0.0, 0.0)
    floors, tops = np.percentile(values, (0.1, 99), axis=1)[..., None]
    values -= floors
    tissue = np.flatnonzero((values > _TISSUE_SHARE * (tops - floors)).all(0))
    if len(tissue) < _LEAST_SAMPLES:
        return Shading(log_gain, (1.0, 1.0), 0.0, 0.0)
    tissue = tissue[:: 1 + len(tissue) // _SAMPLES]
    k, j, i = polyvander(2 * kji[:, tissue] / (np.array(shape)[:, None] - 1) - 1, _DEGREE)
    ratio = np.log(values[0, tissue] / values[1, tissue])
    fitted = np.full_like(ratio, np.median(ratio))
    # Each degree starts from the outliers of the one below, so a large lesion never gains a foothold.
    for degree in range(1, _DEGREE + 1):
        powers = tuple(np.transpose([p for p in product(range(degree + 1), repeat=3) if sum(p) <= degree]))
        terms = k[:, powers[0]] * j[:, powers[1]] * i[:, powers[2]]
        for _ in range(_ROUNDS):
            miss = np.abs(ratio - fitted)
            weight = np.maximum(0, 1 - (miss / (_OUTLIER_DEVIATIONS * 1.48 * np.median(miss) + 1e-6)) ** 2) ** 2
            log_gain[powers] = np.linalg.lstsq(terms.T * weight @ terms, terms.T @ (weight * ratio), rcond=None)[0]
            fitted = terms @ log_gain[powers]
    low, high = np.exp([fitted.min(), fitted.max()]).tolist()
    return Shading(log_gain, (low, high), *floors.ravel().tolist())
