"""What the panel and the views show stays true as the scene changes around a result."""

import numpy as np
import pytest
import scenes
import slicer

from GuidedMorphSlicerLib.changes import why_outdated


def test_a_rigid_result_is_captioned_as_rigid(panel, scans):
    panel.unfold()
    panel.choose(stopAfterChoice="Shift and turn (rigid)")
    panel.register(*scans)
    assert "Prior, shifted and turned (rigid)" in panel.caption("Red")


def test_the_reason_replaces_the_verdict_while_the_result_or_a_scan_is_changed(panel, scans, tmp_path):
    result, prior = panel.register(*scans), scans[1]
    verdict, voxels = panel.text("verdictText"), slicer.util.arrayFromVolume(prior)

    def flip_a_row():
        voxels[len(voxels) // 2] = voxels[len(voxels) // 2, ::-1].copy()
        slicer.util.arrayFromVolumeModified(prior)

    for change, reason in ((result.node.Inverse, "edited or inverted"), (flip_a_row, "prior scan's voxels")):
        panel.settle(change)
        assert reason in panel.text("verdictText") and verdict not in panel.text("verdictText")
        assert not panel.text("verdictDetails")
        panel.settle(change)
        assert panel.text("verdictText") == verdict
    assert not why_outdated(panel.logic.result(scenes.result_node(scenes.reopened(panel.scene, tmp_path / "again"))))
    parent = scenes.add_linear(panel.scene, scenes.pose((0, 0, 20), (30, 0, 0)))
    panel.settle(lambda: prior.SetAndObserveTransformNodeID(parent.GetID()))
    assert panel.text("verdictText") == verdict
    panel.settle(prior.HardenTransform)
    assert "prior scan has been moved" in panel.text("verdictText")


def test_a_message_goes_with_its_scan(panel, scans):
    panel.choose(fixedSelector=scans[0], movingSelector=scans[1])
    scans[1].SetAndObserveImageData(None)
    panel.register()
    assert "no voxels" in panel.text("registerMessage")
    panel.settle(lambda: panel.scene.RemoveNode(scans[1]))
    assert not panel.text("registerMessage")
