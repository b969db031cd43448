"""The rows of each table, one case at a time."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from Testing.benchmarks.cases import Case, as_image, read_volume
from Testing.benchmarks.scoring import dice, scores

import guidedmorph
from guidedmorph.geometry.resampling import warp_volume
from guidedmorph.geometry.sampling import displacement_lps
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.registration.labels import warp_labels
from guidedmorph.settings import Settings

Row = dict[str, str]

_HERE = Path(__file__).parent
_VARIANTS = {
    "affine": {"stop_after": "affine"},
    "stage 1": {"stop_after": "stage1"},
    "stage 2, no guidance": {"guidance": "none"},
    "stage 2, organ mask": {"guidance": "mask"},
    "stage 2, Frangi": {"guidance": "frangi"},
}


def has_greedy(python: str) -> bool:
    return not subprocess.run([python, "-c", "import picsl_greedy"], capture_output=True, check=False).returncode


def tools(case: Case, engine: dict[str, str], peer_python: str | None, repeats: int) -> Iterator[Row]:
    """The scans as they lie, the engine with every default output written, and the peer."""
    size = "x".join(map(str, sitk.ReadImage(case.scans[0]).GetSize()))
    blank = {"Case": case.name, "Voxels": size, "Tool": "", "Process, s": "", "Peak, MB": "", "Warm API, s": ""}
    before = blank | scores(case, None) | {"Verdict": ""}
    yield before | {"Tool": "none"}
    blank = dict.fromkeys(before, "") | {"Case": case.name, "Voxels": size}

    command = [sys.executable, "-m", "guidedmorph", "register", *case.scans]
    command += [f"--{name}={value}" for name, value in engine.items()]
    row = _process(case, lambda out: [*command, "--out", out], "displacement.nrrd", repeats)
    register = partial(guidedmorph.register, *map(read_volume, case.scans), **engine)
    verdict = register().verdict
    warm = median(_timed(register)[1] for _ in range(repeats))
    yield blank | row | {"Tool": "guidedmorph", "Warm API, s": f"{warm:.2f}", "Verdict": verdict}

    if peer_python:
        command = [peer_python, _HERE / "greedy.py", *case.scans]
        yield (
            blank | _process(case, lambda out: [*command, out / "field.nii"], "field.nii", repeats) | {"Tool": "Greedy"}
        )


def stages(case: Case, engine: dict[str, str]) -> Iterator[Row]:
    """Where the case's dense-tissue masks guide the fit, their Dice is left out."""
    scans = [read_volume(path) for path in case.scans]
    variants = {name: {"settings": Settings(**engine, **changes)} for name, changes in _VARIANTS.items()}
    if dense := case.masks.get("dense"):
        variants["stage 2, given dense masks"] = engine | {"fixed_guidance": dense[0], "moving_guidance": dense[1]}
    guidedmorph.register(*scans, **variants["affine"], warp=False)  # warms up
    for name, options in variants.items():
        result, seconds = _timed(partial(guidedmorph.register, *scans, **options, warp=False))
        forward = result.registration.forward
        field = as_image(displacement_lps(forward), forward.grid)
        row = {"Case": case.name, "Stops after": name, "Warm API, s": f"{seconds:.2f}"}
        yield row | scores(case, field, "dense" if "fixed_guidance" in options else "")


def label_warps(case: Case, engine: dict[str, str]) -> Iterator[Row]:
    """Each mask through the default registration. The true volume is that of the moving mask, warped as a fraction."""
    forward = guidedmorph.register(*case.scans, **engine, warp=False).registration.forward
    methods: dict[str, Callable[[Volume, Transform], Volume]] = {
        "nearest": partial(warp_labels, method="nearest"),
        "linear, cut at a half": _linear,
        "plain signed distance (SciPy)": _plain_signed_distance,
        "distance": warp_labels,
    }
    for name, paths in case.masks.items():
        fixed, moving = (Volume(mask.values != 0, mask.grid) for mask in map(read_volume, paths))
        truth = warp_labels(fixed, Transform(np.eye(4), None, forward.grid), "nearest").values
        volume = warp_volume(Volume(moving.values.astype(np.float32), moving.grid), forward).values.sum(dtype=float)
        for method, warp in methods.items():
            warped, seconds = _timed(partial(warp, moving, forward))
            yield {
                "Case": case.name,
                "Mask": name,
                "Warped by": method,
                "Seconds": f"{seconds:.2f}",
                "Dice": f"{dice(truth, warped.values):.3f}",
                "Volume error, %": f"{100 * (np.count_nonzero(warped.values) / volume - 1):+.1f}",
            }


def _linear(mask: Volume, transform: Transform) -> Volume:
    return _positive(mask.values - np.float32(0.5), mask, transform)


def _plain_signed_distance(mask: Volume, transform: Transform) -> Volume:
    depth_mm = partial(ndimage.distance_transform_edt, sampling=mask.grid.spacing_mm[::-1])
    return _positive(depth_mm(mask.values) - depth_mm(~mask.values), mask, transform)


def _positive(values: np.ndarray, mask: Volume, transform: Transform) -> Volume:
    return Volume(warp_volume(Volume(values, mask.grid), transform).values > 0, transform.grid)


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = perf_counter()
    return work(), perf_counter() - began


def _process(case: Case, command: Callable[[Path], list[Any]], field_name: str, repeats: int) -> Row:
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(repeats):
            out = Path(scratch, str(number))
            out.mkdir()
            timed = [sys.executable, _HERE / "stopwatch.py", *command(out)]
            done = subprocess.run(timed, capture_output=True, text=True, check=True)
            status, seconds, megabytes = done.stdout.split()
            if not (out / field_name).exists():
                print(done.stderr, file=sys.stderr)
                return {"Process, s": f"exit status {status}"}
            runs.append((float(seconds), float(megabytes)))
        seconds_each, megabytes_each = zip(*runs, strict=True)
        costs = {"Process, s": f"{median(seconds_each):.2f}", "Peak, MB": f"{max(megabytes_each):.0f}"}
        return costs | scores(case, sitk.ReadImage(out / field_name))
