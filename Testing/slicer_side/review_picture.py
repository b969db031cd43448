"""Remakes the README's picture of the review modes, on the phantom. It needs OpenGL; Mesa's software one will do."""

import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "GuidedMorphSlicer"))

import numpy as np  # noqa: E402
import scenes  # noqa: E402
from PIL import Image, ImageDraw, ImageFont  # noqa: E402
from slice_views import Screen  # noqa: E402

from guidedmorph.phantom import breast_pair, scan_grid  # noqa: E402
from GuidedMorphSlicerLib.logic import Logic  # noqa: E402
from GuidedMorphSlicerLib.review import LEFT, RIGHT, Review  # noqa: E402

WIDTH, HEIGHT, BAND = 400, 280, 74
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


def main(folder):
    logic, scene, pair = Logic(), scenes.new_scene(folder), breast_pair(fixed_grid=scan_grid((256, 180, 56)))
    screen = Screen(scene, (WIDTH, HEIGHT), windows=True)
    review = Review(logic, logic.register(*scenes.add_scans(scene, pair), warp=False))
    logic.worker.close()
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
    target = ROOT / "Resources" / "Screenshots" / "review.png"
    target.parent.mkdir(parents=True, exist_ok=True)
    sheet.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=3, dither=Image.Dither.NONE).save(target, optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
