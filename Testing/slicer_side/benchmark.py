"""Times each feature in the panel, in Slicer's console and through the Python API, on phantoms, in one table."""

import argparse
import statistics
import sys
import tempfile
import time
from functools import cache, partial
from itertools import count
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path[:0] = map(str, (ROOT / "GuidedMorphSlicer", ROOT, ROOT / "Testing" / "panel"))

import numpy as np  # noqa: E402
import pytest  # noqa: E402
import scenes  # noqa: E402
from desktop import Desktop  # noqa: E402

# Large has ten times the voxels of usual.
BREASTS = {"small": (128, 128, 32), "usual": (256, 256, 64), "large": (512, 512, 160)}
ULTRASOUNDS = {"small": (80, 64, 48), "usual": (160, 160, 120), "large": (345, 345, 258)}
FILM_ROWS = {"small": 512, "usual": 1800, "large": 5700}
LANDMARKS = {"small": 4, "usual": 40, "large": 400}
SEED = 11


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


class Bench:
    """The panel, offscreen. Its times include Slicer's reslicing of two views."""

    def __init__(self, folder):
        self.panel, self.size = Desktop(pytest.MonkeyPatch(), folder, view_size=(700, 700)), ""
        self.scene, self.new_paths = self.panel.scene, (folder / str(number) for number in count())
        sys.excepthook = sys.__excepthook__

    def row(self, feature, panel=None, console=None, api=None):
        figures = [*(self.in_panel(panel) if panel else (None, None)), *(f and timed(f) for f in (console, api))]
        self.print(feature, *figures)

    def print(self, feature, *seconds):
        cells = ["" if each is None else f"{each:.2f}" for each in (*seconds, None, None)[:4]]
        print("|", " | ".join([feature, self.size, *cells]), "|", flush=True)

    def in_panel(self, action):
        """The seconds until all is drawn, and the longest for which the interface did not answer."""
        self.panel.settle(self.draw)
        self.panel.longest_block_s = 0
        return timed(lambda: (action(), self.panel.wait(), self.panel.settle(self.draw))), self.panel.longest_block_s

    def draw(self):
        for logic in self.panel.screen.logics.values():
            if port := logic.GetImageDataConnection():
                port.GetProducer().Update()

    def scroll(self, feature):
        steps = [timed(lambda mm=mm: (self.panel.screen.scroll("Red", mm), self.draw())) for mm in (2, 2, 2, -3, -3)]
        self.print(feature, statistics.median(steps), max(steps))

    def add(self, volume, name="scan"):
        node = scenes.add_volume(self.scene, volume.values, volume.grid.ijk_to_ras, name)
        node.CreateDefaultDisplayNodes()  # as loading does
        return node

    def outline(self, masks, grid):
        coloured = {str(number): ((1, 1, 0), inside) for number, inside in enumerate(masks)}
        node = scenes.add_segmentation(self.scene, coloured, grid.ijk_to_ras)
        node.GetSegmentation().CollapseBinaryLabelmaps()  # Segment Editor's segments share a layer
        return node

    def clear(self):
        self.panel.settle(lambda: self.scene.Clear(0))
        self.panel.unfold()


def resized(volume, size, noise=0.02):
    """Fresh noise keeps a large scan as hard to compress as a real one. A mask has none."""
    from guidedmorph.geometry.resampling import warp_volume
    from guidedmorph.geometry.sampling import unmoved
    from guidedmorph.geometry.volume import Volume, nearest_on

    step = volume.grid.size / size
    grid = volume.grid.parallel((step - 1) / 2, size, step)
    if not noise:
        return Volume(nearest_on(grid, volume), grid)
    values = warp_volume(volume, unmoved(grid)).values
    rng, top = np.random.default_rng(SEED), max(2, int(noise * volume.values.max()))
    return Volume(values.astype(np.int16) + rng.integers(0, top, grid.shape, np.int16), grid)


@cache
def breast_pair():
    from guidedmorph import phantom

    return phantom.breast_pair(SEED, fixed_grid=phantom.scan_grid((192, 144, 48)))


@cache
def breast_visits():
    from guidedmorph import phantom

    grids = [phantom.scan_grid((144, 112, 40))] * 2
    return [phantom.breast_series(SEED, grids=grids, times_s=(0, 90), visit=visit) for visit in (0, 1)]


def pairs(bench):
    from test_delivery import click, import_as_dicom
    from test_lesions_and_correcting import drive

    import guidedmorph
    from guidedmorph.geometry.volume import Volume
    from GuidedMorphSlicerLib.correcting import Correction

    panel, logic, pair, size = bench.panel, bench.panel.logic, breast_pair(), BREASTS[bench.size]
    volumes = [resized(scan, size) for scan in (pair.fixed, pair.moving)]
    scans, grid, results = list(map(bench.add, volumes)), volumes[0].grid, []
    panel.choose(purposeChoice="Breast MRI: compare two visits", fixedSelector=scans[0], movingSelector=scans[1])

    def register(feature, nodes, given):
        console, api = partial(logic.register, *scans, **nodes), partial(guidedmorph.register, *volumes, **given)
        bench.row(feature, panel.register, None if nodes else console, lambda: results.append(api()))

    register("Register", {}, {})
    node = panel.session.state.node("result")
    for mode in map(panel["modeChoice"].itemText, range(1, panel["modeChoice"].count())):
        bench.row(f"Show: {mode}", partial(panel.choose, modeChoice=mode))
        bench.scroll(f"Scroll: {mode}")

    folders = next(bench.new_paths), next(bench.new_paths)
    path, again = next(bench.new_paths), partial(next, bench.new_paths)
    bench.row(
        "Report",
        lambda: click(panel, "saveReportButton", path.with_suffix(".html")),
        lambda: logic.save_report(node, again().with_suffix(".html")),
        lambda: guidedmorph.write_page(results[0], *volumes, again().with_suffix(".html")),
    )
    for scan, volume, folder in zip(scans, volumes, folders, strict=True):
        import_as_dicom(panel, scan, volume, folder)
    bench.row(
        "DICOM export",
        lambda: click(panel, "exportDicomButton", again()),
        lambda: logic.export_dicom(node, again()),
        lambda: guidedmorph.export_dicom(results[0], again(), fixed=folders[0], moving=folders[1]),
    )

    rng, ends = np.random.default_rng(SEED), (pair.fixed_points.ras, pair.moving_points.ras)
    rows = np.arange(LANDMARKS[bench.size]) % len(ends[0])
    lists = [scenes.add_points(bench.scene, ras[rows] + rng.normal(0, 0.1, (len(rows), 3))) for ras in ends]
    bench.row("Landmarks", lambda: panel.choose(fixedPointsSelector=lists[0], movingPointsSelector=lists[1]))
    bench.row("Drag a landmark", lambda: panel.settle(lambda: lists[0].SetNthControlPointPosition(0, *ends[0][0])))
    panel.choose(fixedPointsSelector=None, movingPointsSelector=None)

    driving = ends[0][0] + (0, 0, 9), ends[1][0] + (0, 0, 15)
    drive(panel, *driving)
    points = [guidedmorph.Points(ras[None], ("D1",)) for ras in driving]
    bench.row(
        "Correct by a click",
        lambda: panel.click("rerunButton"),
        Correction(logic, node).rerun,
        lambda: guidedmorph.register(*volumes, previous=results[0], drive_points=points),
    )

    panel.choose(fixedPointsSelector=None, movingPointsSelector=None)
    for points in lists:  # or each new result would take their check over
        bench.scene.RemoveNode(points)

    dense = resized(pair.moving_dense, size, noise=0)
    labels = Volume((dense.values > 0) * (1 + np.arange(size[0]) * 5 // size[0]).astype(np.uint8), grid)
    masks = [inside for value in range(1, 6) if (inside := labels.values == value).any()]
    outline = bench.outline(masks, grid)
    panel.choose(carrySelector=outline)
    bench.row(
        "Carry labels",
        lambda: panel.click("carryButton"),
        lambda: logic.carry(node, outline),
        lambda: guidedmorph.apply(results[0], labels, kind="labels"),
    )

    coarse = pair.fixed.grid.voxel_centres_ras()
    balls = [Volume((np.linalg.norm(coarse - ras[0], axis=-1) < 12).view(np.uint8), pair.fixed.grid) for ras in ends]
    lesions = dict(zip(("fixed_lesions", "moving_lesions"), (resized(b, size, noise=0) for b in balls), strict=True))
    drawn = [bench.outline([ball.values > 0], grid) for ball in lesions.values()]
    panel.choose(fixedLesionsSelector=drawn[0], movingLesionsSelector=drawn[1])
    register("Register with lesions", dict(zip(lesions, drawn, strict=True)), lesions)


def scene_files(bench):
    """Slicer's own writer and reader do nearly all of the work."""
    panel, pair = bench.panel, breast_pair()
    scans = [bench.add(resized(scan, BREASTS[bench.size])) for scan in (pair.fixed, pair.moving)]
    panel.choose(purposeChoice="Breast MRI: compare two visits")
    panel.register(*scans)
    path = str(next(bench.new_paths).with_suffix(".mrb"))
    bench.row("Save the scene", lambda: panel.settle(lambda: bench.scene.WriteToMRB(path)))
    bench.row("Reopen the scene", lambda: panel.settle(lambda: bench.scene.ReadFromMRB(path, True)))
    assert panel.caption("Red")


def bent(bench):
    panel, pair = bench.panel, breast_pair()
    scans = [bench.add(resized(scan, BREASTS[bench.size])) for scan in (pair.fixed, pair.moving)]
    scans[1].SetAndObserveTransformNodeID(scenes.add_bend(bench.scene).GetID())
    panel.choose(purposeChoice="Breast MRI: compare two visits")
    bench.row("Register under a warp", partial(panel.register, *scans))
    for mode in ("Side by side", "Fade", "Colour fusion"):
        panel.choose(modeChoice=mode)
        bench.scroll(f"Scroll under a warp: {mode}")


def series(bench):
    import guidedmorph

    panel, logic = bench.panel, bench.panel.logic
    visits = [[resized(phase, BREASTS[bench.size]) for phase in visit.phases] for visit in breast_visits()]
    now, before = (scenes.add_sequence(bench.scene, phases, (0, 90))[0] for phases in visits)
    panel.choose(purposeChoice="Breast MRI: motion between phases", fixedSelector=now)
    api = partial(guidedmorph.correct_phases, visits[0], times_s=(0, 90))
    bench.row("Series of 2 phases", panel.register, partial(logic.correct_phases, now), api)
    bench.row("Another phase", partial(panel.choose, phaseChoice=panel["phaseChoice"].itemText(0)))
    panel.choose(purposeChoice="Breast MRI: compare two visits", movingSelector=before)
    given = [guidedmorph.Visit(phases, times_s=(0, 90)) for phases in visits]
    bench.row("Study of 2 such visits", panel.register, None, lambda: guidedmorph.register_study(given[0], given[1:]))


def prostate(bench):
    import guidedmorph
    from guidedmorph.prostate_phantom import prostate_pair

    panel, logic, pair, size = bench.panel, bench.panel.logic, cache(prostate_pair)(SEED), ULTRASOUNDS[bench.size]
    volumes, glands = (resized(pair.fixed, size), pair.moving), (resized(pair.fixed_gland, size, 0), pair.moving_gland)
    scans, outlines = list(map(bench.add, volumes)), [bench.outline([each.values > 0], each.grid) for each in glands]
    targets = scenes.add_points(bench.scene, pair.moving_targets.ras)
    panel.choose(purposeChoice="Prostate: MRI targets on ultrasound", ultrasoundSelector=scans[0], mriSelector=scans[1])
    panel.choose(fixedOutlineSelector=outlines[0], movingOutlineSelector=outlines[1], targetPointsSelector=targets)

    def fuse(register, scans, masks, targets):
        return register(
            *scans, preset="prostate", fixed_mask=masks[0], moving_mask=masks[1], targets=targets, warp=False
        )

    api = partial(fuse, guidedmorph.register, volumes, glands, pair.moving_targets)
    bench.row("Prostate fusion", panel.register, partial(fuse, logic.register, scans, outlines, targets), api)

    inside_ras = pair.fixed.grid.to_ras(np.argwhere(pair.fixed_gland.values)[:, ::-1])
    reaches = (inside_ras @ way for way in (*np.eye(3), *-np.eye(3)))
    edge = guidedmorph.Points(np.array([inside_ras[mm > mm.max() - 1].mean(0) for mm in reaches]), ("",) * 6)
    clicks = scenes.add_points(bench.scene, edge.ras)
    panel.settle(lambda: panel.session.state.choose("fixed_clicks", clicks))
    bench.row(
        "Outline from clicks",
        lambda: panel.click("fixedProposeButton"),
        lambda: logic.outline_gland(scans[0], clicks, modality="ultrasound"),
        lambda: guidedmorph.outline_gland(volumes[0], edge, modality="ultrasound"),
    )


def mammograms(bench):
    from test_mammography import PURPOSE, add_films, click, drag, hang, ras

    import guidedmorph
    from guidedmorph.mammogram_phantom import mammogram_pair

    panel, pair, views = bench.panel, mammogram_pair(FILM_ROWS[bench.size], SEED), []
    films = add_films(bench.scene, pair)
    for node in films:
        node.CreateDefaultDisplayNodes()
    panel.choose(purposeChoice=PURPOSE)

    def read():
        views.append(guidedmorph.Mammograms(guidedmorph.View(pair.cc), guidedmorph.View(pair.mlo)))
        views[0].pairs()

    bench.row("Two mammograms", lambda: hang(panel, *films), None, read)
    at = pair.cc_mass_xy
    console = partial(panel.logic.match, *films, at=at + 1)
    bench.row("Click a finding", lambda: click(panel, "cc", ras(at)), console, lambda: views[0].match(at))
    panel.click("dragButton")
    bench.row("Drag the outline", lambda: drag(panel, "cc", "Outline", 0, (5, 5, 0)))
    assert not panel.text("findingsMessage")


FEATURES = {feature.__name__: feature for feature in (pairs, bent, scene_files, series, prostate, mammograms)}


def main(folder, names, sizes):
    print("| Feature | Size | Panel, s | Longest freeze, s | Console, s | Python API, s |\n" + "|---" * 6 + "|")
    bench = Bench(folder)
    opening_s = timed(bench.panel.open)  # before anything of the engine is imported, which would flatter it
    bench.print("Open the panel", opening_s, opening_s)
    bench.print("Until the engine is ready", timed(lambda: bench.panel.until(lambda: bench.panel.logic.worker.ready)))
    for name in names:
        for bench.size in sizes:
            bench.clear()
            FEATURES[name](bench)
    bench.panel.quit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(FEATURES), choices=FEATURES)
    parser.add_argument("--sizes", nargs="+", default=list(BREASTS), choices=BREASTS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), options.only, options.sizes)
