"""Matching a finding between CC and MLO, and warping one view on to the other."""

from functools import cache

import numpy as np
from PIL import Image
from skimage.feature import match_template
from skimage.registration import optical_flow_tvl1
from skimage.transform import resize, warp
from Testing.benchmarks.features.measuring import Row, command

import guidedmorph
from guidedmorph.mammogram_phantom import mammogram_pair

SEED = 93
ROWS = {"small": 512, "usual": 2048, "large": 6476}


@cache
def case(size):
    return mammogram_pair(ROWS[size], SEED)


def written(pair, folder):
    paths = folder / "cc.png", folder / "mlo.png"
    for path, pixels in zip(paths, (pair.cc, pair.mlo), strict=True):
        Image.fromarray(pixels).save(path, compress_level=1)
    return paths


def match(size, folder):
    pair = case(size)
    (x, y), reach = pair.cc_mass_xy.astype(int).tolist(), ROWS[size] // 24
    patch = pair.cc[y - reach : y + reach, x - reach : x + reach]
    yield Row(
        "Mammograms, a first click",
        "API",
        lambda: guidedmorph.match(pair.cc, pair.mlo, at=(x, y)),
        "scikit-image, match_template",
        lambda: match_template(pair.mlo, patch),
    )
    views = guidedmorph.Mammograms(pair.cc, pair.mlo)
    views.match((x, y))
    yield Row("Mammograms, a further click", "API", lambda: views.match((x, y)))
    yield Row("Mammograms, a first click", "command", command("match", *written(pair, folder), "--at", f"{x},{y}"))


def optical_flow(cc, mlo):
    flow = optical_flow_tvl1(*(resize(view, (256, 256)) for view in (cc, mlo)))
    moves = [resize(part * count / 256, cc.shape) for part, count in zip(flow, cc.shape, strict=True)]
    return warp(mlo, np.indices(cc.shape) + moves)


def warp_views(size, folder):
    pair = case(size)
    yield Row(
        "Mammograms, the MLO warped",
        "API",
        lambda: guidedmorph.warp_views(pair.cc, pair.mlo).warped(),
        *(("scikit-image, TV-L1 flow", lambda: optical_flow(pair.cc, pair.mlo)) if size != "large" else ()),
    )
    yield Row("Mammograms, the MLO warped", "command", command("warp", *written(pair, folder), "--out", folder / "out"))


FEATURES = (match, warp_views)
