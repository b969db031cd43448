"""How long each review call blocks, with the reslicing of both views that follows it, on a 256x256x128 phantom."""

import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "GuidedMorphSlicer"))

import scenes
from slice_views import Screen

from guidedmorph.phantom import breast_pair, scan_grid
from GuidedMorphSlicerLib.logic import Logic
from GuidedMorphSlicerLib.review import LEFT, MODES, Review


def milliseconds(screen, action):
    began = time.perf_counter()
    action()
    for logic in screen.logics.values():
        if port := logic.GetImageDataConnection():
            port.GetProducer().Update()
    return 1000 * (time.perf_counter() - began)


def main(folder):
    logic, scene = Logic(), scenes.new_scene(folder)
    node = logic.register(*scenes.add_scans(scene, breast_pair(fixed_grid=scan_grid((256, 256, 128)))), warp=False)
    logic.worker.close()
    screen = Screen(scene, (700, 900))
    timed = partial(milliseconds, screen)
    print(f"open {timed(partial(Review, logic, node)):.0f} ms")
    review = Review.find(logic, scene)
    for mode in MODES:
        show = timed(partial(review.show, mode))
        scrolls = [timed(partial(screen.scroll, LEFT, step_mm)) for step_mm in 5 * [1.3] + 5 * [-1.3]]
        stage = max(timed(partial(review.set_stage, stage)) for stage in ("affine", "deformable"))
        flick, jump = timed(review.flick), timed(partial(review.jump, "moving", (96, 30, 2)))
        print(
            f"{mode}: show {show:.0f}, scroll {statistics.median(scrolls):.0f} (worst {max(scrolls):.0f}), "
            f"stage {stage:.0f}, flick {flick:.0f}, jump {jump:.0f} ms"
        )
    print(f"close {timed(review.close):.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
