"""Anatomical planes, and reading scans and transforms on them alone: the cost never depends on a scan's size."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.resampling import interpolated
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume

# As radiologists hang them: the RAS axes that fall rightwards and downwards; the letters at left, right, top and foot.
_PLANES = {"axial": (0, 1, "RLAP"), "coronal": (0, 2, "RLSI"), "sagittal": (1, 2, "APSI")}
NAMES = tuple(_PLANES)
_NODES_PER_KNOT, _MOST_NODES = 2.5, 96


@dataclass(frozen=True, eq=False)
class Plane:
    """A picture's square pixels in the patient. Points on it have the shape (H, W, 3)."""

    name: str
    grid: Grid  # of shape (1, H, W)

    @classmethod
    def through(cls, name: str, point_ras: ArrayLike, box_ras: Array, pixel_mm: float) -> Plane:
        """The plane that holds the point and shows the box, which is given by its lowest and highest corner."""
        shown = list(_PLANES[name][:2])
        width, height = np.maximum(2, np.round((box_ras[1] - box_ras[0])[shown] / pixel_mm)).astype(int).tolist()
        ijk_to_ras = np.eye(4)
        ijk_to_ras[:3, :3] = -pixel_mm * np.eye(3)[:, [*shown, 3 - sum(shown)]]
        ijk_to_ras[:3, 3] = point_ras
        ijk_to_ras[shown, 3] = box_ras.mean(0)[shown] + pixel_mm * np.array([width - 1, height - 1]) / 2
        return cls(name, Grid((1, height, width), ijk_to_ras))

    @property
    def letters(self) -> str:
        return _PLANES[self.name][2]

    @property
    def pixel_mm(self) -> float:
        return float(self.grid.spacing_mm[0])

    @cached_property
    def points_ras(self) -> Array:
        return self._lattice(*(np.arange(count) for count in self.grid.shape[1:]))

    def to_xy(self, points_ras: ArrayLike) -> Array:
        """In pixels from the picture's top left corner."""
        return self.grid.to_ijk(points_ras)[..., :2] + 0.5

    def mapped(self, transform: Transform) -> tuple[Array, Array]:
        """Where each pixel goes, and the Jacobian determinant there: exact on a lattice finer than the spline's."""
        step = transform.field.knots.spacing_mm.min() / _NODES_PER_KNOT / self.pixel_mm if transform.field else np.inf
        nodes, weights = [], []
        for count in self.grid.shape[1:]:
            at = np.linspace(0, count - 1, int(np.clip(np.ceil(count / step) + 1, 2, _MOST_NODES)))
            nodes.append(at)
            weights.append(np.maximum(0, 1 - np.abs(np.arange(count)[:, None] - at) / at[1]))
        reached, slope = transform.linearised(self._lattice(*nodes).reshape(-1, 3))
        coarse = np.vstack([reached.T, np.linalg.det(slope)]).reshape(4, *map(len, nodes))
        fine = weights[0] @ coarse @ weights[1].T
        return np.moveaxis(fine[:3], 0, -1), fine[3]

    def _lattice(self, rows: Array, columns: Array) -> Array:
        right, down, _, first = self.grid.ijk_to_ras[:3].T[..., None, None]
        return np.moveaxis(first + rows[:, None] * down + columns * right, 0, -1)


def read(volume: Volume, points_ras: Array) -> Array:
    """Trilinear values at points (..., 3); NaN outside the volume."""
    to_kji, last = volume.grid.ras_to_ijk[2::-1], np.array(volume.grid.shape, np.float32)[:, None] - 1
    kji = (to_kji[:, :3] @ np.moveaxis(points_ras, -1, 0).reshape(3, -1) + to_kji[:, 3:]).astype(np.float32)
    inside = np.flatnonzero(((kji >= -0.5) & (kji <= last + 0.5)).all(0))
    found = np.full(kji.shape[1], np.nan, np.float32)
    found[inside] = interpolated(volume.values, kji.take(inside, 1).clip(0, last))
    found[np.isinf(found)] = np.nan
    return found.reshape(points_ras.shape[:-1])


def outlines(mask: Volume, points_ras: Array) -> list[Array]:
    """Closed lines (N, 2) round a mask of zeros and ones where a picture's points (H, W, 3) cut it, in pixels."""
    padded = Volume(np.pad(mask.values, 1), mask.grid.parallel(-np.ones(3), mask.grid.size + 2))
    level = np.pad(np.nan_to_num(read(padded, points_ras)), 1) - 0.5
    inside = level > 0
    corners = np.array([(0, 0), (0, 1), (1, 1), (1, 0)])  # clockwise round a cell, as (row, column)
    held = np.stack([inside[:-1, :-1], inside[:-1, 1:], inside[1:, 1:], inside[1:, :-1]], axis=-1)
    cells = np.argwhere(held.any(-1) & ~held.all(-1))
    held = held[tuple(cells.T)]
    # Marching squares. A line enters a cell by a side that leads into the mask, and leaves by the next that leads out.
    cell, entry = np.nonzero(~held & np.roll(held, -1, 1))
    leaving = (entry + 1 + held[cell[:, None], (entry[:, None] + (2, 3, 4)) % 4].argmin(1)) % 4
    first, second = cells[cell] + corners[entry], cells[cell] + corners[(entry + 1) % 4]
    a, b = level[tuple(first.T)], level[tuple(second.T)]
    crossings_xy = (first + (a / (a - b))[:, None] * (second - first))[:, ::-1] - 0.5

    def side_ids(side: Array) -> list[int]:
        return ((2 * cells[cell] + corners[side] + corners[(side + 1) % 4]) @ (2 * level.shape[1], 1)).tolist()

    unvisited, following, lines = {side: n for n, side in enumerate(side_ids(entry))}, side_ids(leaving), []
    while unvisited:
        line = [unvisited.popitem()[1]]
        while following[line[-1]] in unvisited:
            line.append(unvisited.pop(following[line[-1]]))
        lines.append(crossings_xy[line])
    return lines
