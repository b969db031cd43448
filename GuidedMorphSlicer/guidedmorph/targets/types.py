"""What a fusion of prostate MRI (moving) with ultrasound (fixed) holds besides its registration."""

from dataclasses import dataclass

import numpy as np

from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume
from guidedmorph.quality.figures import Figures


@dataclass(frozen=True, eq=False)
class Target:
    """A point of the MRI, or a lesion outlined on it. Masks are cropped to their boxes."""

    name: str
    moving_ras: Array  # the point, or the lesion's centre; NaN for a point that is not placed
    moving_lesion: Volume | None = None
    fixed_lesion: Volume | None = None  # the lesion, carried on to the ultrasound


@dataclass(frozen=True, eq=False)
class Fusion:
    rigid_ras: Array  # the rigid fit, 4x4, fixed point -> moving point
    view: Volume  # what the ultrasound shows
    margin_mm: Volume | None  # the error margin, on a coarse grid round the ultrasound's gland
    fixed_gland: Volume | None  # the outlines as they drove the fit, cropped to their boxes; a model needs none
    moving_gland: Volume | None
    carried_gland: Volume | None  # the MRI's outline on the ultrasound
    targets: tuple[Target, ...] = ()
    cores: Points | None = None  # in the ultrasound


@dataclass(frozen=True, eq=False)
class Biopsy:
    """What a job under the preset prostate was given besides its pair."""

    targets: tuple[Target, ...]
    cores: Points | None
    outline_notes: dict[str, list[str]]  # what was done to the fixed and to the moving outline
    correction: Figures | None  # of the ultrasound's spacing and orientation
    kept: tuple[str, ...] = ()  # which of the targets and cores come from an earlier result


def point_targets(points: Points) -> tuple[Target, ...]:
    names = points.names or [""] * len(points.ras)
    return tuple(Target(name, np.array(ras, float)) for name, ras in zip(names, points.ras, strict=True))
