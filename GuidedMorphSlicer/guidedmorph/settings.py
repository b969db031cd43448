"""The choices that a user can make about a registration."""

import re
from dataclasses import dataclass
from pathlib import Path
from pkgutil import iter_modules

from guidedmorph.errors import InputError
from guidedmorph.presets import PRESETS

_SIMILARITIES = Path(__file__).parent / "registration" / "similarities"  # listed and not imported, which loads torch

STAGES = ("rigid", "affine", "stage1", "stage2")
CHOICES = {
    "preset": tuple(PRESETS),
    "stop_after": STAGES,
    "similarity": tuple(module.name.replace("_", "-") for module in iter_modules([str(_SIMILARITIES)])),
    "guidance": ("frangi", "mask", "none"),
    "label_warp": ("distance", "nearest"),
}
USUAL_OUTPUTS = ("warped", "displacement", "transforms", "labels", "maps")
OUTPUTS = (*USUAL_OUTPUTS, "html")
RANGES = {"guidance_weight": (0, 100), "frangi_percentile": (0, 99.9), "smoothness": (0.01, 100)}


@dataclass(frozen=True)
class Settings:
    preset: str = "breast-visits"
    stop_after: str = "stage2"
    similarity: str = "correlation"
    guidance: str = "frangi"  # the user's guidance masks, when given, replace it
    guidance_weight: float = 1.0  # the paper's alpha, at the start of stage 2
    frangi_percentile: float = 70.0
    smoothness: float = 1.0  # multiplies the preset's stiffness
    label_warp: str = "distance"
    device: str = "auto"
    refine: bool = True  # whether the optimiser improves on a model's answer

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"The setting {name} cannot be {value!r}; choose one of {', '.join(choices)}.")
        for name, (low, high) in RANGES.items():
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
                raise InputError(f"The setting {name} cannot be {value!r}; give a number from {low} to {high}.")
        if not isinstance(self.refine, bool):
            raise InputError(f"The setting refine cannot be {self.refine!r}; give true or false.")
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(self.device)):
            raise InputError(f"The setting device cannot be {self.device!r}; choose auto, cpu, cuda or cuda:N.")

    def runs(self, stage: str) -> bool:
        return STAGES.index(stage) <= STAGES.index(self.stop_after)
