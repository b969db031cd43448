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
from torch.utils.data import default_collate

from guidedmorph.geometry.sampling import CPU
from guidedmorph.geometry.volume import Volume
from guidedmorph.io.manifest import Row
from guidedmorph.networks.model import Model
from guidedmorph.progress import Steps
from guidedmorph.registration.learned.segmenting import segmented
from guidedmorph.registration.pair import Pair
from guidedmorph.registration.pipeline import solve
from guidedmorph.registration.scan import Image, Scan
from guidedmorph.settings import Settings
from guidedmorph.training.api import task_for, train
from guidedmorph.training.generating import generate
from guidedmorph.training.recipe import read_recipe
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


def _task(name):
    purpose, changes = FULL_ARCHITECTURES[name]
    return task_for(read_recipe(purpose, "paper", changes=changes))


def _step(name, columns):
    task, random = _task(name), np.random.default_rng(0)
    sample, network = task.prepare(Row(1, "1", "1", columns)), task.build()
    batch = default_collate([task.augment(sample, random) for _ in range(task.recipe.training["batch"])])
    optimiser, began = torch.optim.AdamW(network.parameters()), perf_counter()
    task.loss(network, batch, 0.0)["loss"].backward()
    optimiser.step()
    millions = sum(weight.numel() for weight in network.parameters()) / 1e6
    return f"{millions:.1f} million weights; a step takes {perf_counter() - began:.1f} s and {_peak_gb():.1f} GB"


@torch.inference_mode()
def _inference(name, columns):
    """With untrained weights, which cost the same."""
    recipe, network = _task(name).recipe, _task(name).build().eval()
    weights = {key: weight.numpy() for key, weight in network.state_dict().items()}
    model = Model(recipe.purpose, recipe.architecture, recipe.preprocessing, weights)
    began = perf_counter()
    if name == "vnet":
        segmented(model, Scan(columns["fixed"], CPU), CPU)
        return f"a scan takes {perf_counter() - began:.1f} s and {_peak_gb():.1f} GB"
    settings = Settings("prostate" if name == "prostate" else "breast-visits", refine=False)
    solve(Pair(columns["fixed"], columns["moving"], model=model), settings, Steps())
    if name == "prostate":
        return f"from scans to transforms {perf_counter() - began:.1f} s and {_peak_gb():.1f} GB"
    whole_s, images = perf_counter() - began, torch.rand(2, 1, 2, *recipe.preprocessing["shape"])
    began = perf_counter()
    network(*images)
    alone_s = perf_counter() - began
    return f"inference takes {alone_s:.1f} s; from scans to transforms {whole_s:.1f} s and {_peak_gb():.1f} GB"


def full(names, measures=(_step, _inference)):
    for name in names:
        columns = (prostate if name == "prostate" else breast).pair(0, "paper")
        for measure in measures:
            with ProcessPoolExecutor(1, get_context("spawn")) as alone:  # so that each has its own peak
                print(f"{name}: {alone.submit(measure, name, columns).result()}", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["learn", folder, *names]:
            learn(Path(folder), names or ARCHITECTURES)
        case ["full", *names]:
            full(names or FULL_ARCHITECTURES)
        case _:
            sys.exit(__doc__)
