"""Patient space. The engine works in RAS millimetres, as Slicer does; ITK files are in LPS."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

RAS_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""Takes RAS to LPS, and LPS to RAS."""


def apply_matrix(matrix: Array, points: ArrayLike) -> Array:
    """Send points of shape (..., 3) through a 4x4 matrix."""
    return np.asarray(points, dtype=float) @ matrix[:3, :3].T + matrix[:3, 3]


def swap_ras_lps(points: ArrayLike) -> Array:
    """Points or vectors of shape (..., 3) in the other convention."""
    return apply_matrix(RAS_LPS, points)


def swap_matrix_ras_lps(matrix: Array) -> Array:
    """A 4x4 map from patient space to patient space, in the other convention."""
    return RAS_LPS @ matrix @ RAS_LPS


def translation(offset: ArrayLike) -> Array:
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix


def rotation(turn_degrees: ArrayLike) -> Array:
    """The 4x4 matrix of a right-handed turn about this vector, by its length."""
    cross = np.cross(np.eye(3), np.radians(turn_degrees))
    angle = np.linalg.norm(np.radians(turn_degrees))
    matrix = np.eye(4)
    matrix[:3, :3] += np.sinc(angle / np.pi) * cross + np.sinc(angle / (2 * np.pi)) ** 2 / 2 * cross @ cross
    return matrix


def nearest_turn(matrix: Array) -> Array:
    """The 3x3 rotation that is most like a 3x3 matrix."""
    left, _, right = np.linalg.svd(matrix)
    return left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
