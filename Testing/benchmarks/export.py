"""Time DICOM export on made-up scans, beside SimpleITK writing the same slices with no geometry or references.

python -m Testing.benchmarks.export [I J K]
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from Testing.dicom_in.phantoms import write_series
from Testing.geometry.awkward import bent, oblique_grid

from guidedmorph import Result, export_dicom, inputs
from guidedmorph.geometry.transform import Registration
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io.dicom.catalogue import forget
from guidedmorph.io.previous import scan_checksum


def made_up(folder, size):
    """A result with an organ that fills half of each axis, and a lesion that overlaps it."""
    rng = np.random.default_rng(0)
    grid, scans = oblique_grid(rng, size, (0.8, 0.7, 1.1)), {}
    for side in ("fixed", "moving"):
        write_series(folder / side, Volume(rng.integers(0, 3000, grid.shape, np.int16), grid))
        scans[side] = inputs.as_scan(folder / side, side)
    grid = scans["fixed"].grid
    layers = np.zeros((2, *grid.shape), np.uint8)
    layers[0][*(slice(n // 4, 3 * n // 4) for n in grid.shape)] = 1
    layers[1][*(slice(n // 2, n // 2 + 20) for n in grid.shape)] = 1
    labels = Segmentation(tuple(Volume(layer, grid) for layer in layers), (Segment(0, 1), Segment(1, 1)))
    checksums = {side: scan_checksum(scan) for side, scan in scans.items()}
    report = {"verdict": "good", "reasons": [], "scan_checksums": checksums}
    return Result(Registration(bent(rng, grid), bent(rng, grid)), scans["moving"], (labels,), report)


def best_seconds(write, out):
    seconds = []
    for _ in range(3):
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        forget()
        began = time.perf_counter()
        write(out)
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def main(size):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        result = made_up(folder, size)
        image = sitk.GetImageFromArray(result.warped.values)
        scans = {side: folder / side for side in ("fixed", "moving")}
        for title, write in {
            "images": lambda out: export_dicom(result, out, **scans, only="images"),
            "seg": lambda out: export_dicom(result, out, **scans, only="seg"),
            "SimpleITK": lambda out: [sitk.WriteImage(image[:, :, k], out / f"{k}.dcm") for k in range(size[2])],
        }.items():
            print(f"{title}: {best_seconds(write, folder / 'out'):.2f} s")


if __name__ == "__main__":
    main(tuple(map(int, sys.argv[1:])) or (256, 256, 128))
