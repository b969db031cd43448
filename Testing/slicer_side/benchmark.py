"""How long the console blocks its caller, and what a result adds to a saved scene, on a 256x256x128 phantom."""

import sys
import tempfile
import time
import zipfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "GuidedMorphSlicer"))

import scenes

from guidedmorph.phantom import breast_pair, scan_grid
from GuidedMorphSlicer import GuidedMorphSlicerLogic


def timed(action):
    began = time.perf_counter()
    value = action()
    return value, time.perf_counter() - began


def main(folder):
    logic, scene = GuidedMorphSlicerLogic(), scenes.new_scene(folder / "cache")
    logic.warm()
    pair = breast_pair(fixed_grid=scan_grid((256, 256, 128)))
    scans = scenes.add_scans(scene, pair)
    masks = {"dense": ((1, 1, 0), pair.moving_dense.values > 0)}
    labels = scenes.add_segmentation(scene, masks, pair.moving.grid.ijk_to_ras)
    for scan in scans:
        scan.CreateDefaultDisplayNodes()
    while not (logic.worker.ready or logic.worker.failure):
        time.sleep(0.05)
        logic.worker.poll()

    job, start_s = timed(lambda: logic.start(*scans, labels=labels))
    polls = [timed(job.poll)]
    while not polls[-1][0]:
        time.sleep(0.02)
        polls.append(timed(job.poll))
    _, result_s = timed(job.result)
    job = logic.start(*scans)
    while job.step != "stage1" and not job.poll():
        time.sleep(0.02)
    _, cancel_s = timed(job.cancel)
    print(f"start {start_s:.3f} s, longest poll {max(seconds for _, seconds in polls):.3f} s")
    print(f"result {result_s:.3f} s, cancel {cancel_s:.3f} s")

    scene.WriteToMRB(str(folder / "scene.mrb"))
    with zipfile.ZipFile(folder / "scene.mrb") as bundle:
        for entry in bundle.infolist():
            if entry.filename.endswith((".h5", "/prior.nrrd")):
                print(f"{Path(entry.filename).name}: {entry.compress_size / 1e6:.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
