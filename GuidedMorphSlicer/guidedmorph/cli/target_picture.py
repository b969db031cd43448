"""The prostate demo's picture: an axial slice of each scan through each target, with both outlines and the margin."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Volume
from guidedmorph.prostate_phantom import ProstatePair
from guidedmorph.quality.lesions import centre_ras
from guidedmorph.result import Result

_PIXELS_PER_MM = 6
_WIDTH, _HEIGHT, _CAPTION = 540, 372, 40
_ULTRASOUND, _MRI, _TARGET, _TRUTH = "#ffd23c", "#3cd2ff", "#ff4646", "#6eff6e"
_LEGEND = {
    "Simulated scans": "silver",
    "Ultrasound outline": _ULTRASOUND,
    "MRI outline": _MRI,
    "Target and margin": _TARGET,
    "True position": _TRUTH,
}


def draw_targets(path: Path, phantom: ProstatePair, result: Result) -> None:
    rows = result.report["targets"]
    picture = Image.new("RGB", (2 * _WIDTH, len(rows) * (_HEIGHT + _CAPTION) + _CAPTION))
    pen = ImageDraw.Draw(picture)
    pen.font = ImageFont.load_default(18)
    for index, (row, true_ras) in enumerate(zip(rows, phantom.fixed_targets.ras, strict=True)):
        if row["fixed_ras"] is None:
            continue
        mri = _Slice(phantom.moving, phantom.moving_gland, row["moving_ras"], _MRI)
        mri.outline(phantom.fixed_gland, _ULTRASOUND, result.registration.inverse)
        mri.ring(row["moving_ras"], 0.4, _TARGET)
        ultrasound = _Slice(phantom.fixed, phantom.fixed_gland, row["fixed_ras"], _ULTRASOUND)
        ultrasound.outline(phantom.moving_gland, _MRI, result.registration.forward)
        ultrasound.ring(row["fixed_ras"], 0.4, _TARGET)
        ultrasound.ring(true_ras, 0.4, _TRUTH)
        landing = f"On ultrasound: {np.linalg.norm(true_ras - row['fixed_ras']):.1f} mm from the truth"
        if row["margin_mm"]:
            ultrasound.ring(row["fixed_ras"], row["margin_mm"], _TARGET)
            landing += f", margin {row['margin_mm']:.1f} mm"
        top = index * (_HEIGHT + _CAPTION)
        for column, (shown, caption) in enumerate(((mri, f"Target {row['number']} on T2"), (ultrasound, landing))):
            picture.paste(shown.image, (column * _WIDTH, top + _CAPTION))
            pen.text(((column + 0.5) * _WIDTH, top + _CAPTION / 2), caption, anchor="mm")
    for index, (words, colour) in enumerate(_LEGEND.items()):
        pen.text(
            ((index + 0.5) * picture.width / len(_LEGEND), picture.height - _CAPTION / 2), words, colour, anchor="mm"
        )
    picture.save(path)


class _Slice:
    """Centred on the gland at the height of a target, with the patient's right on the left and the front at the top."""

    def __init__(self, scan: Volume, gland: Volume, target_ras: Array, colour: str) -> None:
        self.corner_ras = np.append(
            centre_ras(gland)[:2] + np.divide((_WIDTH, _HEIGHT), 2 * _PIXELS_PER_MM), target_ras[2]
        )
        down, across = np.indices((_HEIGHT, _WIDTH)).reshape(2, -1)
        self.points_ras = self.corner_ras - np.stack([across, down, 0 * down], axis=1) / _PIXELS_PER_MM
        grey = np.clip(_read(scan, self.points_ras) / np.percentile(scan.values, 99.9), 0, 1)
        self.image = Image.fromarray((220 * grey).astype(np.uint8)).convert("RGB")
        self.outline(gland, colour)

    def outline(self, gland: Volume, colour: str, to_gland: Callable[[Array], Array] = np.asarray) -> None:
        inside = _read(gland, to_gland(self.points_ras)) > 0.5
        self.image.paste(colour, mask=Image.fromarray(inside ^ ndimage.binary_erosion(inside, iterations=2)))

    def ring(self, point_ras: Array, radius_mm: float, colour: str) -> None:
        middle_mm = (self.corner_ras - point_ras)[:2]
        box = _PIXELS_PER_MM * np.concatenate([middle_mm - radius_mm, middle_mm + radius_mm])
        ImageDraw.Draw(self.image).ellipse(box.tolist(), outline=colour, width=3)


def _read(volume: Volume, points_ras: Array) -> Array:
    kji = volume.grid.to_ijk(points_ras).T[::-1]
    return ndimage.map_coordinates(volume.values, kji, np.float32, order=1).reshape(_HEIGHT, _WIDTH)
