"""Times the panel, offscreen: python Testing/slicer_side/benchmark.py [CASE] [--bend | --phases N | --prostate]"""

import argparse
import statistics
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).parents[2] / "GuidedMorphSlicer"))
sys.path.append(str(Path(__file__).parents[1] / "panel"))

import numpy as np
import pytest
import scenes
from desktop import Desktop


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def add_case(scene, case):
    """The two scans, and the prior scan's dense tissue as a segmentation."""
    from guidedmorph import inputs, phantom  # not before the panel has opened, which would flatter it

    if case:
        volumes = [inputs.as_image(case / f"{name}.nrrd", name) for name in ("fixed", "moving", "moving_dense")]
    else:
        pair = phantom.breast_pair(fixed_grid=phantom.scan_grid((256, 256, 128)))
        volumes = pair.fixed, pair.moving, pair.moving_dense
    fixed, moving, dense = volumes
    print("voxels:", *fixed.grid.size)
    scans = [
        scenes.add_volume(scene, volume.values, volume.grid.ijk_to_ras, name)
        for name, volume in (("current", fixed), ("prior", moving))
    ]
    for scan in scans:
        scan.CreateDefaultDisplayNodes()
    return scans, scenes.add_segmentation(scene, {"dense": ((1, 1, 0), dense.values > 0)}, dense.grid.ijk_to_ras)


def time_series(panel, count, repeats):
    from guidedmorph import phantom

    made = phantom.breast_series(grids=[phantom.scan_grid((256, 256, 128))] * 2, times_s=(0, 90))
    phases = [made.phases[0], *[made.phases[1]] * (count - 1)]
    sequence, _ = scenes.add_sequence(panel.scene, phases, range(0, 90 * count, 90))
    panel.choose(purposeChoice="Breast MRI: motion between phases", fixedSelector=sequence)
    time_registering(panel, repeats)
    for name in ("phaseChoice", "compareChoice"):
        last = {name: panel[name].itemText(panel[name].count() - 1)}
        print(f"{name}: {timed(lambda last=last: (panel.choose(**last), draw(panel))):.3f} s")


def time_prostate(panel, case, repeats):
    """Each rerun follows an edit to the ultrasound's outline."""
    from guidedmorph import inputs, prostate_phantom

    if case:
        names = "fixed", "moving", "fixed_gland", "moving_gland"
        pair = SimpleNamespace(**{name: inputs.as_image(case / f"{name}.nrrd", name) for name in names})
    else:
        pair = prostate_phantom.prostate_pair()
    nodes, gland = scenes.add_prostate(panel.scene, pair), pair.moving_gland
    centre_ras = gland.grid.to_ras(np.argwhere(gland.values).mean(0)[::-1])
    targets = scenes.add_points(panel.scene, centre_ras + 8 * np.eye(3))
    panel.choose(purposeChoice="Prostate: MRI targets on ultrasound", ultrasoundSelector=nodes[0], mriSelector=nodes[1])
    panel.choose(fixedOutlineSelector=nodes[2], movingOutlineSelector=nodes[3], targetPointsSelector=targets)
    time_registering(panel, 1)
    inside = pair.fixed_gland.values > 0
    for _ in range(repeats):
        inside[np.argwhere(inside)[-1, 0]] = False
        panel.settle(lambda: scenes.paint(nodes[2], "id-gland", inside, pair.fixed_gland.grid.ijk_to_ras))
        time_registering(panel, 1)
        print(f"  of which the engine: {sum(panel.session.state.result.report['seconds'].values()):.2f} s")


def draw(panel, scroll_mm=0):
    if scroll_mm:
        panel.screen.scroll("Red", scroll_mm)
    for view in ("Red", "Yellow"):
        panel.screen.logics[view].GetImageDataConnection().GetProducer().Update()


def time_registering(panel, repeats):
    panel.until(lambda: panel.logic.worker.ready)
    panel.longest_block_s = 0
    seconds = [timed(lambda: (panel.register(), panel.settle(lambda: draw(panel)))) for _ in range(repeats)]
    print("click to overlay:", *[f"{each:.2f}" for each in seconds], f"s; longest block {panel.longest_block_s:.3f} s")


def time_reviewing(panel):
    for mode in [panel["modeChoice"].itemText(index) for index in range(1, panel["modeChoice"].count())]:
        switch_s = timed(lambda mode=mode: (panel.choose(modeChoice=mode), draw(panel)))
        step_s = statistics.median(timed(lambda step=step: draw(panel, step)) for step in (2, 2, 2, -2, -2, -2))
        print(f"{mode}: switch {switch_s:.3f} s, scroll {1000 * step_s:.0f} ms a slice")


def main(folder, options):
    panel = Desktop(pytest.MonkeyPatch(), folder, view_size=(700, 700))
    sys.excepthook = sys.__excepthook__
    print(f"opening: {timed(panel.open):.3f} s")
    if options.prostate:
        time_prostate(panel, options.case, options.repeats)
        panel.quit()
        return
    if options.phases:
        time_series(panel, options.phases, options.repeats)
        panel.quit()
        return
    scans, labels = add_case(panel.scene, options.case)
    panel.unfold()
    panel.choose(fixedSelector=scans[0], movingSelector=scans[1], labelsSelector=None if options.case else labels)
    if options.bend:
        scans[1].SetAndObserveTransformNodeID(scenes.add_bend(panel.scene).GetID())
    time_registering(panel, options.repeats)
    time_reviewing(panel)

    panel.scene.WriteToMRB(str(folder / "scene.mrb"))
    with zipfile.ZipFile(folder / "scene.mrb") as bundle:
        for entry in bundle.infolist():
            if entry.filename.endswith(("transform.h5", "/prior.nrrd")):
                print(f"{Path(entry.filename).name}: {entry.compress_size / 1e6:.1f} MB")

    panel.click("registerButton")
    panel.until(lambda: panel.text("progressText").startswith(("Deforming", "Preparing")))
    print(f"cancel: {timed(lambda: panel.click('cancelButton')):.3f} s")
    panel.quit()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "case", nargs="?", type=Path, help="a folder with fixed, moving and moving_dense.nrrd; or a 256x256x128 phantom"
    )
    add("--bend", action="store_true", help="put the prior scan under a grid transform")
    add("--phases", type=int, help="correct a 256x256x128 phantom series of this many phases instead")
    add("--prostate", action="store_true", help="fuse a prostate case, with fixed_gland and moving_gland.nrrd")
    add("--repeats", type=int, default=1)
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), parser.parse_args())
