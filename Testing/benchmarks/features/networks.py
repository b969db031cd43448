"""Inference and a training step. The weights are untrained, which costs the same.

A network's grid is its own: `small` is that size, `usual` is the paper's, and `large` is the paper's on a larger scan.
"""

# ruff: noqa: B023

import warnings
from functools import cache

import numpy as np
import torch
from Testing.benchmarks.features import prostate, volumes
from Testing.benchmarks.features.measuring import Row, command
from torch.utils.data import default_collate

import guidedmorph
from guidedmorph.geometry.sampling import CPU
from guidedmorph.io import manifest
from guidedmorph.io.images import write_volume
from guidedmorph.io.model_file import write_model
from guidedmorph.networks.model import Model
from guidedmorph.networks.monai_parts import LocalNet, VoxelMorph
from guidedmorph.registration.learned.segmenting import segmented
from guidedmorph.registration.scan import Scan
from guidedmorph.training.api import task_for
from guidedmorph.training.learner import Learner
from guidedmorph.training.recipe import read_recipe
from guidedmorph.training.synthetic import breast
from guidedmorph.training.synthetic import prostate as generated_prostate
from guidedmorph.training.team import Team

SEED = 94


def task_of(purpose, size, changes=()):
    return task_for(read_recipe(purpose, "small" if size == "small" else "paper", changes=changes))


def untrained(task):
    weights = {name: weight.numpy() for name, weight in task.build().state_dict().items()}
    return Model(task.recipe.purpose, task.recipe.architecture, task.recipe.preprocessing, weights)


def voxelmorph(shape):
    """On every voxel and in one stage, as a user of MONAI would start."""
    with warnings.catch_warnings(action="ignore"):  # that it has no compiled sampler
        network, images = VoxelMorph(integration_steps=0), torch.rand(2, 1, 1, *shape)
    return lambda: network(*images)


def localnet(shape):
    network, images = LocalNet(3, 2, 32, (0, 1, 2, 3, 4)).eval(), torch.rand(1, 2, *shape)
    return lambda: network(images)


def inference(size, folder):
    for purpose, pair, preset, peer_name, peer in (
        ("breast", volumes.case(size), "breast-visits", "VoxelMorph", voxelmorph),
        ("prostate", prostate.case(size), "prostate", "LocalNet", localnet),
    ):
        model, name = untrained(task_of(purpose, size)), f"Unrefined {purpose} model, scans to result"
        shape = model.preprocessing.get("shape") or [model.preprocessing["voxels"]] * 3
        yield Row(
            name,
            "API",
            lambda: guidedmorph.register(pair.fixed, pair.moving, preset=preset, model=model, refine=False),
            *((f"MONAI's {peer_name} alone", torch.no_grad()(peer(shape))) if size != "large" else ()),
        )
        if size == "usual":
            fixed, moving, file = (folder / name for name in ("fixed.nrrd", "moving.nrrd", "model.safetensors"))
            write_volume(fixed, pair.fixed)
            write_volume(moving, pair.moving)
            write_model(file, model)
            options = "--preset", preset, "--model", file, "--no-refine", "--out", folder / purpose
            yield Row(name, "command", command("register", fixed, moving, *options))


def segmentation(size, folder):
    """The small V-Net. The paper's would take a minute; `Testing.benchmarks.networks full` times it."""
    model, scan = untrained(task_of("breast-segmentation", "small")), volumes.case(size).fixed
    yield Row("Small V-Net, one scan", "API", torch.no_grad()(lambda: segmented(model, Scan(scan, CPU), CPU)))


@cache
def _columns(purpose):
    return (generated_prostate if purpose == "prostate" else breast).pair(SEED, "small")


def step_of(task, columns):
    """A call that augments a batch and learns from it."""
    sample, random = task.prepare(manifest.Row(1, "1", "1", columns)), np.random.default_rng(SEED)
    learner, count = Learner(task, Team(CPU)), task.recipe.training["batch"]
    return lambda: learner.learn(default_collate([task.augment(sample, random) for _ in range(count)]), 0)


def training(size, folder):
    """`Testing.benchmarks.networks full` times a step of the other networks at the papers' sizes."""
    for purpose in {"small": ("breast", "breast-segmentation", "prostate"), "usual": ("breast",), "large": ()}[size]:
        task, peer = task_of(purpose, size), ()
        if (purpose, size) == ("breast", "small"):
            forward = voxelmorph(task.recipe.preprocessing["shape"])
            peer = "MONAI's VoxelMorph", lambda: [forward()[0].mean().backward() for _ in range(2)]
        yield Row(f"Training step, {purpose}", "API", step_of(task, _columns(purpose)), *peer)


FEATURES = (inference, segmentation, training)
