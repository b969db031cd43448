"""The prostate demo's picture: an axial slice of each scan through each target, with both outlines and the margin."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from guidedmorph.geometry.masks import centre_ras
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.prostate_phantom import ProstatePair
from guidedmorph.reporting.colours import FIXED_OUTLINE, MOVING_OUTLINE, TARGET, grey
from guidedmorph.reporting.framing import windowed
from guidedmorph.reporting.planes import Plane, outlines
from guidedmorph.result import Result

_PIXELS_PER_MM = 6
_WIDTH, _HEIGHT, _CAPTION = 540, 372, 40
_TRUTH = "#6eff6e"
_LEGEND = {
    "Simulated scans": "silver",
    "Ultrasound outline": FIXED_OUTLINE,
    "MRI outline": MOVING_OUTLINE,
    "Target and margin": TARGET,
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
        mri = _Slice(phantom.moving, phantom.moving_gland, row["moving_ras"], MOVING_OUTLINE)
        mri.outline(phantom.fixed_gland, FIXED_OUTLINE, result.registration.inverse)
        mri.ring(row["moving_ras"], 0.4, TARGET)
        ultrasound = _Slice(phantom.fixed, phantom.fixed_gland, row["fixed_ras"], FIXED_OUTLINE)
        ultrasound.outline(phantom.moving_gland, MOVING_OUTLINE, result.registration.forward)
        ultrasound.ring(row["fixed_ras"], 0.4, TARGET)
        ultrasound.ring(true_ras, 0.4, _TRUTH)
        landing = f"On ultrasound: {np.linalg.norm(true_ras - row['fixed_ras']):.1f} mm from the truth"
        if row["margin_mm"]:
            ultrasound.ring(row["fixed_ras"], row["margin_mm"], TARGET)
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
        box_ras = centre_ras(gland) + np.outer((-0.5, 0.5), (_WIDTH, _HEIGHT, 0)) / _PIXELS_PER_MM
        self.plane = Plane.through("axial", target_ras, box_ras, 1 / _PIXELS_PER_MM)
        self.image = Image.fromarray(grey(0.85 * windowed(scan)[0].at(self.plane.points_ras))).convert("RGB")
        self.outline(gland, colour)

    def outline(self, gland: Volume, colour: str, to_gland: Transform | None = None) -> None:
        for line in outlines(gland, self.plane.mapped(to_gland)[0] if to_gland else self.plane.points_ras):
            ImageDraw.Draw(self.image).line(np.append(line, line[0]).tolist(), colour, 2)

    def ring(self, point_ras: Array, radius_mm: float, colour: str) -> None:
        box = self.plane.to_xy(point_ras) + _PIXELS_PER_MM * np.array([[-radius_mm], [radius_mm]])
        ImageDraw.Draw(self.image).ellipse(box.ravel().tolist(), outline=colour, width=3)
