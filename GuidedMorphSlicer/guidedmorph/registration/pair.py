"""What the solver is given, and what it returns."""

from dataclasses import dataclass

from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Registration
from guidedmorph.geometry.volume import Volume
from guidedmorph.quality.match import Match


@dataclass(frozen=True, eq=False)
class Pair:
    """Two scans, and whatever else drives their fit. A mask is its non-zero voxels, on any grid."""

    fixed: Volume
    moving: Volume
    fixed_mask: Volume | None = None
    moving_mask: Volume | None = None
    fixed_guidance: Volume | None = None
    moving_guidance: Volume | None = None
    initial_ras: Array | None = None  # 4x4, fixed point -> moving point


@dataclass(frozen=True, eq=False)
class Solution:
    registration: Registration
    region: Volume  # the part of the fixed scan that drove the fit: booleans on a coarse grid parallel to it
    match: Match
    device: str
