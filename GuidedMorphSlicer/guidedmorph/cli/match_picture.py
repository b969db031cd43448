"""The picture of `match`. It shows the breasts alone, since a burnt-in label may name the patient."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from guidedmorph.mammography.breast import Breast
from guidedmorph.mammography.canonical import SIZE
from guidedmorph.mammography.view import Kind
from guidedmorph.matching import Answer, Mammograms

_ZOOM = 3
_CAPTION_PIXELS = 40
_FAINTEST_SCORE = 0.01
LANDMARK, BAND, CLICK, LIKELY, UNLIKELY = (60, 210, 255), (255, 210, 60), (255, 70, 70), (60, 255, 60), (255, 150, 220)


class _Pane:
    """One view's canonical image, drawn on in the stored file's pixels."""

    def __init__(self, breast: Breast) -> None:
        self.breast = breast
        grey = Image.fromarray((breast.image * 255).astype(np.uint8))
        whole = grey.resize((SIZE * _ZOOM,) * 2, Image.Resampling.BICUBIC).convert("RGB")
        width = max(int(breast.mask.any(0).sum()) + 24, SIZE // 2)
        self.picture = whole.crop((0, 0, width * _ZOOM, SIZE * _ZOOM))
        self.pen = ImageDraw.Draw(self.picture)
        self.pen.font = ImageFont.load_default(18)

    def _shown(self, points_xy: Any) -> Any:
        return (self.breast.from_file(points_xy) + 0.5) * _ZOOM

    def line(self, points_xy: Any, colour: tuple[int, int, int], width: int = 1) -> None:
        self.pen.line(self._shown(points_xy).ravel().tolist(), colour, width)

    def ring(self, point_xy: Any, radius_px: float, colour: tuple[int, int, int], text: str = "") -> None:
        x, y = self._shown(point_xy)
        radius = (radius_px / np.abs(self.breast.step_xy).mean() + 3) * _ZOOM
        self.pen.ellipse((x - radius, y - radius, x + radius, y + radius), outline=colour, width=2)
        self.pen.text((x + radius + 4, y), text, colour, anchor="lm", stroke_width=2, stroke_fill="black")

    def candidate(self, found: Answer, colour: tuple[int, int, int], text: str) -> None:
        self.ring((found["x"], found["y"]), found["radius_px"], colour, text)


def draw_match(path: Path, views: Mammograms, answer: Answer) -> None:
    panes: dict[Kind, _Pane] = {view: _Pane(breast) for view, breast in views.breasts.items()}
    for view, pane in panes.items():
        geometry = answer["geometry"][view]
        pane.line(geometry["pectoral_line_xy"], LANDMARK)
        pane.line([geometry["nipple_xy"], geometry["nipple_line_end_xy"]], LANDMARK)
        pane.ring(geometry["nipple_xy"], 0, LANDMARK)
        pane.pen.text((pane.picture.width - 10, 10), view.upper(), anchor="ra")
    if "pairs" in answer:
        caption = "Likely pairs" if answer["pairs"] else "No likely pair"
        for rank, pair in reversed(list(enumerate(answer["pairs"][:3], 1))):
            for view, pane in panes.items():
                pane.candidate(pair[view], LIKELY if rank == 1 else UNLIKELY, f"{rank}: {pair['score']:.2f}")
    else:
        caption = "The band, and the candidates with their scores" if answer["convincing"] else "No convincing match"
        if answer["location"]:
            caption = f"With 1: {answer['location']['text']}"
        panes[answer["from"]].ring(answer["at"], 0, CLICK)
        for polygon in answer["band"]["polygons"]:
            panes[answer["to"]].line([*polygon, polygon[0]], BAND, 2)
        for rank, found in reversed(list(enumerate(answer["candidates"][:3], 1))):
            if rank > 1 and found["score"] < _FAINTEST_SCORE:
                continue
            colour = LIKELY if rank == 1 and answer["convincing"] else UNLIKELY
            panes[answer["to"]].candidate(found, colour, f"{rank}: {found['score']:.2f}")

    cc, mlo = (pane.picture for pane in panes.values())
    sheet = Image.new("RGB", (cc.width + mlo.width, cc.height + _CAPTION_PIXELS))
    sheet.paste(cc, (0, 0))
    sheet.paste(mlo, (cc.width, 0))
    middle = (sheet.width / 2, cc.height + _CAPTION_PIXELS / 2)
    ImageDraw.Draw(sheet).text(middle, caption, font=ImageFont.load_default(20), anchor="mm")
    sheet.save(path)
