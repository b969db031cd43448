"""What each purpose asks of the pipeline. A preset is data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Level:
    """One resolution of a deformable stage."""

    voxel_mm: float
    knot_mm: float
    iterations: int


@dataclass(frozen=True)
class Preset:
    finds_breast: bool
    stage1: tuple[Level, ...]
    stage2: tuple[Level, ...]


PRESETS = {
    "breast-visits": Preset(
        finds_breast=True,
        stage1=(Level(8, 24, 12), Level(5, 16, 10), Level(3.2, 11, 8)),
        stage2=(Level(2.1, 8, 5), Level(1.4, 6, 3)),
    ),
    "general": Preset(
        finds_breast=False,
        stage1=(Level(8, 24, 12), Level(5, 16, 10), Level(3.2, 11, 8)),
        stage2=(Level(2.1, 8, 5), Level(1.4, 6, 3)),
    ),
}
