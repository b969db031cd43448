"""Which trained models a registration takes. Nothing here imports torch."""

from __future__ import annotations

import os
from collections.abc import Sequence

from guidedmorph import extras, inputs
from guidedmorph.errors import InputError
from guidedmorph.io.files import FilePath
from guidedmorph.io.model_file import checked, read_model
from guidedmorph.networks.model import Model

type ModelSource = FilePath | Model

# For each purpose: the preset that takes it, and its place in a Pair.
_USES = {
    "breast": ("breast-visits", "model"),
    "breast-segmentation": ("breast-visits", "segmenter"),
    "prostate": ("prostate", "model"),
}


def as_models(sources: ModelSource | Sequence[ModelSource] | None, preset: str) -> dict[str, Model]:
    """Under their names in a Pair."""
    models: dict[str, Model] = {}
    for source in inputs.listed(sources):
        extras.require("models")
        if not isinstance(source, Model | str | os.PathLike):
            raise InputError(f"The model cannot be a {type(source).__name__}; give a path, or what read_model returns.")
        model = checked(source) if isinstance(source, Model) else read_model(source)
        if model.purpose not in _USES:
            raise InputError(
                f"The model's purpose is {model.purpose[:40]!r}, which register cannot use; "
                f"give a model for {' or '.join(_USES)}."
            )
        own_preset, place = _USES[model.purpose]
        if own_preset != preset:
            raise InputError(
                f"The model's purpose is {model.purpose}, which the preset {preset} cannot use; "
                f"choose the preset {own_preset}, or leave the model out."
            )
        if place in models:
            raise InputError(f"Two models have the purpose {model.purpose}; give one.")
        models[place] = model
    return models
