"""The demo's picture: one slice of both scans in two colours, which add up to grey where they agree."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from guidedmorph.phantom import PhantomPair
from guidedmorph.reporting import framing, scenes
from guidedmorph.result import Result

_WIDTH_PIXELS = 640
_CAPTION_PIXELS = 44


def draw_before_and_after(path: Path, phantom: PhantomPair, result: Result) -> None:
    grid = phantom.fixed.grid
    densest_ras = grid.to_ras([0, 0, np.count_nonzero(phantom.fixed_dense.values, axis=(1, 2)).argmax()])
    scans = scenes.Scans(result, phantom.fixed, phantom.moving)
    (cut,) = scenes.cuts(scans, densest_ras, framing.box_round(grid.corners_ras), _WIDTH_PIXELS, ["axial"])
    height, width = cut.fixed.shape
    picture = Image.new("RGB", (2 * width, height + 2 * _CAPTION_PIXELS))
    pen = ImageDraw.Draw(picture)
    pen.font = ImageFont.load_default(20)
    for column, (when, moving) in enumerate((("before", cut.before), ("after", cut.after))):
        picture.paste(Image.fromarray(cut.overlay(moving)), (column * width, _CAPTION_PIXELS))
        caption = f"{when.capitalize()}: mean landmark error {result.report['tre_mm'][when]['mean']:.2f} mm"
        pen.text(((column + 0.5) * width, _CAPTION_PIXELS / 2), caption, anchor="mm")
    legend = (
        "Simulated scans: fixed in green, moving in magenta, grey where they agree. Only the breasts drive the fit."
    )
    pen.text((width, height + 1.5 * _CAPTION_PIXELS), legend, fill="silver", anchor="mm")
    picture.save(path)
