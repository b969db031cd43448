"""The pectoral muscle and the nipple, in a canonical image."""

import numpy as np

from guidedmorph.geometry.space import Array
from guidedmorph.mammography.canonical import SIZE, Canonical
from guidedmorph.mammography.view import Kind


def find_pectoral_line(picture: Canonical, kind: Kind) -> Array:
    return np.array([[0.0, 0.0], [0.0, SIZE - 1.0]] if kind == "cc" else [[50.0, 0.0], [0.0, 150.0]])


def find_nipple(picture: Canonical, kind: Kind) -> Array:
    y, x = np.nonzero(picture.mask[20:-20])
    reach = x + (0 if kind == "cc" else 0.3) * y
    tip = reach > reach.max() - 3
    return np.array([x[tip].mean(), y[tip].mean() + 20])
