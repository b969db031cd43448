"""A manifest's row of two views as training takes it. Fixed is the CC, and moving the MLO."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.io.manifest import SCANS, Row
from guidedmorph.mammography.breast import Breast, find_breast, with_landmarks
from guidedmorph.mammography.canonical import SIZE, Canonical, plain, resized
from guidedmorph.mammography.view import Corrections, Kind, View
from guidedmorph.matching import read_view
from guidedmorph.training.task import Sample

KINDS: tuple[Kind, Kind] = ("cc", "mlo")
FOUND_PX = 10.0  # a candidate this near a mass's centre has found it

_NORMAL_PX = 20.0  # tissue this far from every mass's edge counts as normal
_LEAST_PLAIN = 0.01


def outlined_views(row: Row, preprocessing: Mapping[str, Any]) -> dict[Kind, tuple[View, Array]]:
    """Each view, with a row of x, y and area, in its file's pixels, for each lesion that both views outline."""
    if row.id.startswith("letters-") and preprocessing["images"] == "films":
        raise InputError("It holds generated letters, and no breast; train with --set preprocessing.images=letters.")
    views = [read_view(row.files[side], f"{kind.upper()} view") for side, kind in zip(SCANS, KINDS, strict=True)]
    lesions = [_lesions(row, f"{side}_lesions", view) for side, view in zip(SCANS, views, strict=True)]
    shared = sorted(lesions[0].keys() & lesions[1].keys())
    return {
        kind: (view, np.reshape([own[value] for value in shared], (-1, 3)))
        for kind, view, own in zip(KINDS, views, lesions, strict=True)
    }


def prepared_films(row: Row, preprocessing: Mapping[str, Any]) -> Sample:
    """For each view the matcher's image, and a row of x, y and radius in it for each mass."""
    sample: Sample = {}
    for kind, (view, masses) in outlined_views(row, preprocessing).items():
        if not len(masses):
            raise InputError("No mass is outlined in both views; give each mass the same value in both.")
        picture = find_breast(view, kind) if preprocessing["images"] == "films" else _plain(view)
        radii_px = np.sqrt(masses[:, 2] / np.abs(picture.step_xy.prod()) / np.pi)
        sample[kind], sample[f"{kind}_film_px"] = picture.image, np.array([picture.film_height_px])
        sample[f"{kind}_masses"] = np.column_stack([picture.from_file(masses[:, :2]), radii_px])
    return sample


def breast_of(sample: Sample, kind: Kind, preprocessing: Mapping[str, Any]) -> Breast:
    """A plain picture has its nipple in the middle of its right edge."""
    image = sample[kind]
    picture = Canonical(image, image > 0, np.zeros(2), np.ones(2), float(sample[f"{kind}_film_px"][0]))
    rows, columns = image.shape
    placed = Corrections(nipple_xy=(columns, rows / 2), pectoral_line_xy=((0, 0), (0, rows)))
    return with_landmarks(picture, kind, Corrections() if preprocessing["images"] == "films" else placed)


def normal_points(breast: Breast, masses: Array, count: int, random: np.random.Generator) -> Array:
    points_xy = np.argwhere(breast.mask)[:, ::-1].astype(float)
    gaps_px = (np.linalg.norm(points_xy[:, None] - masses[:, :2], axis=2) - masses[:, 2]).min(1)
    return random.permutation(points_xy[gaps_px > _NORMAL_PX])[:count]


def _lesions(row: Row, column: str, view: View) -> dict[float, Array]:
    if column not in row.files:
        return {}
    labels = read_view(row.files[column], f"file under {column}").pixels
    if labels.shape != view.pixels.shape:
        raise InputError(f"The file under {column} is not the size of its view; outline the lesions on that view.")
    places = np.nonzero(labels)
    values, lesion, areas = np.unique(labels[places], return_inverse=True, return_counts=True)
    x, y = (np.bincount(lesion, place) / areas for place in places[::-1])
    return dict(zip(values.tolist(), np.transpose([x, y, areas]), strict=True))


def _plain(view: View) -> Canonical:
    """No larger than a breast's picture. Nothing in it counts as background."""
    size_xy = np.array(view.pixels.shape[::-1])
    small = resized(plain(view), np.maximum(1, size_xy * min(1, SIZE / size_xy.max())).astype(int))
    return replace(small, image=np.maximum(small.image, _LEAST_PLAIN))
