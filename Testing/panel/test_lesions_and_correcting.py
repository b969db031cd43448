"""Outlines, what was not matched, and correcting by clicking, with the real worker."""

import numpy as np
import pytest
import scenes

from guidedmorph.errors import InputError
from GuidedMorphSlicerLib.correcting import Correction
from GuidedMorphSlicerLib.landmarks import LandmarkCheck

OFF_MM = np.array([0, 0, 9.0])


def add_ball(scene, volume, centre_ras, radius_mm):
    inside = np.linalg.norm(volume.grid.voxel_centres_ras() - centre_ras, axis=-1) < radius_mm
    node = scenes.add_segmentation(scene, {"mass": ((1, 0, 0), inside)}, volume.grid.ijk_to_ras)
    return node, inside.sum() * volume.grid.spacing_mm.prod()


def cells(table):
    return [[table.item(row, n).text() for n in range(table.columnCount())] for row in range(table.rowCount())]


def click_at(panel, ras):
    selection = panel.scene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
    points = panel.scene.GetNodeByID(selection.GetActivePlaceNodeID())
    panel.settle(lambda: points.SetNthControlPointPosition(points.GetNumberOfControlPoints() - 1, *ras))


def drive(panel, fixed_ras, moving_ras):
    panel.click("driveButton")
    assert (panel.caption("Red").split("\n")[0], panel.caption("Yellow")) == ("Current, original", "Prior, original")
    click_at(panel, fixed_ras)
    assert "on the right" in panel.text("correctHint")
    prior_points = panel.session.state.result.drive_points[1]
    assert prior_points.GetDisplayNode().GetViewNodeIDs() == (panel.screen.node("Yellow").GetID(),)
    click_at(panel, moving_ras)


def test_outlines_of_both_visits_give_a_table_that_survives_saving(panel, scans, a_small_pair, tmp_path):
    pair = a_small_pair
    now, now_mm3 = add_ball(panel.scene, pair.fixed, pair.fixed_points.ras[0], 18)
    before, before_mm3 = add_ball(panel.scene, pair.moving, pair.moving_points.ras[0], 13)
    clip, _ = add_ball(panel.scene, pair.moving, pair.moving_points.ras[5], 10)
    baselines = []
    for scan, points, ratio in ((pair.fixed, pair.fixed_points, 2), (pair.moving, pair.moving_points, 3)):
        enhances = np.linalg.norm(scan.grid.voxel_centres_ras() - points.ras[0], axis=-1) < 30
        baselines.append(
            scenes.add_volume(panel.scene, scan.values / np.where(enhances, ratio, 1), scan.grid.ijk_to_ras)
        )
    panel.unfold()
    panel.choose(fixedSelector=scans[0], movingSelector=scans[1], movingExclusionSelector=clip)
    panel.choose(fixedLesionsSelector=now, movingLesionsSelector=before)
    panel.choose(fixedBaselineSelector=baselines[0], movingBaselineSelector=baselines[1])
    result = panel.register()
    assert {"moving_exclusion", "fixed_lesions", "moving_lesions"} <= set(result.report["driven_by"])
    name, diameter, volume, enhancement, warp = shown = cells(panel["lesionsTable"])
    assert name[0] == "mass" and np.allclose([float(text) for text in diameter[1:3]], [26, 36], atol=7)
    assert volume[1:] == [f"{before_mm3:.0f}", f"{now_mm3:.0f}", f"{100 * (now_mm3 / before_mm3 - 1):+.0f}%"]
    assert enhancement[1:] == ["200", "100", "-100 points"] and abs(float(warp[1])) < 20

    reopened = panel.logic.result(scenes.result_node(scenes.reopened(panel.scene, tmp_path / "saved")))
    assert [reopened.lesion_table.GetCellText(1, n) for n in range(5)] == ["mass", *volume]
    assert reopened.inputs["fixed_lesions"].IsA("vtkMRMLSegmentationNode") and len(reopened.inputs) == 5
    panel.choose(movingSelector=None)
    assert shown and panel["lesionsTable"].isHidden() and not panel["movingLesionsSelector"].currentNode()


def test_a_clicked_pair_corrects_the_result_and_the_check_carries_over(panel, scans, a_small_pair):
    pair = a_small_pair
    checking = [scenes.add_points(panel.scene, points.ras[1:]) for points in (pair.fixed_points, pair.moving_points)]
    mask, _ = add_ball(panel.scene, pair.fixed, pair.fixed_points.ras[7], 10)
    panel.unfold()
    assert "Register two scans" in panel["driveButton"].toolTip()
    panel.choose(fixedSelector=scans[0], movingSelector=scans[1], fixedExclusionSelector=mask)
    panel.choose(fixedPointsSelector=checking[0], movingPointsSelector=checking[1])
    first = panel.register()
    assert not panel["rerunButton"].isEnabled()
    spot_ras, wanted_ras = pair.fixed_points.ras[0], pair.moving_points.ras[0] + OFF_MM

    def miss_mm(result):
        return np.linalg.norm(scenes.through(result.node.GetTransformFromParent(), [spot_ras])[0] - wanted_ras)

    drive(panel, spot_ras, wanted_ras)
    drive(panel, spot_ras + 1, pair.moving_points.ras[3])
    contents = scenes.contents(panel.scene)
    panel.click("rerunButton")
    panel.wait()
    assert "contradict each other" in panel.text("correctMessage") and scenes.contents(panel.scene) == contents
    assert panel.session.state.node("result") is first.node and panel.text("verdictText")

    panel.click("undriveButton")
    panel.click("rerunButton")
    panel.wait()
    second = panel.session.state.result
    assert second.node is not first.node and miss_mm(first) > 6 and miss_mm(second) < 3
    assert "fixed_exclusion" in second.report["driven_by"] and second.report["tre_mm"]["used"] >= 38
    assert "honours 1" in panel.text("correctHint") and "warped" in panel.caption("Red")
    assert panel["landmarksTable"].rowCount() == 39 == checking[0].GetNumberOfControlPoints()

    panel.choose(fixedPointsSelector=second.drive_points[0])
    assert "cannot check it" in panel.text("landmarksMessage")


@pytest.mark.slow
def test_placing_driving_points_ends_when_the_views_or_the_mouse_are_taken(panel, scans):
    panel.unfold()
    result = panel.register(*scans)
    panel.click("driveButton")
    click_at(panel, (70, 20, 0))
    panel.click("placeButton")
    assert panel["placeButton"].isChecked() and not panel["driveButton"].isChecked()
    panel.click("driveButton")
    assert panel["driveButton"].isChecked() and not panel["placeButton"].isChecked()
    panel.choose(modeChoice="Side by side")
    assert not panel["driveButton"].isChecked()
    assert [node.GetNumberOfControlPoints() for node in result.drive_points] == [0, 0]


def test_the_console_keeps_driving_and_checking_points_apart(panel, scans, a_small_pair):
    logic, sides = panel.logic, (a_small_pair.fixed_points.ras, a_small_pair.moving_points.ras)
    transform = logic.register(*scans, warp=False)
    checking = [scenes.add_points(panel.scene, ras[2:]) for ras in sides]
    LandmarkCheck(logic, transform, *checking).close()
    with pytest.raises(InputError, match="cannot drive it"):
        logic.register(*scans, previous=transform, drive_points=checking)
    with pytest.raises(InputError, match="no driving points"):
        Correction(logic, transform).rerun()

    driving = [scenes.add_points(panel.scene, ras[:1]) for ras in sides]
    correction = Correction(logic, logic.register(*scans, previous=transform, drive_points=driving, warp=False))
    LandmarkCheck(logic, correction.node, *checking).close()
    for node, ras in zip(correction.lists, sides, strict=True):
        node.SetNthControlPointPosition(0, *ras[1])  # the earlier pair is gone, and must not go on pulling unseen
    corrected = logic.result(correction.rerun())
    assert np.allclose([row["fixed_ras"] for row in corrected.driving_rows], sides[0][1:2]) and not corrected.warped
    assert len(LandmarkCheck.find(logic, corrected.node).rows) == 38

    scans[1].SetAndObserveTransformNodeID(correction.node.GetID())
    with pytest.raises(InputError, match="take it out"):
        correction.rerun()
