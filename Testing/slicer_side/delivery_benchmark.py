"""Times the panel's Save report and Export DICOM on a 512x512x160 phantom with a segmentation, offscreen."""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "GuidedMorphSlicer"))
sys.path.extend([str(Path(__file__).parents[2]), str(Path(__file__).parents[1] / "panel")])

import numpy as np
import pytest
import scenes
from desktop import Desktop
from test_delivery import click, import_as_dicom
from Testing.dicom_in.phantoms import as_stored

from guidedmorph.geometry.volume import Volume
from guidedmorph.phantom import breast_pair, scan_grid


def finer(volume):
    grid = volume.grid.parallel(np.full(3, -3 / 8), volume.grid.size * 4, np.full(3, 1 / 4))
    return Volume(volume.values.repeat(4, 0).repeat(4, 1).repeat(4, 2), grid)


def main(folder):
    panel = Desktop(pytest.MonkeyPatch(), folder).open()
    fixed_grid, moving_grid = (scan_grid((128, 128, 40), (2.6, 2, 4), tilt) for tilt in ((10, 0, 5), (-5, 5, 0)))
    pair, scans = breast_pair(1, fixed_grid=fixed_grid, moving_grid=moving_grid), []
    for side in ("fixed", "moving"):
        scan = finer(as_stored(getattr(pair, side)))
        scans.append(scenes.add_volume(panel.scene, scan.values, scan.grid.ijk_to_ras))
        import_as_dicom(panel, scans[-1], scan, folder / side)
    dense = finer(pair.moving_dense)
    outline = scenes.add_segmentation(panel.scene, {"dense": ((1, 0, 0), dense.values > 0)}, dense.grid.ijk_to_ras)
    node = panel.logic.register(*scans, labels=outline, stop_after="stage1")
    panel.settle(lambda: panel.session.state.choose_result(node))
    for button, name in (("saveReportButton", "report.html"), ("exportDicomButton", "out")):
        panel.longest_block_s, began = 0, time.perf_counter()
        said = click(panel, button, folder / name)
        print(f"{time.perf_counter() - began:.1f} s, longest block {panel.longest_block_s:.2f} s: {said}")
    panel.quit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
