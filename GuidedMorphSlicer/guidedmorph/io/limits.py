"""The largest images that are read. Each is judged by its header."""

import math
from collections.abc import Sequence

from guidedmorph.errors import InputError

MAX_VOXELS = 600_000_000
MAX_AXIS_VOXELS = 4096
MAX_PHASES = 500
MAX_SERIES_VOXELS = 4_000_000_000
MAX_LABELS = 2000


def check_size(size: Sequence[int], what: str, layers: int = 1) -> None:
    if math.prod(size) * layers > MAX_VOXELS or max(size) > MAX_AXIS_VOXELS:
        raise InputError(
            f"The {what} is {' x '.join(map(str, [*size, layers] if layers > 1 else size))} voxels, over the "
            f"limit of {MAX_VOXELS // 10**6} million in all or {MAX_AXIS_VOXELS} on an axis; crop or resample it."
        )


def check_series_size(count: int, voxels: int, what: str) -> None:
    if count > MAX_PHASES or voxels > MAX_SERIES_VOXELS:
        raise InputError(
            f"The {what} is over the limit of {MAX_PHASES} phases or {MAX_SERIES_VOXELS // 10**9} billion voxels; "
            "crop it or split it."
        )
