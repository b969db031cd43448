"""The papers' ablations as changes of settings, with the figures that they published."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple


class Gain(NamedTuple):
    """The paper found `better` to beat `worse`."""

    better: str
    worse: str
    measure: str


@dataclass(frozen=True)
class Study:
    data: str
    statistic: Literal["mean", "median"]
    variants: dict[str, dict[str, Any]]  # the first is the whole method; the others say how they differ from it
    figures: dict[str, dict[str, float]]  # by method and measure
    gains: tuple[Gain, ...]


STUDIES = {
    "breast": Study(
        "ISPY2 at 128x256x256, with the TransMorph backbone",
        "mean",
        {
            "both stages": {
                "architecture.stages": [1, 2],
                "objective.resamplings": 1,
                "preprocessing.guidance": "frangi",
            },
            "stage 1 alone": {"architecture.stages": [1]},
            "stage 2 alone": {"architecture.stages": [2]},
            "two resamplings": {"objective.resamplings": 2},
            "breast masks": {"preprocessing.guidance": "breast"},
            "dense masks": {"preprocessing.guidance": "dense"},
        },
        {
            "affine": {"dense_dice": 0.467, "breast_dice": 0.850},
            "both stages": {"dense_dice": 0.756, "breast_dice": 0.908, "folded_percent": 0.783},
            "both stages, nearest labels": {"dense_dice": 0.738},
            "stage 1 alone": {"dense_dice": 0.705},
            "stage 2 alone": {"dense_dice": 0.719},
            "two resamplings": {"dense_dice": 0.735},
            "breast masks": {"dense_dice": 0.738, "breast_dice": 0.945, "folded_percent": 0.338},
            "dense masks": {"dense_dice": 0.934, "breast_dice": 0.908, "folded_percent": 0.366},
        },
        (
            Gain("both stages", "affine", "dense_dice"),
            Gain("both stages", "stage 1 alone", "dense_dice"),
            Gain("both stages", "stage 2 alone", "dense_dice"),
            Gain("both stages", "two resamplings", "dense_dice"),
            Gain("both stages", "both stages, nearest labels", "dense_dice"),
            Gain("breast masks", "both stages", "breast_dice"),
            Gain("dense masks", "both stages", "dense_dice"),
        ),
    ),
    "prostate": Study(
        "108 private pairs of MRI and ultrasound",
        "median",
        {
            "both networks": {"architecture.stages": ["affine", "local"]},
            "affine network alone": {"architecture.stages": ["affine"]},
        },
        {
            "both networks": {"centroid_tre_mm": 1.7, "gland_dice": 0.95},
            "affine network alone": {"centroid_tre_mm": 6.0, "gland_dice": 0.90},
        },
        (
            Gain("both networks", "affine network alone", "centroid_tre_mm"),
            Gain("both networks", "affine network alone", "gland_dice"),
        ),
    ),
}
