"""The demo's picture: one slice of both scans in two colours, which add up to grey where they agree."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from guidedmorph.geometry.sampling import unmoved, warp_volume
from guidedmorph.geometry.space import Array
from guidedmorph.phantom import PhantomPair
from guidedmorph.result import Result

_PIXELS_PER_MM = 2
_CAPTION_PIXELS = 44


def draw_before_and_after(path: Path, phantom: PhantomPair, result: Result) -> None:
    fixed = phantom.fixed
    k = int(np.count_nonzero(phantom.fixed_dense.values, axis=(1, 2)).argmax())
    width, height = (int(length) for length in fixed.grid.extent_mm[:2] * _PIXELS_PER_MM)
    picture = Image.new("RGB", (2 * width, height + 2 * _CAPTION_PIXELS))
    pen = ImageDraw.Draw(picture)
    pen.font = ImageFont.load_default(20)
    for column, (when, transform) in enumerate(
        (("before", unmoved(fixed.grid)), ("after", result.registration.forward))
    ):
        magenta = _grey(fixed.values[k], fixed.values)
        green = _grey(warp_volume(phantom.moving, transform).values[k], phantom.moving.values)
        overlay = Image.fromarray(np.stack([magenta, green, magenta], axis=-1))
        picture.paste(overlay.resize((width, height), Image.Resampling.BICUBIC), (column * width, _CAPTION_PIXELS))
        caption = f"{when.capitalize()}: mean landmark error {result.report['tre_mm'][when]['mean']:.2f} mm"
        pen.text(((column + 0.5) * width, _CAPTION_PIXELS / 2), caption, anchor="mm")
    legend = (
        "Simulated scans: fixed in magenta, moving in green, grey where they agree. Only the breasts drive the fit."
    )
    pen.text((width, height + 1.5 * _CAPTION_PIXELS), legend, fill="silver", anchor="mm")
    picture.save(path)


def _grey(plane: Array, scan: Array) -> Array:
    """Windowed by the whole scan, so that both columns match."""
    return np.asarray(np.clip(plane / np.percentile(scan, 99.5), 0, 1) * 255).astype(np.uint8)
