"""Times the mammography panel on two 3000x4000 views. With --picture, remakes its screenshot, which needs OpenGL."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "GuidedMorphSlicer"))
sys.path.append(str(ROOT / "Testing" / "panel"))

import numpy as np  # noqa: E402
import pytest  # noqa: E402
from desktop import Desktop  # noqa: E402
from PIL import Image, ImageDraw, ImageFont  # noqa: E402
from test_mammography import PURPOSE, VIEWS, add_films, click, drag, hang, ras  # noqa: E402

from guidedmorph.mammogram_phantom import mammogram_pair  # noqa: E402


def timed(panel, action):
    began = time.perf_counter()
    action()
    for name in VIEWS.values():
        panel.screen.logics[name].GetImageDataConnection().GetProducer().Update()
    return time.perf_counter() - began


def benchmark(panel):
    panel.until(lambda: panel.logic.worker.ready)
    for seed in range(3):
        pair = mammogram_pair(4000, seed)
        nodes = add_films(panel.scene, pair)
        for node in nodes:
            node.CreateDefaultDisplayNodes()  # as loading does
        panel.choose(purposeChoice=PURPOSE, ccSelector=None, mloSelector=None)
        panel.longest_block_s = 0
        first_s = timed(panel, lambda nodes=nodes: hang(panel, *nodes))
        print(f"first answer: {first_s:.2f} s; longest block: {panel.longest_block_s:.2f} s")
    offsets = np.random.default_rng(0).uniform(-300, 300, (10, 2))
    places = [(kind, ras(getattr(pair, f"{kind}_mass_xy") + offset)) for offset in offsets for kind in VIEWS]
    clicks_s = [timed(panel, lambda place=place: click(panel, *place)) for place in places]
    print(f"further click: median {statistics.median(clicks_s):.3f} s, longest {max(clicks_s):.3f} s")
    panel.unfold("breastSection")
    panel.click("dragButton")
    for name in ("Posterior", "Outline"):
        print(f"drag, {name}: {timed(panel, lambda name=name: drag(panel, 'cc', name, 0, (20, 20, 0))):.3f} s")
    assert not panel.text("findingsMessage")


def picture(panel, folder):
    panel.choose(purposeChoice=PURPOSE)
    panel.click("sampleButton")
    panel.wait()
    films = panel.logic.matching(*map(panel.session.state.node, VIEWS)).films()
    panel.settle(lambda: panel.screen.click("Red", films["cc"].to_ras(mammogram_pair().cc_mass_xy)))
    panel.wait()
    panel.screenshot(folder / "panel.png")
    (width, height), controls = panel.screen.size, Image.open(folder / "panel.png")
    sheet = Image.new("RGB", (controls.width + 2 * (width + 4), height), controls.getpixel((0, controls.height - 1)))
    sheet.paste(controls)
    for index, name in enumerate(VIEWS.values()):
        view = Image.fromarray(panel.screen.screenshot(name))
        ImageDraw.Draw(view).text((width / 2, 4), panel.caption(name), "white", ImageFont.load_default(16), "ma")
        sheet.paste(view, (controls.width + 4 + index * (width + 4), 0))
    sheet.save(ROOT / "Resources" / "Screenshots" / "mammography.png", optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        is_picture = "--picture" in sys.argv
        desktop = Desktop(patch, Path(name), (380, 620) if is_picture else (700, 1000), windows=is_picture).open()
        picture(desktop, Path(name)) if is_picture else benchmark(desktop)
        desktop.quit()
