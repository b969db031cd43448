"""Two visits of a made-up patient, with breast and dense-tissue masks. Each seed has its own build and glands."""

from dataclasses import replace

import numpy as np

from guidedmorph import phantom
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume

_VOXELS = {"small": (112, 80, 48), "paper": (256, 256, 128)}
_LANDMARKS = 200


def pair(seed: int, size: str) -> dict[str, Volume | Points]:
    rng = np.random.default_rng([seed, 1])
    anatomy = phantom.Anatomy.random(rng)
    anatomy = replace(anatomy, gland=anatomy.gland + np.float32(rng.uniform(-0.15, 0.35)))
    sites_ras = phantom.breast_points(rng, 4000)
    shaping = phantom.Deformation.random(rng, sites_ras, 14.0, pose=0.6)
    shrinking = (1 / rng.uniform((0.85, 0.7, 0.85), (1.1, 1.0, 1.15))).astype(np.float32)

    def build(points_ras: Array) -> Array:
        return shaping(points_ras * shrinking)

    truth = phantom.Deformation.random(rng, sites_ras / shrinking, rng.uniform(8, 16))
    lesion_radius_mm = rng.uniform(4, 12)
    found: dict[str, Volume | Points] = {}
    for side, to_anatomy in (("fixed", lambda points_ras: build(truth(points_ras))), ("moving", build)):
        grid = phantom.scan_grid(_VOXELS[size], tilt_degrees=rng.uniform(-3, 3, 3))
        heart_ras = tuple(rng.normal((-18, -70, 0), 6))
        shading = tuple(rng.uniform(-0.3, 0.3, 3))
        visit = phantom.Visit(rng.uniform(0.7, 1), heart_ras, rng.uniform(34, 44), shading, lesion_radius_mm)
        scan, tissue = phantom.scanned(anatomy, grid, to_anatomy, visit, rng)
        found[side] = scan
        for kind, least in (("mask", phantom.BREAST), ("guidance", phantom.DENSE)):
            found[f"{side}_{kind}"] = Volume((tissue >= least).astype(np.uint8), grid)
        sites_ras = sites_ras[grid.contains(sites_ras if side == "fixed" else truth(sites_ras))]
    sites_ras = sites_ras[anatomy.breast_depth_mm(build(truth(sites_ras)).T) > 5][:_LANDMARKS]
    names = tuple(f"site-{number}" for number in range(1, len(sites_ras) + 1))
    return found | {"fixed_points": Points(sites_ras, names), "moving_points": Points(truth(sites_ras), names)}
