"""Where the voxels of an array lie in the patient."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from guidedmorph.geometry.space import RAS_LPS, Array, apply_matrix, translation


@dataclass(frozen=True, eq=False)
class Grid:
    """Arrays are indexed [k, j, i]. Every triple but `shape` is ordered (i, j, k), as in Slicer and ITK."""

    shape: tuple[int, ...]
    ijk_to_ras: Array

    @classmethod
    def from_lps(cls, size: ArrayLike, origin: ArrayLike, spacing: ArrayLike, direction: ArrayLike) -> Grid:
        """From the four values that describe an ITK image."""
        ijk_to_lps = translation(origin)
        ijk_to_lps[:3, :3] = np.reshape(direction, (3, 3)) * np.asarray(spacing)
        return cls(tuple(np.asarray(size, dtype=int)[::-1].tolist()), RAS_LPS @ ijk_to_lps)

    def to_lps(self) -> tuple[list[float], list[float], list[float]]:
        """Origin, spacing and direction, as ITK takes them."""
        ijk_to_lps = RAS_LPS @ self.ijk_to_ras
        direction = ijk_to_lps[:3, :3] / self.spacing_mm
        return ijk_to_lps[:3, 3].tolist(), self.spacing_mm.tolist(), direction.ravel().tolist()

    @property
    def size(self) -> Array:
        return np.array(self.shape[::-1])

    @property
    def spacing_mm(self) -> Array:
        return np.linalg.norm(self.ijk_to_ras[:3, :3], axis=0)

    @property
    def extent_mm(self) -> Array:
        return self.size * self.spacing_mm

    @property
    def axes_ras(self) -> Array:
        """The unit vectors of the array axes (k, j, i), as columns."""
        return np.asarray(self.ijk_to_ras[:3, :3] / self.spacing_mm)[:, ::-1]

    @property
    def ras_to_ijk(self) -> Array:
        return np.linalg.inv(self.ijk_to_ras)

    @property
    def centre_ras(self) -> Array:
        return self.to_ras((self.size - 1) / 2)

    @property
    def corners_ras(self) -> Array:
        """The eight corners of the volume, half a voxel beyond the outer voxels' centres."""
        return self.to_ras(list(product(*((-0.5, n - 0.5) for n in self.size))))

    def to_ras(self, points_ijk: ArrayLike) -> Array:
        return apply_matrix(self.ijk_to_ras, points_ijk)

    def to_ijk(self, points_ras: ArrayLike) -> Array:
        return apply_matrix(self.ras_to_ijk, points_ras)

    def voxel_centres_ras(self) -> Array:
        """Shape (K, J, I, 3)."""
        return self.to_ras(np.moveaxis(np.indices(self.shape)[::-1], 0, -1))

    def contains(self, points_ras: ArrayLike) -> Array:
        ijk = self.to_ijk(points_ras)
        return np.asarray(((ijk >= -0.5) & (ijk <= self.size - 0.5)).all(-1))

    def matches(self, other: Grid) -> bool:
        """Whether both put the same voxels in the same places, but for a file format's rounding."""
        tolerance_mm = 0.01 * self.spacing_mm.min()
        return self.shape == other.shape and np.allclose(self.corners_ras, other.corners_ras, rtol=0, atol=tolerance_mm)

    def lies_on(self, other: Grid) -> bool:
        """Whether these voxels are the other grid's, cropped or padded, whatever the order and sense of the axes."""
        to_other = (other.ras_to_ijk @ self.ijk_to_ras)[:3]
        whole = to_other.round()
        is_unit = np.allclose(whole[:, :3] @ whole[:, :3].T, np.eye(3))
        return is_unit and np.allclose(to_other, whole, rtol=0, atol=(1e-4, 1e-4, 1e-4, 0.01))

    def moved(self, matrix_ras: Array) -> Grid:
        return Grid(self.shape, matrix_ras @ self.ijk_to_ras)

    def parallel(self, first_ijk: ArrayLike, size: ArrayLike, step_ijk: ArrayLike = 1.0) -> Grid:
        """A grid with the same axes, whose first voxel and step are given in this grid's indices."""
        new_to_old = translation(first_ijk)
        new_to_old[:3, :3] *= np.asarray(step_ijk)
        return Grid(tuple(np.asarray(size, dtype=int)[::-1].tolist()), self.ijk_to_ras @ new_to_old)

    def block(self, box: tuple[slice, ...]) -> Grid:
        """The grid of `values[box]`."""
        return self.parallel([along.start for along in box[::-1]], [along.stop - along.start for along in box[::-1]])

    def coarsened(self, voxel_mm: float, at_least: int = 4) -> Grid:
        """The same extent in voxels of about this size. An axis that is already coarser keeps its voxels."""
        size = np.minimum(self.size, np.maximum(at_least, np.round(self.extent_mm / voxel_mm)))
        step = self.size / size
        return self.parallel((step - 1) / 2, size, step)

    def cropped_around(self, points_ras: ArrayLike) -> Grid:
        """The smallest block of this grid's voxels that holds the points, as far as the grid reaches."""
        ijk = self.to_ijk(points_ras)
        first = np.clip(np.floor(ijk.min(0)), 0, self.size - 1)
        return self.parallel(first, np.clip(np.ceil(ijk.max(0)), first, self.size - 1) - first + 1)

    def covering(self, points_ras: ArrayLike, step_mm: ArrayLike, beyond: int = 0) -> Grid:
        """A parallel grid of this step that is centred on the points, and reaches `beyond` more steps past them."""
        ijk, step = self.to_ijk(points_ras), step_mm / self.spacing_mm
        size = np.ceil(np.ptp(ijk, axis=0) / step - 1e-6) + 1 + 2 * beyond
        return self.parallel((ijk.min(0) + ijk.max(0) - (size - 1) * step) / 2, size, step)

    def indices_in(self, other: Grid) -> list[Array]:
        """For each array axis (k, j, i), where this grid's voxels fall among those of a parallel grid."""
        to_other = other.ras_to_ijk @ self.ijk_to_ras
        return [np.arange(self.size[axis]) * to_other[axis, axis] + to_other[axis, 3] for axis in (2, 1, 0)]
