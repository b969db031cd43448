"""Judging a V-Net against the manifest's masks."""

from collections import defaultdict
from collections.abc import Sequence
from time import perf_counter

import numpy as np
import torch

from guidedmorph.io.manifest import SCANS, Row
from guidedmorph.networks.model import Model
from guidedmorph.quality.overlap import overlaps
from guidedmorph.registration.device import choose_device
from guidedmorph.registration.learned.segmenting import segmented
from guidedmorph.registration.pair import Pair
from guidedmorph.registration.scan import Scan
from guidedmorph.training.evaluation.protocol import Protocol, failure
from guidedmorph.training.evaluation.types import Measure, Outcome
from guidedmorph.training.evaluation.volumes import as_segmentation, overlap_measures
from guidedmorph.training.task import read_pair

_COLUMNS = {"breast": "mask", "dense": "guidance"}


class SegmentationProtocol(Protocol):
    columns = SCANS
    measures = (
        *overlap_measures("segmented_breast", "Segmented breast"),
        *overlap_measures("segmented_dense", "Segmented dense tissue"),
        Measure("segmenting_seconds", "Time to segment a scan, s", "lower", is_accuracy=False),
    )

    @property
    def methods(self) -> Sequence[str]:
        return [name for name, model in self.entrants.models.items() if model.purpose == "breast-segmentation"]

    def outcomes(self, row: Row) -> dict[str, Outcome]:
        pair, outcomes = read_pair(row, "breast-visits").pair, {}
        for name in self.methods:
            try:
                outcomes[name] = Outcome(self._values(self.entrants.models[name], pair))
            except Exception as error:
                outcomes[name] = failure(error)
        return outcomes

    @torch.inference_mode()
    def _values(self, model: Model, pair: Pair) -> dict[str, float]:
        """The mean over the row's outlined scans, each counted on its own grid."""
        device, found = choose_device(self.entrants.device), defaultdict(list)
        for side in SCANS:
            scan, began = getattr(pair, side), perf_counter()
            masks = segmented(model, Scan(scan, device), device)
            found["segmenting_seconds"].append(perf_counter() - began)
            for tissue, column in _COLUMNS.items():
                if truth := getattr(pair, f"{side}_{column}"):
                    ours = as_segmentation(masks[tissue])
                    for part, value in overlaps(as_segmentation(truth), ours, ours, scan.grid, device)[0][
                        "after"
                    ].items():
                        if value is not None:
                            found[f"segmented_{tissue}_{part}"].append(value)
        return {key: float(np.mean(values)) for key, values in found.items()}
