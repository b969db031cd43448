"""The prostate preset on cases with known answers: python -m Testing.benchmarks.prostate CASE...

A case holds fixed.nrrd, moving.nrrd, fixed_gland.nrrd, moving_gland.nrrd and points.csv (fixed x, y, z, then moving
x, y, z, in LPS). The points only judge.
"""

import sys
from pathlib import Path
from time import perf_counter

import numpy as np
from scipy import ndimage

import guidedmorph
from guidedmorph.geometry.space import swap_ras_lps
from guidedmorph.geometry.volume import Volume
from guidedmorph.inputs import as_scan

NAMES = ("fixed", "moving", "fixed_gland", "moving_gland")
CUTS = [(axis, side) for axis in range(3) for side in (1, -1)]


def registered(fixed, moving, fixed_gland, moving_gland, fixed_ras, moving_ras):
    result = guidedmorph.register(fixed, moving, preset="prostate", fixed_mask=fixed_gland, moving_mask=moving_gland)
    return result, np.linalg.norm(result.registration.forward(fixed_ras) - moving_ras, axis=1)


def rise_when_cut(images, points, errors_mm, axis, side):
    """A quarter of the gland is blacked out. Returns the rise in the mean error of the points that remain."""
    fixed, moving, gland, moving_gland = images
    edge = np.quantile(side * np.nonzero(gland.values)[axis], 0.75)
    kept = side * np.indices(gland.grid.shape, sparse=True)[axis] <= edge
    fixed, gland = (Volume(volume.values * kept, volume.grid) for volume in (fixed, gland))
    seen = side * gland.grid.to_ijk(points[0])[:, 2 - axis] < edge
    return (registered(fixed, moving, gland, moving_gland, *points)[1] - errors_mm)[seen].mean()


def main(cases):
    print("case: warm seconds, mean TRE, rigid TRE, share within the margin, mean margin, rises when cut, verdict")
    rows = []
    for case in cases:
        images = [as_scan(case / f"{name}.nrrd", name) for name in NAMES]
        points = [swap_ras_lps(side) for side in np.hsplit(np.loadtxt(case / "points.csv", delimiter=","), 2)]
        errors_mm = registered(*images, *points)[1]
        rises = [rise_when_cut(images, points, errors_mm, *cut) for cut in CUTS]
        began = perf_counter()
        result, errors_mm = registered(*images, *points)
        seconds, fusion = perf_counter() - began, result.fusion
        rigid_mm = np.linalg.norm(points[0] @ fusion.rigid_ras[:3, :3].T + fusion.rigid_ras[:3, 3] - points[1], axis=1)
        at = fusion.margin_mm.grid.to_ijk(points[0]).T[::-1]
        margins_mm = ndimage.map_coordinates(fusion.margin_mm.values, at, order=1)
        rows.append([seconds, errors_mm.mean(), rigid_mm.mean(), (errors_mm <= margins_mm).mean(), margins_mm.mean()])
        rows[-1] += rises
        print(f"{case.name}:", *(f"{value:.2f}" for value in rows[-1]), result.verdict, flush=True)
    print("mean:", *(f"{value:.2f}" for value in np.mean(rows, 0)))


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]] or sys.exit(__doc__))
