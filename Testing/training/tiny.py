"""A task that learns in milliseconds: a scan's mean brightness, from a few of its statistics.

As a program it trains on it: MANIFEST OUT [STEP], and kills itself once it has made that step.
"""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from torch import nn

from guidedmorph import inputs
from guidedmorph.io.manifest import read_manifest
from guidedmorph.training.api import train_task
from guidedmorph.training.recipe import TRAINING_DEFAULTS, Recipe
from guidedmorph.training.task import Task


class TinyTask(Task):
    best_figure = "error"
    columns = ("fixed",)

    def __init__(self, padding=0, **training):
        settings = TRAINING_DEFAULTS | {"steps": 40, "batch": 2, "rate": 0.03, "validations": 4, "schedule": "cosine"}
        super().__init__(Recipe("tiny", {"width": 8}, {"padding": padding}, {}, settings | training))
        self.prepared_rows = []

    def prepare(self, row):
        self.prepared_rows.append(row.number)
        values = inputs.as_scan(row.files["fixed"], "fixed image").values
        return {
            "features": np.float32(np.quantile(values, [0.1, 0.4, 0.8])),
            "answer": np.float32([values.mean()]),
            "padding": np.zeros(self.recipe.preprocessing["padding"], np.uint8),
        }

    def build(self):
        """With dropout and running statistics, which a careless resumption would lose."""
        width = self.recipe.architecture["width"]
        network = nn.Sequential(nn.Linear(3, width), nn.Dropout(0.02), nn.Linear(width, 1))
        network.register_buffer("calls", torch.zeros(1))
        return network

    def augment(self, sample, random):
        shift = np.float32(random.normal(0, 0.3))
        return {"features": sample["features"] + shift, "answer": sample["answer"] + shift}

    def loss(self, network, batch, done):
        network.calls += 1
        return {"loss": (network(batch["features"]) - batch["answer"]).square().mean(), "done": torch.tensor(done)}

    def figures(self, network, sample):
        features = torch.tensor(sample["features"], device=network.calls.device)
        return {"error": abs(float(network(features)) - float(sample["answer"][0]))}


def write_scans(folder, patients=8, each=1):
    """Returns their manifest's path."""
    lines = ["id,patient,fixed"]
    for number in range(patients * each):
        random = np.random.default_rng(number)
        values = np.float32(random.normal(random.uniform(1, 2), 0.1, (4, 5, 6)))
        sitk.WriteImage(sitk.GetImageFromArray(values), folder / f"Doe-{number}.nrrd")
        lines.append(f"Doe-{number},Doe {number // each},Doe-{number}.nrrd")
    (folder / "manifest.csv").write_text("\n".join(lines))
    return folder / "manifest.csv"


def trained(manifest, out, task=None, **options):
    return train_task(task or TinyTask(), read_manifest(manifest), Path(out), **{"device": "cpu"} | options)


class SteadyTask(TinyTask):
    """Without dropout, which differs between processes."""

    def build(self):
        network = super().build()
        network[1].p = 0
        return network


if __name__ == "__main__":

    def die(news):
        if news.kind == "step" and [str(news.count)] == sys.argv[3:]:
            os.kill(os.getpid(), signal.SIGKILL)

    chosen = SteadyTask(batch=1) if "RANK" in os.environ else TinyTask(save_seconds=0.0)
    trained(sys.argv[1], sys.argv[2], chosen, on_progress=die)
