"""Judging a field between two mammographic views."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.io.manifest import SCANS, Row
from guidedmorph.mammography.dense import PURPOSE, Warper
from guidedmorph.registration.device import choose_device
from guidedmorph.training.evaluation.protocol import Entrants, Protocol, failure
from guidedmorph.training.evaluation.types import Measure, Outcome
from guidedmorph.training.tasks.mammography_dense import measured, read_sample

_UNREGISTERED = "unregistered pair"


class DenseProtocol(Protocol):
    columns = SCANS
    baseline = _UNREGISTERED
    # The images drive the fit, so their likeness cannot say that tissue went to the right place.
    measures = (
        Measure("lesion_error_px", "Error at lesion centres, px of the MLO", "lower"),
        Measure("iou", "IoU of the silhouettes", "higher", 4, is_accuracy=False),
        Measure("mse", "Mean squared error", "lower", 5, is_accuracy=False),
        Measure("psnr", "PSNR, dB", "higher", is_accuracy=False),
        Measure("folded_percent", "Folded pixels, %", "lower", is_accuracy=False),
        Measure("field_seconds", "Time for a field, s", "lower", 3, is_accuracy=False),
    )

    def __init__(self, entrants: Entrants) -> None:
        super().__init__(entrants)
        models = {name: model for name, model in entrants.models.items() if model.purpose == PURPOSE}
        self._warpers = {name: Warper(model, choose_device(entrants.device)) for name, model in models.items()}
        self._preprocessing, *others = (model.preprocessing for model in models.values())
        if any(other != self._preprocessing for other in others):
            raise InputError("The models prepare their images differently; evaluate them one at a time.")

    @property
    def methods(self) -> Sequence[str]:
        return [_UNREGISTERED, *self.contenders]

    @property
    def contenders(self) -> Sequence[str]:
        return [f"{stage} {name}" for name in self._warpers for stage in ("raw", "refined")]

    def outcomes(self, row: Row) -> dict[str, Outcome]:
        sample, images = read_sample(row, self._preprocessing), self._preprocessing["images"]
        cc, mlo = (sample[side] for side in SCANS)
        outcomes = {_UNREGISTERED: Outcome(measured(sample, np.zeros((2, *cc.shape), np.float32), images))}
        for name, warper in self._warpers.items():
            try:
                began = perf_counter()
                raw = warper.predicted(cc, mlo), perf_counter() - began
                refined = warper.refined(cc, mlo, raw[0]), perf_counter() - began
                for stage, (field, seconds) in (("raw", raw), ("refined", refined)):
                    outcomes[f"{stage} {name}"] = Outcome(measured(sample, field, images) | {"field_seconds": seconds})
            except Exception as error:
                outcomes |= dict.fromkeys((f"raw {name}", f"refined {name}"), failure(error))
        return outcomes
