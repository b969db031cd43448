"""What each purpose asks of the pipeline. A preset is data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Level:
    """One resolution of a deformable stage, for an organ of about 14 cm or more. A smaller one scales it down."""

    voxel_mm: float
    knot_mm: float
    iterations: int
    outlier: float  # the residual, in local contrasts, that has half the weight of a small one


@dataclass(frozen=True)
class Preset:
    finds_breast: bool = False
    bending_mm2: float = 11.0  # what curvature of the field costs
    volume_stiffness_mm: float = 0.2  # what a local change of volume costs
    stage1: tuple[Level, ...] = (Level(8, 24, 10, 2.0), Level(5, 16, 8, 2.0), Level(3.2, 11, 5, 1.5))
    stage2: tuple[Level, ...] = (Level(2.1, 8.5, 3, 1.2), Level(1.3, 7, 3, 1.2))
    is_one_sitting: bool = False  # so tissue keeps its volume, and nothing is new in it but the contrast agent
    fits_outlines: bool = False  # the masks drive the fit, and not the images; the fixed scan is an ultrasound

    @property
    def may_invert_contrast(self) -> bool:
        """Fat may be suppressed at only one of two visits."""
        return self.finds_breast and not self.is_one_sitting


PRESETS = {
    "breast-visits": Preset(finds_breast=True),
    "breast-phases": Preset(
        finds_breast=True,
        volume_stiffness_mm=2,
        stage1=(Level(5, 16, 4, 2.0), Level(3.2, 11, 4, 1.5)),
        stage2=(Level(2.1, 8.5, 3, 1.2), Level(1.5, 7.5, 3, 1.2)),
        is_one_sitting=True,
    ),
    # Lungs change their volume, and move far.
    "general": Preset(volume_stiffness_mm=0.05, stage1=(Level(12, 36, 10, 2.0), *Preset.stage1)),
    "prostate": Preset(fits_outlines=True),
}
