"""A made-up CC and MLO of one left breast with a mass, for the demo, the sample data and tests."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from guidedmorph.geometry.space import Array

_FILM_MM = (180.0, 240.0)
_ANGLE_DEG = 45.0
_MUSCLE_DEG = 20.0  # the slope of its edge in the MLO
_LENGTH_MM = 100.0  # from the nipple to the chest wall
_NIPPLES_MM = {"cc": (100.0, 120.0), "mlo": (106.0, 168.0)}


@dataclass(frozen=True, eq=False)
class MammogramPair:
    """Hung as usual for a left breast: chest wall on the left, the CC's lateral side at the top.

    Points are (column, row).
    """

    cc: Array  # uint16 with 12 bits in use, (rows, columns)
    mlo: Array
    spacing_mm: float
    cc_mass_xy: Array
    mlo_mass_xy: Array
    cc_nipple_xy: Array
    mlo_nipple_xy: Array
    mlo_pectoral_line_xy: Array


def mammogram_pair(
    rows: int = 1024, seed: int = 0, mass_mm: tuple[float, float, float] = (52.0, 24.0, 14.0)
) -> MammogramPair:
    """The mass lies that far behind, lateral to and above the nipple. `rows` changes only the resolution."""
    spacing = _FILM_MM[1] / rows
    behind, lateral, superior = mass_mm
    angle = np.radians(_ANGLE_DEG)
    across = {"cc": lateral, "mlo": lateral * np.cos(angle) + superior * np.sin(angle)}
    random = np.random.default_rng(seed)
    cc, mlo = (_view(kind, (behind, across[kind]), rows, random) for kind in across)

    def pixel(kind: str, behind_mm: float, across_mm: float) -> Array:
        return (_NIPPLES_MM[kind] + np.array([behind_mm, across_mm]) @ _axes(kind)) / spacing - 0.5

    masses = [pixel(kind, behind, across[kind]) for kind in across]
    nipples = [pixel(kind, 0, 0) for kind in across]
    muscle = np.array([pixel("mlo", _LENGTH_MM, up) for up in (130, 0)])
    return MammogramPair(cc, mlo, spacing, masses[0], masses[1], nipples[0], nipples[1], muscle)


def _axes(kind: str) -> Array:
    """On the film: the way from the nipple to the chest, and the way up from that line."""
    slope = np.radians(_MUSCLE_DEG if kind == "mlo" else 0)
    return np.array([[-np.cos(slope), -np.sin(slope)], [np.sin(slope), -np.cos(slope)]])


def _view(kind: str, mass_mm: tuple[float, float], rows: int, random: np.random.Generator) -> Array:
    y, x = np.indices((480, 360)) / 2 + 0.25  # drawn at 0.5 mm, and then resized
    behind, across = np.tensordot(_axes(kind), [x - _NIPPLES_MM[kind][0], y - _NIPPLES_MM[kind][1]], 1)

    def noise(*sigma_mm: float) -> Array:
        field = ndimage.gaussian_filter(random.standard_normal(x.shape), np.multiply(sigma_mm, 2) * np.ones(2))
        return field / field.std()

    depth = np.maximum(behind - 2.5, 0) / _LENGTH_MM
    half_width = 92 * depth**0.55
    if kind == "mlo":  # the breast hangs, and its upper part runs on into the armpit
        half_width = np.where(
            across > 0, 84 * depth**0.6 + 900 * np.maximum(depth - 0.6, 0) ** 2, 66 * np.tanh(1.7 * depth**0.6)
        )
    nipple = np.hypot(behind - 4.5, across) < 4.5
    inside = (np.abs(across) < half_width) | nipple
    under_skin = ndimage.distance_transform_edt(inside) / 2
    thickness = np.sqrt(1 - (1 - np.minimum(under_skin / 22, 1)) ** 2)

    gland = np.exp(-(((behind - 30) / 30) ** 2) - (across / 36) ** 2)
    # Ligaments and ducts fan out from the nipple.
    fan = [np.arctan2(across, behind + 12) * 130 + 240 + 2 * noise(5), np.hypot(behind, across) * 2]
    strands = ndimage.map_coordinates(noise(0.6, 6), fan, order=1, mode="mirror")
    tissue = 0.40 + 0.14 * gland + (0.008 + 0.02 * gland) * (strands + 0.7 * noise(1.2)) + 0.007 * noise(6)
    if kind == "mlo":
        tissue += 0.16 * (1 + np.tanh((behind - _LENGTH_MM) / 1.2)) / 2 + 0.003 * np.maximum(behind - _LENGTH_MM, 0)
    radius = np.hypot(behind - mass_mm[0], (across - mass_mm[1]) / 1.1) + 0.5 * noise(2)
    tissue += 0.2 * (1 - np.tanh((radius - 6.5) / 1.6)) / 2
    image = np.where(inside, 0.06 + thickness * tissue + 0.003 * noise(0.3), 0)

    size = (round(rows * _FILM_MM[0] / _FILM_MM[1]), rows)
    resized = np.asarray(Image.fromarray(image.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))
    return (resized.clip(0, 1) * 4095).astype(np.uint16)
