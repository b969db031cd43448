"""The prostate purpose, clicked through with the real worker."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import scenes
import slicer
from desktop import Desktop
from scipy import ndimage
from test_lesions_and_correcting import cells, click_at

from guidedmorph.geometry.volume import Volume
from guidedmorph.prostate_phantom import prostate_pair
from GuidedMorphSlicerLib.panel import purposes
from GuidedMorphSlicerLib.panel.state import State

PROSTATE = purposes.PURPOSES["prostate"].label
NEAR_MM = 4  # the solver has its own tests; a wrong direction, space or flip costs far more than this


@pytest.fixture(scope="module")
def pair():
    return prostate_pair(2, small=True)


def choose_all(panel, pair, nodes=None):
    ultrasound, mri, fixed_gland, moving_gland = nodes = nodes or scenes.add_prostate(panel.scene, pair)
    targets = scenes.add_points(panel.scene, pair.moving_targets.ras, pair.moving_targets.names)
    panel.choose(purposeChoice=PROSTATE, mriSelector=mri, ultrasoundSelector=ultrasound)
    panel.choose(movingOutlineSelector=moving_gland, fixedOutlineSelector=fixed_gland, targetPointsSelector=targets)
    return *nodes, targets


def table_ras(panel, name="targetsTable"):
    return np.array([row[1].split(",") for row in cells(panel[name])], float)


def drawn(panel, view, kind="vtkMRMLMarkupsNode"):
    nodes = [node for node in panel.scene.GetNodesByClass(kind) if node.GetDisplayNode()]
    return [node for node in nodes if node.GetDisplayNode().GetVisibility(panel.screen.node(view).GetID())]


def drawn_points(panel, view):
    return {
        node.GetNthControlPointLabel(index): ras
        for node in drawn(panel, view)
        for index, ras in enumerate(scenes.world_points(node))
    }


def handled(scene):
    displays = scene.GetNodesByClass("vtkMRMLTransformDisplayNode")
    return [display.GetDisplayableNode() for display in displays if display.GetEditorVisibility()]


def off_mm(found, true):
    return np.linalg.norm(np.array(found) - true, axis=-1).max()


def test_the_purpose_shows_its_own_controls_and_says_how_to_make_an_outline(panel, pair):
    ultrasound, mri, *_ = scenes.add_prostate(panel.scene, pair)
    assert all(name in vars(panel.widget.ui) for names in purposes.GROUPS.values() for name in names)
    assert not panel["glandsBox"].isVisible()
    panel.choose(purposeChoice=PROSTATE)
    own = ("mri", "ultrasound", "movingOutline", "fixedOutline", "targetPoints", "targetLesions")
    assert all(panel[f"{name}Selector"].isVisible() for name in own)
    assert not any(
        panel[name].isVisible() for name in ("fixedSelector", "swapButton", "lesionsSection", "seriesSection")
    )
    assert panel.text("registerHint") == "Choose the MRI, or load the sample data."
    panel.choose(mriSelector=mri, ultrasoundSelector=ultrasound)
    assert "Place clicks" in panel.text("movingOutlineHint") and not panel["registerButton"].isEnabled()
    assert "1.2 x 1.2 x 1.5 mm" in panel.text("geometryText") and "lack" not in panel.text("geometryText")
    panel.choose(purposeChoice="Breast MRI: compare two visits")
    assert panel["lesionsSection"].isVisible() and panel["fixedPointsSelectorTitle"].text() == "Current points:"


def test_targets_land_with_margins_and_only_the_final_alignment_passes_for_the_result(panel, pair, tmp_path):
    choose_all(panel, pair)
    panel.unfold()
    lists = [scenes.add_points(panel.scene, each.ras, each.names) for each in (pair.fixed_points, pair.moving_points)]
    for node in lists:
        node.SetDisplayVisibility(False)
    panel.choose(fixedPointsSelector=lists[0], movingPointsSelector=lists[1])
    result = panel.register()
    names, found = pair.moving_targets.names, table_ras(panel)
    assert result.verdict == "good" and off_mm(found, pair.fixed_targets.ras) < NEAR_MM
    assert tuple(drawn_points(panel, "Red")) == names and off_mm([*drawn_points(panel, "Red").values()], found) < 0.1
    assert "head-foot" in panel.text("agreementText") and "not accuracy" in panel.text("agreementText")
    assert panel.caption("Red").startswith("Ultrasound, original") and "not yet accepted" in panel.caption("Red")
    assert [len(drawn(panel, view, "vtkMRMLSegmentationNode")) for view in ("Red", "Yellow")] == [3, 3]
    margin = scenes.segment_voxels(result.part("regions"), "Segment_1", result.fixed)
    reach_mm = np.linalg.norm(pair.fixed.grid.voxel_centres_ras()[margin] - found[0], axis=1).max()
    assert reach_mm == pytest.approx(float(cells(panel["targetsTable"])[0][2].split()[0]), abs=0.7)

    panel.choose(stageChoice="Rigid")
    assert list(drawn_points(panel, "Red")) == [f"{name} (rigid only)" for name in names]
    assert "NOT the result's" in panel.caption("Red") and len(drawn(panel, "Red", "vtkMRMLSegmentationNode")) == 2
    assert not panel["targetsTable"].isVisible() and not panel["acceptButton"].isEnabled()
    panel.choose(stageChoice="None (glands centred only)")
    assert "not aligned" in panel.caption("Yellow") and panel.screen.pixels("Yellow").mean() > 20
    panel.choose(stageChoice="Deformable")
    panel.click_row("targetsTable", 1)
    assert abs(panel.screen.xyz("Red", found[1])[2]) < 0.1

    assert not panel["exportTargetsButton"].isEnabled()
    panel.click("acceptButton")
    panel.choose(coresSelector=scenes.add_points(panel.scene, pair.fixed_targets.ras))
    assert off_mm(table_ras(panel, "coresTable"), pair.moving_targets.ras) < NEAR_MM
    assert panel.text("decisionText") == "Accepted." and panel.caption("Red").endswith(": accepted")
    Desktop.file = tmp_path / "export"
    panel.click("exportTargetsButton")
    rows = list(csv.DictReader((Desktop.file / "targets.csv").read_text("utf-8-sig").splitlines()))
    assert off_mm([[-float(row["l"]), -float(row["p"]), float(row["s"])] for row in rows], found) < 0.1
    assert {"cores.csv", "gland.seg.nrrd", "gland-ultrasound.stl"} <= {path.name for path in Desktop.file.iterdir()}
    panel.click("rejectButton")
    assert "REJECTED" in panel.caption("Red") and not panel["exportTargetsButton"].isEnabled()


@pytest.mark.slow
def test_after_a_failure_an_edited_outline_and_a_rerun_keep_the_targets_and_the_earlier_result(panel, pair):
    true = pair.fixed_gland.values > 0
    shrunk = Volume(ndimage.binary_erosion(true, iterations=7), pair.fixed.grid)
    ultrasound, _, outline, _, targets = choose_all(panel, replace(pair, fixed_gland=shrunk))
    failed = panel.register()
    assert failed.verdict == "failed" and not panel["acceptButton"].isEnabled()
    panel.click("fixedEditButton")
    assert (panel.modules, panel.editor.segmentation, panel.editor.scan) == (["SegmentEditor"], outline, ultrasound)
    panel.settle(lambda: scenes.paint(outline, panel.editor.segment_id, true, pair.fixed.grid.ijk_to_ras))
    result = panel.register()
    assert result.verdict == "good" and off_mm(table_ras(panel), pair.fixed_targets.ras) < NEAR_MM
    assert np.array_equal(scenes.world_points(targets), pair.moving_targets.ras)
    assert len(panel.logic.targets(failed.node).targets) == 2 and len(drawn_points(panel, "Red")) == 2

    panel.click("acceptButton")
    panel.settle(lambda: targets.SetNthControlPointPosition(0, *pair.moving_points.ras[0]))
    assert "out of date" in panel.text("decisionText")
    panel.click("moveTargetsButton")
    assert off_mm(table_ras(panel)[0], pair.fixed_points.ras[0]) < NEAR_MM and "Not yet" in panel.text("decisionText")
    assert off_mm(drawn_points(panel, "Red")[pair.moving_targets.names[0]], table_ras(panel)[0]) < 0.1

    panel.click("acceptButton")
    true[tuple(np.argwhere(true)[0])] = False
    panel.settle(lambda: scenes.paint(outline, "id-gland", true, pair.fixed.grid.ijk_to_ras))
    assert panel.text("decisionText").startswith("Accepted earlier, but now out of date")
    assert "outline has changed" in panel.text("verdictText") and "OUT OF DATE" in panel.caption("Red")
    assert outline in drawn(panel, "Red", "vtkMRMLSegmentationNode") and not panel["exportTargetsButton"].isEnabled()


def test_clicks_give_an_outline_to_edit_and_a_shared_segmentation_gives_gland_and_lesions(panel, pair):
    ultrasound, mri, *_ = scenes.add_prostate(panel.scene, pair)
    masks = {"gland": pair.moving_gland.values > 0, "PI-RADS 4": pair.moving_lesions.values == 1}
    both = scenes.add_segmentation(
        panel.scene, {k: ((1, 0, 0), v) for k, v in masks.items()}, pair.moving.grid.ijk_to_ras
    )
    panel.choose(purposeChoice=PROSTATE, mriSelector=mri, ultrasoundSelector=ultrasound)
    panel.choose(movingOutlineSelector=both, targetLesionsSelector=both)
    panel.click("fixedClicksButton")
    assert both not in drawn(panel, "Red", "vtkMRMLSegmentationNode") and not panel["fixedProposeButton"].isEnabled()
    clicks = panel.scene.GetNodeByID(panel.scene.GetNodeByID("vtkMRMLSelectionNodeSingleton").GetActivePlaceNodeID())
    inside_ras = pair.fixed.grid.voxel_centres_ras()[pair.fixed_gland.values > 0]
    for way in (*np.eye(3), *-np.eye(3)):
        reach = inside_ras @ way
        panel.settle(lambda: clicks.AddControlPoint(inside_ras[reach > reach.max() - 1].mean(0)))  # noqa: B023
    panel.click("fixedProposeButton")
    panel.wait()
    panel.click("fixedEditButton")
    proposed = scenes.segment_voxels(panel.editor.segmentation, panel.editor.segment_id, ultrasound)
    assert scenes.dice(proposed, pair.fixed_gland.values > 0) > 0.85
    assert panel.text("registerHint") == "Choose the segment that is the gland."
    panel.choose(movingSegmentChoice="gland")
    panel.choose(targetPointsSelector=scenes.add_points(panel.scene, pair.moving_targets.ras[:1], ["Point"]))
    panel.register()
    assert [row[0] for row in cells(panel["targetsTable"])] == ["Point", "PI-RADS 4"]
    assert off_mm(table_ras(panel), pair.fixed_targets.ras[0]) < NEAR_MM
    panel.click("acceptButton")
    panel.settle(lambda: both.RemoveSegment(both.GetSegmentation().GetNthSegmentID(1)))
    assert "lesions have changed" in panel.text("verdictText") and "OUT OF DATE" in panel.caption("Red")


@pytest.mark.slow
def test_missing_geometry_is_asked_for_and_a_flip_and_a_start_change_no_input(panel, pair):
    grid = pair.fixed.grid
    ultrasound = scenes.add_volume(panel.scene, pair.fixed.values, np.eye(4), "TRUS")
    outline = scenes.add_volume(panel.scene, pair.fixed_gland.values, np.eye(4), kind="vtkMRMLLabelMapVolumeNode")
    _, mri, _, moving_gland = scenes.add_prostate(panel.scene, pair)
    choose_all(panel, pair, (ultrasound, mri, outline, moving_gland))
    assert "lack its spacing and orientation" in panel.text("geometryText") and not panel["registerButton"].isEnabled()
    for axis, spacing_mm in zip("IJK", grid.spacing_mm, strict=True):
        panel.settle(lambda: panel.usable(f"spacing{axis}Value").setValue(spacing_mm))  # noqa: B023
    sides = [
        ("right", "front", "head")[n] if grid.ijk_to_ras[n, n] > 0 else ("left", "back", "feet")[n] for n in range(3)
    ]
    panel.choose(axisIChoice=sides[0], axisJChoice=sides[1], axisKChoice={"head": "feet", "feet": "head"}[sides[2]])
    panel.click("geometryButton")
    panel.click("flipSButton")

    panel.click("startButton")
    start = panel.session.state.node("initial")
    assert handled(panel.scene) and panel.screen.pixels("Yellow").mean() > 20
    turned = slicer.util.arrayFromTransformMatrix(start) @ scenes.pose((8, 0, 0), (2, 0, 0))
    panel.settle(lambda: slicer.util.updateTransformMatrixFromArray(start, turned))
    result = panel.register()
    assert not handled(panel.scene) and "initial" in str(result.report["driven_by"])
    assert np.array_equal(slicer.util.arrayFromVolume(result.fixed), pair.fixed.values)
    true_ras = pair.fixed_targets.ras - grid.ijk_to_ras[:3, 3] + scenes.ijk_to_ras(result.fixed)[:3, 3]
    assert off_mm(table_ras(panel), true_ras) < NEAR_MM
    assert all(np.array_equal(scenes.ijk_to_ras(node), np.eye(4)) for node in (ultrasound, outline))
    assert mri.GetParentTransformNode() is None


def test_a_scene_saved_while_dragging_keeps_the_start_and_shows_no_handles(panel, pair, tmp_path):
    choose_all(panel, pair)
    panel.unfold()
    panel.click("startButton")
    (dragged,), start = handled(panel.scene), panel.session.state.node("initial")
    matrix = slicer.util.arrayFromTransformMatrix(start)
    for moved in (start, dragged):  # in the Transforms module, and by the handles
        matrix = matrix @ scenes.pose((8, 0, 0), (2, 0, 0))
        panel.settle(lambda: slicer.util.updateTransformMatrixFromArray(moved, matrix))  # noqa: B023
        assert np.allclose(slicer.util.arrayFromTransformMatrix(dragged), matrix)
    again = scenes.reopened(panel.scene, tmp_path)
    assert not handled(again)
    assert np.allclose(slicer.util.arrayFromTransformMatrix(State(again).node("initial")), matrix, atol=1e-3)


def test_pairs_drive_a_rerun_and_the_decision_comes_back_from_a_saved_scene(panel, pair, tmp_path):
    *_, fixed_gland, _, _ = choose_all(panel, pair)
    panel.unfold()
    panel.register()
    panel.click("driveButton")
    click_at(panel, pair.fixed_targets.ras[0])
    assert "in the MRI" in panel.text("correctHint")
    click_at(panel, pair.moving_targets.ras[0])
    panel.click("rerunButton")
    panel.wait()
    assert len(panel.session.state.result.driving_rows) == 1 and len(cells(panel["targetsTable"])) == 2
    panel.click("acceptButton")
    panel.choose(fixedOutlineSelector=scenes.add_prostate(panel.scene, replace(pair, fixed_gland=pair.view))[2])
    assert "OUT OF DATE" in panel.caption("Red") and "out of date" in panel.text("decisionText")
    panel.choose(fixedOutlineSelector=fixed_gland)

    shown = cells(panel["targetsTable"])
    assert panel.scene.WriteToMRB(str(tmp_path / "saved.mrb"))
    panel.settle(panel.scene.Clear)
    assert not panel["targetsBox"].isVisible()
    panel.settle(lambda: panel.scene.ReadFromMRB(str(tmp_path / "saved.mrb"), False))
    assert cells(panel["targetsTable"]) == shown and panel.text("decisionText") == "Accepted."
    assert panel.caption("Red").endswith(": accepted") and set(pair.moving_targets.names) <= set(
        drawn_points(panel, "Red")
    )

    panel.settle(lambda: panel.scene.RemoveNode(panel.session.state.result.part("fusion")))
    assert "have been deleted" in panel.text("verdictText") and not panel["targetsBox"].isVisible()
    assert not panel.caption("Red") and panel.register().verdict == "good"
