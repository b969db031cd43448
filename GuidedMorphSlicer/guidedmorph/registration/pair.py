"""What the solver is given, and what it returns."""

from dataclasses import dataclass

from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.networks.model import Model
from guidedmorph.quality.gland_fit import GlandFit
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
    fixed_exclusion: Volume | None = None  # left out of the comparison, and carried with its surroundings
    moving_exclusion: Volume | None = None
    fixed_lesions: Volume | None = None  # the same, and its volume is held
    moving_lesions: Volume | None = None
    drive_points: tuple[Points, Points] | None = None  # fixed and moving, paired by order
    previous: Transform | None = None  # an earlier answer for these scans, to correct instead of starting anew
    unrefined_previous: bool | None = None  # whether that answer was a network's own, which a correction mostly keeps
    model: Model | None = None  # solves the stages; `Settings.refine` says whether the optimiser follows it
    segmenter: Model | None = None  # outlines breast and dense tissue, where no masks for guidance are given


@dataclass(frozen=True, eq=False)
class Solution:
    registration: Registration
    region: Volume  # the part of the fixed scan that drove the fit: booleans on a coarse grid parallel to it
    match: Match | GlandFit | None  # of the images, or of the outlines where those drove the fit, or of nothing
    device: str
    unmatched: Volume | None = None  # tissue with no counterpart: booleans on a grid parallel to the fixed scan
    doubt: Volume | None = None  # from 0 (sure) to 1 (not compared, or not matched), on such a grid
    rigid_ras: Array | None = None  # the rigid fit of two outlines, 4x4, fixed point -> moving point
    view: Volume | None = None  # what the ultrasound shows: booleans on a grid parallel to it
    margin_mm: Volume | None = None  # the radius that holds nine errors in ten, on a coarse grid round the fixed gland
    raw: Transform | None = None  # a network's own answer, folds included
    is_unrefined: bool = False  # a breast network's answer was kept, and so nothing has held a lesion's volume
