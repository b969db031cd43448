"""A manifest's row of two views as the matcher takes them. Fixed is the CC, and moving the MLO."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.io.mammograms import read_mammogram
from guidedmorph.io.manifest import SCANS, Row
from guidedmorph.mammography.breast import Breast, find_breast, with_landmarks
from guidedmorph.mammography.canonical import SIZE, Canonical
from guidedmorph.mammography.view import Corrections, Kind, View
from guidedmorph.training.task import Sample

KINDS: tuple[Kind, Kind] = ("cc", "mlo")
FOUND_PX = 10.0  # a candidate this near a mass's centre has found it

_NORMAL_PX = 20.0  # tissue this far from every mass's edge counts as normal
_LEAST_PLAIN = 0.01


def prepared_films(row: Row, preprocessing: Mapping[str, Any]) -> Sample:
    """For each view its image, and a row of x, y and radius for each mass that both views outline."""
    sample, masses = {}, {}
    for side, kind in zip(SCANS, KINDS, strict=True):
        pixels, tags = read_mammogram(row.files[side], f"{kind.upper()} view")
        labels = read_mammogram(row.files[f"{side}_lesions"], f"{kind.upper()} view's outlines")[0]
        if labels.shape != pixels.shape:
            raise InputError(f"The {kind.upper()} view and its outlines differ in size; draw them on that image.")
        picture = find_breast(View(pixels, **tags), kind) if preprocessing["images"] == "films" else _plain(pixels)
        sample[kind], sample[f"{kind}_film_px"] = picture.image, np.array([picture.film_height_px])
        masses[kind] = {}
        for value in np.unique(labels[labels > 0]):
            points_xy = np.argwhere(labels == value)[:, ::-1]
            radius_px = np.sqrt(len(points_xy) / np.abs(picture.step_xy.prod()) / np.pi)
            masses[kind][value] = [*picture.from_file(points_xy.mean(0)), radius_px]
    if not (shared := sorted(masses["cc"].keys() & masses["mlo"].keys())):
        raise InputError("No mass is outlined in both views; give each mass the same value in both.")
    return sample | {f"{kind}_masses": np.array([masses[kind][value] for value in shared]) for kind in KINDS}


def breast_of(sample: Sample, kind: Kind, preprocessing: Mapping[str, Any]) -> Breast:
    """A plain picture has its nipple in the middle of its right edge."""
    image = sample[kind]
    picture = Canonical(image, image > 0, np.zeros(2), np.ones(2), float(sample[f"{kind}_film_px"][0]))
    rows, columns = image.shape
    plain = Corrections(nipple_xy=(columns, rows / 2), pectoral_line_xy=((0, 0), (0, rows)))
    return with_landmarks(picture, kind, Corrections() if preprocessing["images"] == "films" else plain)


def normal_points(breast: Breast, masses: Array, count: int, random: np.random.Generator) -> Array:
    points_xy = np.argwhere(breast.mask)[:, ::-1].astype(float)
    gaps_px = (np.linalg.norm(points_xy[:, None] - masses[:, :2], axis=2) - masses[:, 2]).min(1)
    return random.permutation(points_xy[gaps_px > _NORMAL_PX])[:count]


def _plain(pixels: Array) -> Canonical:
    """For the surrogate letters, which have no breast to find. Nothing in it counts as background."""
    size_xy = np.array(pixels.shape[::-1])
    small_xy = np.maximum(1, size_xy * min(1, SIZE / size_xy.max())).astype(int)
    image = np.asarray(Image.fromarray(pixels.astype(np.float32)).resize(small_xy.tolist(), Image.Resampling.BOX))
    image, step_xy = np.maximum(image / max(image.max(), 1e-6), _LEAST_PLAIN), size_xy / small_xy
    return Canonical(image, image > 0, (step_xy - 1) / 2, step_xy, float(small_xy[1]))
