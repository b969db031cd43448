"""The networks, on simulated deformation. `guidedmorph evaluate` scores the prostate's, which only `full` takes.

python -m Testing.benchmarks.networks learn FOLDER [ARCHITECTURE...]   train at `small`, score on other patients
python -m Testing.benchmarks.networks full [ARCHITECTURE...]           one step and one inference at `paper`
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from Testing.benchmarks.features.networks import step_of, task_of, untrained

from guidedmorph.geometry.sampling import CPU
from guidedmorph.geometry.volume import Volume
from guidedmorph.progress import Steps
from guidedmorph.registration.learned.segmenting import segmented
from guidedmorph.registration.pair import Pair
from guidedmorph.registration.pipeline import solve
from guidedmorph.registration.scan import Image, Scan
from guidedmorph.settings import Settings
from guidedmorph.training.api import train
from guidedmorph.training.generating import generate
from guidedmorph.training.purposes import PURPOSES
from guidedmorph.training.synthetic import breast, prostate

ARCHITECTURES = {
    "voxelmorph": ("breast", {}),
    "transmorph": ("breast", {"architecture.backbone": "transmorph"}),
    "vnet": ("breast-segmentation", {}),
}
FULL_ARCHITECTURES = ARCHITECTURES | {"prostate": ("prostate", {})}
UNSEEN = range(10**6, 10**6 + 12)


def errors_mm(model, columns):
    """Mean TRE. No mask is given, and the points only judge."""
    scans = columns["fixed"], columns["moving"]
    refined = solve(Pair(*scans, model=model), Settings(), Steps())
    transforms = {
        "affine": solve(Pair(*scans), Settings(stop_after="affine"), Steps()).registration.forward,
        "raw": refined.raw,
        "refined": refined.registration.forward,
        "default": solve(Pair(*scans), Settings(), Steps()).registration.forward,
    }
    fixed_ras, moving_ras = columns["fixed_points"].ras, columns["moving_points"].ras
    return {name: np.linalg.norm(move(fixed_ras) - moving_ras, axis=1).mean() for name, move in transforms.items()}


def dices(model, columns):
    """On the scan's own voxels."""
    masks, scores = segmented(model, Scan(columns["fixed"], CPU), CPU), {}
    for tissue, column in (("breast", "fixed_mask"), ("dense", "fixed_guidance")):
        truth: Volume = columns[column]
        found = Image(torch.tensor(masks[tissue].values).float(), masks[tissue].grid).on_any(truth.grid).numpy() > 0.5
        scores[tissue] = 2 * (found & (truth.values > 0)).sum() / (found.sum() + truth.values.sum())
    return scores


def learn(folder, names):
    manifest = generate(out=folder / "pairs")
    for name in names:
        purpose, changes = ARCHITECTURES[name]
        began = perf_counter()
        model = train(manifest, out=folder / name, purpose=purpose, changes=changes, cache=folder / "cache")
        print(f"{name}: trained in {perf_counter() - began:.0f} s on {torch.get_num_threads()} threads")
        scores = [(errors_mm if purpose == "breast" else dices)(model, breast.pair(seed, "small")) for seed in UNSEEN]
        for figure in scores[0]:
            values = [score[figure] for score in scores]
            print(f"  {figure}: mean {np.mean(values):.3f}, from {min(values):.3f} to {max(values):.3f}", flush=True)


def _peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def _step(task, columns):
    step, began = step_of(task, columns), perf_counter()
    step()
    return f"a step takes {perf_counter() - began:.1f} s and {_peak_gb():.1f} GB"


@torch.inference_mode()
def _inference(task, columns):
    model, began = untrained(task), perf_counter()
    if model.purpose == "breast-segmentation":
        segmented(model, Scan(columns["fixed"], CPU), CPU)
    else:
        settings = Settings(PURPOSES[model.purpose].preset, refine=False)
        solve(Pair(columns["fixed"], columns["moving"], model=model), settings, Steps())
    millions = sum(weight.size for weight in model.weights.values()) / 1e6
    found = f"{millions:.1f} million weights; scans to answer {perf_counter() - began:.1f} s and {_peak_gb():.1f} GB"
    if model.purpose != "breast":
        return found
    network, images = task.build().eval(), torch.rand(2, 1, 2, *model.preprocessing["shape"])
    began = perf_counter()
    network(*images)
    return f"{found}; the networks alone {perf_counter() - began:.1f} s"


def full(names, measures=(_step, _inference)):
    for name in names:
        purpose, changes = FULL_ARCHITECTURES[name]
        task = task_of(purpose, "paper", changes)
        columns = (prostate if name == "prostate" else breast).pair(0, "paper")
        for measure in measures:
            with ProcessPoolExecutor(1, get_context("spawn")) as alone:  # so that each has its own peak
                print(f"{name}: {alone.submit(measure, task, columns).result()}", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["learn", folder, *names]:
            learn(Path(folder), names or ARCHITECTURES)
        case ["full", *names]:
            full(names or FULL_ARCHITECTURES)
        case _:
            sys.exit(__doc__)
