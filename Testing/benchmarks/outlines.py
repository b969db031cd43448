"""Measure outlines from simulated clicks against a reference outline.

python -m Testing.benchmarks.outlines SCAN GLAND --modality mri|ultrasound [--sets 20] [--deform] [--no-edges]
"""

import argparse
import time
from functools import partial
from unittest import mock

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from guidedmorph import InputError, Points, inputs, outline_gland
from guidedmorph.geometry.lookup import warp_nearest
from guidedmorph.geometry.sampling import unmoved
from guidedmorph.geometry.space import rotation
from guidedmorph.geometry.volume import Volume
from guidedmorph.outlining import api, proposal
from guidedmorph.outlining.shape import patient_axes

PROTOCOLS = ("extremes+2", "extremes", "patient-extremes", "through-centre", "spread-8", "spread-6", "random-8")
CLICK_ERROR_MM = 2.0


def voxels_ras(values, grid):
    return grid.to_ras(np.argwhere(values)[:, ::-1])


def surface_ras(gland):
    """The middles of the faces between inside and outside."""
    inside = gland.values > 0
    box = ndimage.find_objects(inside.view(np.uint8))[0]
    padded, first = np.pad(inside[box], 1), np.array([part.start - 1 for part in box])
    faces = [np.argwhere(np.diff(padded, axis=axis)) + first + np.eye(3)[axis] / 2 for axis in range(3)]
    return gland.grid.to_ras(np.concatenate(faces)[:, ::-1])


def extremes(surface, axes):
    """The middle of the outermost half millimetre, in each of six directions."""
    caps = [surface[surface @ axis > (surface @ axis).max() - 0.5] for axis in (*axes.T, *-axes.T)]
    return np.array([cap[np.linalg.norm(cap - cap.mean(0), axis=1).argmin()] for cap in caps])


def true_clicks(protocol, gland, rng):
    surface, axes = surface_ras(gland), patient_axes(gland.grid)
    if "extremes" in protocol:
        return extremes(surface, np.eye(3) if protocol == "patient-extremes" else axes)
    if protocol == "through-centre":
        rays = surface - voxels_ras(gland.values, gland.grid).mean(0)
        return surface[(rays / np.linalg.norm(rays, axis=1, keepdims=True) @ np.hstack([axes, -axes])).argmax(0)]
    chosen = rng.choice(surface, 8 if protocol == "random-8" else 1, replace=False)
    while len(chosen) < int(protocol[-1]):
        chosen = np.vstack([chosen, surface[KDTree(chosen).query(surface)[0].argmax()]])
    return chosen


def missed(points, rng):
    errors = rng.normal(size=points.shape)
    return points + CLICK_ERROR_MM * errors / np.linalg.norm(errors, axis=-1, keepdims=True)


def dice(first, second):
    first, second = first.values > 0, second.values > 0
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def trial(scan, gland, modality, protocol, rng):
    """Dice, and the last call's seconds. A correction is clicked where the true edge is furthest from the proposal."""
    clicks = missed(true_clicks(protocol, gland, rng), rng)
    for corrections_left in range(2 if protocol.endswith("+2") else 0, -1, -1):
        start = time.perf_counter()
        found = outline_gland(scan, Points(clicks), modality=modality).layers[0]
        seconds = time.perf_counter() - start
        if corrections_left:
            surface = surface_ras(gland)[::5]
            clicks = np.vstack([clicks, missed(surface[KDTree(surface_ras(found)).query(surface)[0].argmax()], rng)])
    return dice(found, gland), seconds


def deformed(scan, gland, rng):
    """Both bent by about 2 mm within their slices, rescaled by 0.75 to 1.15, stretched by up to 15% and turned."""
    shape, spacing_mm = scan.grid.shape, scan.grid.spacing_mm[::-1]
    at = np.indices(shape, np.float32)
    position_mm = np.ogrid[tuple(slice(0, n * mm - mm / 2, mm) for n, mm in zip(shape, spacing_mm, strict=True))]
    for axis in (1, 1, 2, 2):
        phase = sum(rng.normal() / 20 * along for along in position_mm) + rng.uniform(0, 2 * np.pi)
        at[axis] += 2 / spacing_mm[axis] * np.sin(phase)
    scale = np.diag([*rng.uniform(0.75, 1.15) * rng.uniform(0.85, 1.15, 3), 1])
    grid = scan.grid.parallel((0, 0, 0), scan.grid.size, np.diag(scale)[:3]).moved(
        rotation(rng.normal(size=3) * (8, 3, 3))
    )
    return (Volume(ndimage.map_coordinates(v.values, at, order=order), grid) for v, order in ((scan, 1), (gland, 0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan")
    parser.add_argument("gland", help="the reference outline")
    parser.add_argument("--modality", choices=api.MODALITIES, required=True)
    parser.add_argument("--sets", type=int, default=20, help="of clicks, for each protocol")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=PROTOCOLS)
    parser.add_argument("--deform", action="store_true", help="use a new deformed copy for each set")
    parser.add_argument("--no-edges", action="store_true", help="use the clicks alone")
    options = parser.parse_args()
    scan = inputs.as_scan(options.scan, "scan")
    gland = inputs.as_mask(options.gland, "gland", scan.grid)
    gland = warp_nearest(gland, unmoved(scan.grid))

    results = {protocol: [] for protocol in options.protocols}
    with mock.patch.object(api, "propose", partial(proposal.propose, use_edges=not options.no_edges)):
        for seed in range(options.seed, options.seed + options.sets):
            case = tuple(deformed(scan, gland, np.random.default_rng([seed, 1]))) if options.deform else (scan, gland)
            for protocol, rows in results.items():
                try:
                    rows.append(trial(*case, options.modality, protocol, np.random.default_rng(seed)))
                except InputError as error:
                    print(f"{protocol}, seed {seed}: {error}")
    for protocol, rows in results.items():
        scores, seconds = np.reshape(rows or [np.nan] * 2, (-1, 2)).T
        print(
            f"{protocol:17} Dice mean {scores.mean():.3f}, worst {scores.min():.3f}; "
            f"{options.sets - len(rows)} refused; median {np.median(seconds):.2f} s"
        )


if __name__ == "__main__":
    main()
