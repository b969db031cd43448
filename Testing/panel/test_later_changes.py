"""What the panel and the views show stays true as the scene changes around a result."""

import sys
from pathlib import Path

import pytest
import scenes
import slicer
from PySide6 import QtTest

from GuidedMorphSlicerLib.changes import why_outdated
from GuidedMorphSlicerLib.review import Review

STORED = Path(__file__).parents[1] / "slicer_side" / "stored"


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


def drawn_in(panel, *nodes):
    views = {name[0]: panel.screen.node(name).GetID() for name in ("Red", "Yellow")}
    return ["".join(key for key in views if node.GetDisplayNode().IsDisplayableInView(views[key])) for node in nodes]


def own_views(scene):
    nodes = [node for node in scene.GetNodes() if node.IsA("vtkMRMLSegmentationNode") or node.IsA("vtkMRMLMarkupsNode")]
    return {node.GetID(): node.GetDisplayNode().GetViewNodeIDs() for node in nodes if node.GetSaveWithScene()}


@pytest.fixture
def drawn(panel, scans, a_small_pair):
    """An outline on the prior and points on both scans, all chosen in the panel."""
    dense = a_small_pair.moving_dense
    outline = scenes.add_segmentation(panel.scene, {"dense": ((1, 0, 1), dense.values > 0)}, dense.grid.ijk_to_ras)
    outline.CreateDefaultDisplayNodes()
    lists = [scenes.add_points(panel.scene, p.ras) for p in (a_small_pair.fixed_points, a_small_pair.moving_points)]
    panel.unfold()
    panel.choose(fixedSelector=scans[0], movingSelector=scans[1], labelsSelector=outline)
    panel.choose(fixedPointsSelector=lists[0], movingPointsSelector=lists[1])
    return outline, *lists


@pytest.mark.slow
def test_outlines_and_points_are_drawn_only_on_the_picture_that_they_fit(panel, drawn):
    outline, current, prior = drawn
    earlier, result = panel.register(), panel.register()
    back_and_forth = [panel.logic.carry(result.node, current, inverse=True), panel.logic.carry(result.node, prior)]
    nodes = current, outline, prior, result.labels[0], result.points, *back_and_forth, earlier.labels[0], earlier.points
    assert drawn_in(panel, *nodes) == ["R", "Y", "Y", "R", "R", "Y", "R", "", ""]
    assert all(node.GetDisplayNode().IsDisplayableInView("vtkMRMLSliceNodeGreen") for node in nodes)
    panel.choose(modeChoice="Side by side")
    assert drawn_in(panel, *nodes) == ["R", "", "", "RY", "RY", "", "RY", "", ""]
    review = Review.find(panel.logic, panel.scene)
    review.set_stage("affine")
    assert drawn_in(panel, *nodes) == ["R", "", "", "R", "R", "", "R", "", ""]
    review.set_stage("unregistered")
    assert drawn_in(panel, outline) == ["Y"]
    outline.SetAndObserveTransformNodeID(result.node.GetID())
    assert drawn_in(panel, outline) == ["R"]
    panel.choose(modeChoice="Off")
    assert set(own_views(panel.scene).values()) == {()}


@pytest.mark.slow
def test_a_scene_saved_during_a_review_gives_each_node_its_own_views_back(panel, drawn, tmp_path):
    chosen = ("vtkMRMLSliceNodeRed", "vtkMRMLSliceNodeGreen")
    drawn[0].GetDisplayNode().SetViewNodeIDs(chosen)
    panel.register()
    again = scenes.reopened(panel.scene, tmp_path / "again")
    Review.find(panel.logic, again).close()
    views = own_views(again)
    assert views.pop(drawn[0].GetID()) == chosen and set(views.values()) == {()}


@pytest.mark.parametrize("is_loaded_first", [False, True])
def test_a_saved_review_comes_back_without_the_panel(slicer_app, is_loaded_first):
    steps = [slicer_app.start_up, lambda: slicer_app.scene.ReadFromMRB(str(STORED / "review-v1.mrb"), True)]
    for step in reversed(steps) if is_loaded_first else steps:
        step()
    slicer_app.until(lambda: slicer_app.screen.logics["Yellow"].GetLayerVolumeNode(0))
    assert slicer_app.screen.pixels("Red").max() > 100 and slicer_app.screen.pixels("Yellow").max() > 100
    Review.find(None, slicer_app.scene).close()


def test_a_scene_without_a_review_loads_no_review_code(slicer_app, monkeypatch):
    monkeypatch.setitem(sys.modules, "GuidedMorphSlicerLib.review", None)  # importing it now raises
    slicer_app.start_up()
    assert slicer_app.scene.ReadFromMRB(str(STORED / "result-v1.mrb"), True)
    loaded = scenes.contents(slicer_app.scene)
    slicer_app.settle(lambda: QtTest.QTest.qWait(100))
    assert scenes.contents(slicer_app.scene) == loaded
