"""Where to look and how bright to show it, judged from a few thousand samples of each scan."""

from dataclasses import dataclass

import numpy as np

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.reporting.planes import read

_SAMPLES, _PAIRED_SAMPLES, _LEAST_PAIRED = 20_000, 1500, 50
_BREAST_DEPTH_MM = 60.0


@dataclass(frozen=True, eq=False)
class Shown:
    """A scan and its window."""

    scan: Volume
    black: float
    span: float

    def at(self, points_ras: Array) -> Array:
        return (read(self.scan, points_ras) - self.black) / self.span

    def stored(self, brightness: Array) -> Array:
        return brightness * self.span + self.black


def windowed(scan: Volume) -> tuple[Shown, Array]:
    """The scan, and points (N, 3) that evenly fill its tissue."""
    ijk = np.random.default_rng(0).integers(scan.grid.size, size=(_SAMPLES, 3))
    values = scan.values[tuple(ijk.T[::-1])].astype(float)
    known = np.isfinite(values)
    ijk, values = (ijk[known], values[known]) if known.any() else (ijk, np.zeros(_SAMPLES))
    black, white = np.percentile(values, (1, 99.7)).tolist()
    is_tissue = values >= min(white, (black + 2 * values.mean()) / 3)
    if 0 < black < white / 3:  # a scan without air, whose darkest tissue is not black
        black = 0.0
    scan = Volume(np.ascontiguousarray(scan.values), scan.grid)  # or each plane would copy it
    return Shown(scan, black, white - black or 1.0), scan.grid.to_ras(ijk[is_tissue])


def paired(fixed: Shown, moving: Shown, tissue_ras: Array, forward: Transform) -> Array:
    """The brightness (2, N) of the same tissue in the fixed and in the moving scan."""
    points_ras = tissue_ras[:_PAIRED_SAMPLES]
    both = np.array([fixed.at(points_ras), moving.at(forward(points_ras))])
    return both[:, (both > 0).all(0)]


def matched(moving: Shown, both: Array) -> Shown:
    """With the gain at which paired tissue is as bright as in the fixed scan. The median lets a lesion differ."""
    if both.shape[1] < _LEAST_PAIRED:
        return moving
    # A failed alignment pairs tissue with air, which must not be amplified without bound.
    return Shown(moving.scan, moving.black, moving.span * float(np.clip(np.median(both[1] / both[0]), 0.33, 3)))


def box_round(points_ras: Array, beyond_mm: float = 0.0) -> Array:
    """The lowest and the highest corner."""
    return np.array([points_ras.min(0) - beyond_mm, points_ras.max(0) + beyond_mm])


def cube_round(points_ras: Array, beyond_mm: float = 0.0) -> Array:
    box_ras = box_round(points_ras, beyond_mm)
    return box_ras.mean(0) + np.array([[-0.5], [0.5]]) * np.ptp(box_ras, axis=0).max()


def body_box(tissue_ras: Array, scan: Grid) -> Array:
    whole = box_round(scan.corners_ras)
    return np.clip(box_round(tissue_ras, 0.04 * scan.extent_mm.max()), *whole)


def breast_centre_ras(tissue_ras: Array) -> Array:
    """In the breast that reaches furthest forwards, since the middle of a scan of both lies between them."""
    depth_mm = np.percentile(tissue_ras[:, 1], 99.5) - tissue_ras[:, 1]
    front = tissue_ras[depth_mm <= _BREAST_DEPTH_MM]
    tip = np.sort(tissue_ras[depth_mm <= _BREAST_DEPTH_MM / 3, 0])
    return np.median(front[np.abs(front[:, 0] - tip[len(tip) // 2]) <= _BREAST_DEPTH_MM], axis=0)
