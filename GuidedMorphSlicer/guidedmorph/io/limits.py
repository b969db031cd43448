"""The images that are read: how large, how small and on what grids. Each can be judged by its header."""

import math
from collections.abc import Sequence

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid

MAX_VOXELS = 600_000_000
MAX_AXIS_VOXELS = 4096
MIN_AXIS_VOXELS = 4
MAX_PHASES = 500
MAX_SERIES_VOXELS = 4_000_000_000
MAX_LABELS = 2000


def check_size(size: Sequence[int], what: str, layers: int = 1) -> None:
    if math.prod(size) * layers > MAX_VOXELS or max(size) > MAX_AXIS_VOXELS:
        raise InputError(
            f"The {what} is {' x '.join(map(str, [*size, layers] if layers > 1 else size))} voxels, over the "
            f"limit of {MAX_VOXELS // 10**6} million in all or {MAX_AXIS_VOXELS} on an axis; crop or resample it."
        )


def checked_grid(grid: Grid, what: str, is_scan: bool = False) -> Grid:
    check_size(grid.shape[::-1], what)
    if not np.isfinite(grid.ijk_to_ras).all() or abs(np.linalg.det(grid.ijk_to_ras)) <= 1e-3 * grid.spacing_mm.prod():
        raise InputError(f"The {what} has no valid spacing, origin or direction; correct its geometry.")
    if is_scan and min(grid.shape) < MIN_AXIS_VOXELS:
        raise InputError(
            f"The {what} is {' x '.join(map(str, grid.size))} voxels, which is too thin; "
            f"give a 3D volume with at least {MIN_AXIS_VOXELS} voxels on each axis."
        )
    return grid


def check_series_size(count: int, voxels: int, what: str) -> None:
    if count > MAX_PHASES or voxels > MAX_SERIES_VOXELS:
        raise InputError(
            f"The {what} is over the limit of {MAX_PHASES} phases or {MAX_SERIES_VOXELS // 10**9} billion voxels; "
            "crop it or split it."
        )
