"""How long a pair's page takes to draw, and its size: `python -m Testing.benchmarks.page`.

With `--screenshot`, this renews the manual's picture of a phantom's page instead.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from Testing.reporting.browser import chromium

import guidedmorph
from guidedmorph.geometry.volume import Volume
from guidedmorph.io.segmentations import from_label_map
from guidedmorph.phantom import breast_pair
from guidedmorph.prostate_phantom import prostate_pair
from guidedmorph.quality.lesion_table import lesion_table
from guidedmorph.quality.visit import Visit
from guidedmorph.reporting.pair_page import render


def finer(volume, times):
    """The same volume with each voxel divided along i, j and k."""
    values, step = volume.values, 1 / np.array(times)
    for axis, count in enumerate(times[::-1]):
        values = values.repeat(count, axis)
    return Volume(values, volume.grid.parallel((step - 1) / 2, values.shape[::-1], step))


def balls(grid, centres_ras, radius_mm=6):
    labels, at_ras = np.zeros(grid.shape, np.uint8), grid.voxel_centres_ras()
    for value, centre_ras in enumerate(centres_ras, 1):
        labels[np.linalg.norm(at_ras - centre_ras, axis=-1) < radius_mm] = value
    return Volume(labels, grid)


def timed(title, result, fixed, moving, **lesions):
    start = time.perf_counter()
    page = render(result, fixed, moving, **lesions)
    size = " x ".join(map(str, fixed.grid.size))
    print(f"{title:28}{size:20}{time.perf_counter() - start:.2f} s  {len(page) / 1e6:.1f} MB", flush=True)


def main():
    pair = breast_pair()
    result = guidedmorph.register(
        pair.fixed, pair.moving, fixed_points=pair.fixed_points, moving_points=pair.moving_points
    )
    if "--screenshot" in sys.argv:
        with tempfile.TemporaryDirectory() as place:
            page = guidedmorph.write_page(result, pair.fixed, pair.moving, Path(place, "page.html"))
            picture = Path(__file__).parents[2] / "Resources/Screenshots/report.png"
            chromium(page, "--window-size=1100,1000", f"--screenshot={picture}")
        Image.open(picture).quantize().save(picture, optimize=True)
        return
    timed("Breast, first page", result, pair.fixed, pair.moving)
    timed("Breast", result, pair.fixed, pair.moving)
    timed("Breast", result, finer(pair.fixed, (6, 8, 6)), finer(pair.moving, (6, 8, 6)))
    fixed, moving = finer(pair.fixed, (3, 4, 4)), finer(pair.moving, (3, 4, 4))
    for count in (1, 20):
        current, prior = (
            from_label_map(finer(balls(pair.fixed.grid, points.ras[:count]), (3, 4, 4)), "lesion map")
            for points in (pair.fixed_points, pair.moving_points)
        )
        rows = lesion_table(result.registration, Visit(fixed, current), Visit(moving, prior))
        measured = replace(result, report=result.report | {"lesions": rows})
        timed(f"Breast, {count} lesions", measured, fixed, moving, fixed_lesions=current, moving_lesions=prior)
    pair = prostate_pair()
    masks = {"fixed_mask": pair.fixed_gland, "moving_mask": pair.moving_gland}
    for count in (2, 20):
        targets = balls(pair.moving.grid, pair.moving_points.ras[:count], 4)
        result = guidedmorph.register(pair.fixed, pair.moving, preset="prostate", targets=targets, **masks)
        timed(f"Prostate, {len(result.report['targets'])} lesions", result, pair.fixed, pair.moving)


if __name__ == "__main__":
    main()
