"""Remakes the manual's pictures of the panel and the views, on phantoms. It needs OpenGL, such as Mesa's."""

import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path[:0] = map(str, (ROOT / "GuidedMorphSlicer", ROOT / "Testing" / "panel"))

import numpy as np  # noqa: E402
import pytest  # noqa: E402
import scenes  # noqa: E402
from desktop import Desktop  # noqa: E402
from PIL import Image, ImageDraw, ImageFont  # noqa: E402
from slice_views import Screen  # noqa: E402

from guidedmorph.mammogram_phantom import mammogram_pair  # noqa: E402
from guidedmorph.phantom import breast_pair, scan_grid  # noqa: E402
from GuidedMorphSlicerLib.logic import Logic  # noqa: E402
from GuidedMorphSlicerLib.panel.purposes import PURPOSES  # noqa: E402
from GuidedMorphSlicerLib.review import LEFT, RIGHT, Review  # noqa: E402

PICTURES = ROOT / "Resources" / "Screenshots"
WIDTH, HEIGHT, BAND = 400, 280, 90
TILES = (
    ("Click a finding...", "side-by-side", "deformable", LEFT),
    ("...and the other view jumps to it", "side-by-side", "deformable", RIGHT),
    ("Fade", "fade", "deformable", LEFT),
    ("Fusion, unregistered", "fusion", "unregistered", LEFT),
    ("Fusion, registered", "fusion", "deformable", LEFT),
    ("Checkerboard", "checkerboard", "deformable", LEFT),
    ("Subtraction", "subtraction", "deformable", LEFT),
    ("Jacobian", "jacobian", "deformable", LEFT),
    ("Grid", "grid", "deformable", LEFT),
)


def review_modes(folder):
    logic, scene, pair = Logic(), scenes.new_scene(folder), breast_pair(fixed_grid=scan_grid((256, 180, 56)))
    screen = Screen(scene, (WIDTH, HEIGHT), windows=True)
    review = Review(logic, logic.register(*scenes.add_scans(scene, pair), warp=False))
    lesion_ras = logic.result(review.node).registration().moving_to_fixed(np.array([(96.0, 30, 2)]))[0]
    sheet = Image.new("RGB", (3 * WIDTH + 12, 3 * (HEIGHT + BAND) + 12), (40, 40, 40))
    for index, (title, mode, stage, view) in enumerate(TILES):
        review.set_stage(stage)
        review.show(mode)
        review.jump("fixed", lesion_ras)
        if mode != "side-by-side":
            review.follow_clicks(False)
        tile = Image.new("RGB", (WIDTH, HEIGHT + BAND))
        tile.paste(Image.fromarray(screen.screenshot(view)), (0, BAND))
        ImageDraw.Draw(tile).text((6, 3), title, "white", ImageFont.load_default(18))
        ImageDraw.Draw(tile).text((6, 26), review.captions()[view], "silver", ImageFont.load_default(13), spacing=2)
        sheet.paste(tile, (index % 3 * (WIDTH + 6), index // 3 * (HEIGHT + BAND + 6)))
    return sheet.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3, dither=Image.Dither.NONE)


def with_sample(patch, folder, purpose, view_size):
    panel = Desktop(patch, folder, view_size, windows=True).open()
    panel.choose(purposeChoice=PURPOSES[purpose].label)
    panel.click("sampleButton")
    panel.wait()
    return panel


def views_of(panel):
    views = [Image.fromarray(panel.screen.screenshot(name)) for name in (LEFT, RIGHT)]
    for view, name in zip(views, (LEFT, RIGHT), strict=True):
        place, font = (view.width / 2, 4), ImageFont.load_default(15)
        ImageDraw.Draw(view).text(place, panel.caption(name), "white", font, "ma", align="center")
    return views


def controls_of(panel, folder):
    panel.screenshot(folder / "panel.png")
    return Image.open(folder / "panel.png").convert("RGB")


def beside(controls, *rows):
    width, height = (side + 4 for side in rows[0][0].size)
    size = controls.width + len(rows[0]) * width, max(controls.height, len(rows) * height - 4)
    sheet = Image.new("RGB", size, controls.getpixel((0, controls.height - 1)))
    sheet.paste(controls)
    for row, views in enumerate(rows):
        for column, view in enumerate(views):
            sheet.paste(view, (controls.width + 4 + column * width, row * height))
    return sheet


def breast(patch, folder):
    panel = with_sample(patch, folder, "breast-visits", (320, 240))
    panel.register()
    return panel, controls_of(panel, folder)


def prostate(patch, folder):
    panel = with_sample(patch, folder, "prostate", (440, 581))
    panel.register()
    controls, deformable = controls_of(panel, folder), views_of(panel)
    panel.choose(stageChoice="Rigid")
    return panel, beside(controls, deformable, views_of(panel))


def mammography(patch, folder):
    panel = with_sample(patch, folder, "mammography", (380, 620))
    films = panel.logic.matching(*map(panel.session.state.node, ("cc", "mlo"))).films()
    panel.settle(lambda: panel.screen.click(LEFT, films["cc"].to_ras(mammogram_pair().cc_mass_xy)))
    panel.wait()
    return panel, beside(controls_of(panel, folder), views_of(panel))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        review_modes(Path(scratch)).save(PICTURES / "review.png", optimize=True)
        for name, make in {"panel": breast, "prostate": prostate, "mammography": mammography}.items():
            with pytest.MonkeyPatch.context() as patch:
                desktop, picture = make(patch, Path(scratch))
                picture.save(PICTURES / f"{name}.png", optimize=True)
                desktop.quit()
