"""A warm 128x256x256 pair, masks and affine included, against the goal for a GPU. `scripts/test-gpu` runs it.

python -m Testing.benchmarks.gpu [--device D]   time, memory, and the distance from the CPU's field
python -m Testing.benchmarks.gpu --count        waits, kernels and memory on a simulated GPU; needs no real one
"""

import argparse
import statistics
import sys
import time
from collections import Counter

import numpy as np
import torch
from Testing.devices.simulated import SYNCHRONISATIONS, simulated_gpu

from guidedmorph.errors import InputError
from guidedmorph.phantom import breast_pair, scan_grid
from guidedmorph.progress import Steps
from guidedmorph.registration.device import choose_device
from guidedmorph.registration.pair import Pair
from guidedmorph.registration.pipeline import solve
from guidedmorph.settings import Settings

_SEED, _SIZE, _RUNS = 31, (256, 256, 128), 5
_GOAL_S, _GOAL_GB, _GOAL_MM = 0.2, 4.0, 0.05
_PLUMBING = ("separable.", "blur.", "sampling.")  # a count goes to whatever called these


def solved(pair, device):
    """The solution is on the host, so the GPU has finished when this returns."""
    steps, began = Steps(), time.perf_counter()
    solution = solve(pair, Settings(device=str(device)), steps)
    return solution, time.perf_counter() - began, steps.seconds


def distance_mm(solution, reference):
    """The largest, over the region that was fitted."""
    region = reference.region
    points_ras = region.grid.voxel_centres_ras()[region.values][::7]
    apart_mm = solution.registration.forward(points_ras) - reference.registration.forward(points_ras)
    return float(np.linalg.norm(apart_mm, axis=1).max())


def measure(pair, device):
    """Returns whether a GPU missed the goal."""
    is_gpu = device.type == "cuda"
    name = torch.cuda.get_device_name(device) if is_gpu else f"the CPU, threads: {torch.get_num_threads()}"
    print(f"PyTorch {torch.__version__} on {name}. The first run took {solved(pair, device)[1]:.2f} s.")
    runs = [solved(pair, device) for _ in range(_RUNS)]
    solution, _, by_step = runs[-1]
    figures = [
        (f"Time, median of {_RUNS}", statistics.median(run[1] for run in runs), _GOAL_S, "s"),
        ("Largest distance from the CPU's field", distance_mm(solution, solved(pair, "cpu")[0]), _GOAL_MM, "mm"),
    ]
    if is_gpu:
        figures.append(("Most memory that PyTorch held", torch.cuda.max_memory_reserved(device) / 1e9, _GOAL_GB, "GB"))
    for what, value, goal, unit in figures:
        judgement = f" (goal {goal:g} {unit}: {'met' if value <= goal else 'MISSED'})" if is_gpu else ""
        print(f"{what}: {value:.3f} {unit}{judgement}")
    print(f"Largest distance between two runs: {distance_mm(solution, runs[0][0]):.4f} mm")
    print("Seconds on the host:", ", ".join(f"{step} {seconds:.3f}" for step, seconds in by_step.items()))
    if not is_gpu:
        print("This was no GPU, so it says nothing about the goal.")
    return is_gpu and not all(value <= goal for _, value, goal, _ in figures)


def count(pair):
    reference = solved(pair, "cpu")[0]
    with simulated_gpu(counts_launches=True) as gpu:
        solution = solved(pair, "cuda")[0]
    print(f"On a simulated GPU: {gpu.count(*SYNCHRONISATIONS)} waits, and {gpu.count('launch')} operators that launch.")
    print(f"Tensors took at most {gpu.peak_bytes / 1e9:.2f} GB, in {_caller(gpu.peak_place)}.")
    print(f"Largest distance from the CPU's field: {distance_mm(solution, reference):.4f} mm")
    for kind in (*SYNCHRONISATIONS, "launch"):
        callers = Counter()
        for place, times in gpu.events[kind].items():
            callers[_caller(place)] += times
        print(f"\n{kind}: {callers.total()}")
        for caller, times in callers.most_common(10):
            print(f"{times:8}  {caller}")


def _caller(place):
    return " < ".join([name for name in place if not name.startswith(_PLUMBING)][:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda", help="cuda (default), cuda:N or cpu")
    parser.add_argument("--count", action="store_true")
    options = parser.parse_args()
    try:
        device = choose_device(Settings(device="cpu" if options.count else options.device).device)
    except InputError as error:
        parser.exit(2, f"{error}\n")
    phantom = breast_pair(_SEED, fixed_grid=scan_grid(_SIZE))
    pair = Pair(phantom.fixed, phantom.moving)
    return count(pair) if options.count else int(measure(pair, device))


if __name__ == "__main__":
    sys.exit(main())
