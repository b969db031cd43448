"""From the first click to the reopened scene, with the real worker."""

import csv
import itertools
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scenes
import slicer
from desktop import Desktop
from PySide6 import QtCore
from Testing.manual.pages import console_examples

import guidedmorph
from guidedmorph.geometry.space import apply_matrix
from GuidedMorphSlicerLib import selftest, turns
from GuidedMorphSlicerLib.panel import words

STORED = Path(__file__).parent / "stored" / "panel-v1.mrb"


def mapped(result, points):
    return scenes.through(result.node.GetTransformFromParent(), points)


def error_mm(result, pair):
    return np.linalg.norm(mapped(result, pair.fixed_points.ras) - pair.moving_points.ras, axis=1).mean()


def test_the_sample_goes_from_two_clicks_to_an_overlay_and_comes_back_from_a_saved_scene(panel, tmp_path):
    panel.click("sampleButton")
    panel.wait()
    assert panel.screen.composite("Red").GetBackgroundVolumeID() == panel["fixedSelector"].currentNode().GetID()
    panel.click("registerButton")
    assert "running job" in panel["registerButton"].toolTip() and not panel["fixedSelector"].isEnabled()
    steps = set()
    panel.until(lambda: steps.add(panel.text("progressText")) or panel.caption("Red"))
    assert len(steps & set(words.STEPS.values())) >= 3
    assert panel.text("verdictText") == words.VERDICTS["good"]
    assert re.search(r"0\.\d mm \(was 1\d\.\d mm\).*on the [CG]PU", panel.text("verdictDetails"), re.DOTALL)
    assert "Magenta: Prior, warped" in panel.caption("Red") and panel.caption("Yellow") == "Prior, original"

    def colourfulness():
        return np.ptp(panel.screen.pixels("Red"), axis=-1).mean()

    aligned = colourfulness()
    panel.choose(stageChoice="Unregistered")
    assert aligned < 0.6 * colourfulness() and "warped" not in panel.caption("Red")

    panel.unfold()
    panel.choose(modeChoice="Checkerboard", stageChoice="Affine", similarityChoice="Squared error")
    names = ("verdictText", "verdictDetails", "landmarksHint")
    shown, captions = [panel.text(name) for name in names], panel.caption("Red")
    assert "40 pairs" in shown[2] and panel.scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    panel.settle(panel.scene.Clear)
    assert not (panel.text("verdictText") or panel.caption("Red") or panel["fixedSelector"].currentNode())
    assert panel["similarityChoice"].currentText() == "Local correlation"

    panel.settle(lambda: panel.scene.ReadFromMRB(str(tmp_path / "scene.mrb")))
    assert [panel.text(name) for name in names] == shown and panel.caption("Red") == captions
    chosen = [panel[name].currentText() for name in ("modeChoice", "stageChoice", "similarityChoice")]
    assert chosen == ["Checkerboard", "Affine", "Squared error"] and panel["landmarksTable"].rowCount() == 40
    assert panel["movingSelector"].currentNode().GetName() == "Sample prior"


@pytest.mark.parametrize("is_open_first", [False, True])
def test_a_stored_scene_opens_whole_also_beside_other_scans(slicer_app, scans, is_open_first):
    panel = slicer_app
    if is_open_first:
        panel.open().choose(fixedSelector=scans[1], movingSelector=scans[0])
    assert panel.scene.ReadFromMRB(str(STORED), False)
    panel.settle() if is_open_first else panel.open()
    state = panel.session.state
    assert [state.node(role).GetName() for role in ("fixed", "moving")] == ["stored current", "stored prior"]
    assert state.node("labels").GetName() == "outlines" and state.result.fixed is state.node("fixed")
    assert (state.settings.smoothness, state.settings.stop_after, state.value("warp", True)) == (2, "affine", False)
    assert panel.text("verdictText") and state.value("mode", None) == "subtraction"


@pytest.mark.slow
def test_loading_a_scene_of_other_scans_keeps_the_choices_and_the_result(panel, scans, a_small_pair, tmp_path):
    other = scenes.new_scene(tmp_path / "other")
    scenes.add_scans(other, a_small_pair)
    assert other.WriteToMRB(str(tmp_path / "other.mrb"))
    result = panel.register(*scans)
    panel.settle(lambda: panel.scene.ReadFromMRB(str(tmp_path / "other.mrb"), False))
    shown = [panel[name].currentNode() for name in ("fixedSelector", "movingSelector", "resultSelector")]
    assert shown == [*scans, result.node] and panel.text("verdictText")


@pytest.mark.slow
def test_panel_console_and_command_line_give_one_field(panel, scans, a_small_pair, its_files, a_command, tmp_path):
    panel.unfold()
    panel.settle(lambda: panel["smoothnessValue"].setValue(3))
    Desktop.file = settings = tmp_path / "settings.json"
    panel.click("saveSettingsButton")
    dense = a_small_pair.moving_dense
    guide = scenes.add_volume(panel.scene, dense.values, dense.grid.ijk_to_ras, kind="vtkMRMLLabelMapVolumeNode")
    panel.choose(fixedSelector=scans[0], movingSelector=scans[1], movingGuidanceSelector=guide)
    points = a_small_pair.fixed_points.ras
    first, again = mapped(panel.register(), points), mapped(panel.register(), points)
    assert panel.session.state.result.settings["smoothness"] == 3
    assert "moving_guidance" in panel.session.state.result.report["driven_by"]
    assert all(scan.GetParentTransformNode() is None for scan in scans)
    assert np.array_equal(slicer.util.arrayFromVolume(scans[1]), a_small_pair.moving.values)

    console = panel.logic.result(panel.logic.register(*scans, settings=settings, moving_guidance=guide))
    options = "--settings", settings, "--moving-guidance", its_files.moving_dense, "--out", tmp_path / "out"
    assert a_command("register", its_files.fixed, its_files.moving, *options).status == 0
    shell = guidedmorph.load(tmp_path / "out").registration.fixed_to_moving(points)
    assert np.array_equal(first, again) and np.array_equal(first, mapped(console, points))
    assert np.abs(first - shell).max() < 0.01


@pytest.mark.parametrize("also_as_initial", [False, True])
@pytest.mark.slow
def test_a_manual_alignment_is_applied_exactly_once(panel, scans, a_small_pair, also_as_initial):
    to_parent = scenes.pose((0, 0, 30), (40, 0, 0))
    stored_at = np.linalg.inv(to_parent)
    scans[1].SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(stored_at @ a_small_pair.moving.grid.ijk_to_ras))
    parent = scenes.add_linear(panel.scene, to_parent)
    scans[1].SetAndObserveTransformNodeID(parent.GetID())
    panel.unfold()
    panel.choose(fixedSelector=scans[0], movingSelector=scans[1], initialSelector=parent if also_as_initial else None)
    found = apply_matrix(to_parent, mapped(panel.register(), a_small_pair.fixed_points.ras))
    assert np.linalg.norm(found - a_small_pair.moving_points.ras, axis=1).mean() < 2
    assert scans[1].GetParentTransformNode() is parent


@pytest.mark.slow
def test_a_non_linear_parent_is_applied_between_events_to_the_scans_as_they_were(panel, scans, monkeypatch):
    scans[1].SetAndObserveTransformNodeID(scenes.add_bend(panel.scene).GetID())
    settings = {"stop_after": "affine"}
    at_once = panel.logic.result(panel.logic.register(*scans, **settings))
    ticks = itertools.count()
    monkeypatch.setattr(turns, "time", SimpleNamespace(perf_counter=lambda: 0.05 * next(ticks)))
    panel.unfold()
    panel.choose(fixedSelector=scans[0], movingSelector=scans[1], stopAfterChoice="Stretch as a whole (affine)")
    panel.click("registerButton")
    panel.until(lambda: panel.text("progressText") == words.STEPS["prepare"])
    panel.click("cancelButton")
    assert panel.logic.worker.ready, "the worker had not been told, so it stays warm"
    panel.click("registerButton")
    for scan in scans:
        slicer.util.arrayFromVolume(scan)[:] = 0
    panel.wait()
    assert np.array_equal(*(slicer.util.arrayFromVolume(each.warped) for each in (at_once, panel.session.state.result)))


@pytest.mark.slow
def test_every_choice_of_outputs_gives_the_transform(panel, scans, a_small_pair):
    dense = a_small_pair.moving_dense
    outlines = scenes.add_segmentation(panel.scene, {"dense": ((1, 0, 1), dense.values > 0)}, dense.grid.ijk_to_ras)
    panel.unfold()
    panel.choose(fixedSelector=scans[0], movingSelector=scans[1], stopAfterChoice="Shift and turn (rigid)")
    fields = []
    for warp, show, labels in itertools.product((True, False), (True, False), (outlines, None)):
        for name, wanted in (("warpBox", warp), ("showBox", show)):
            if panel[name].isChecked() != wanted:
                panel.click(name)
        panel.choose(labelsSelector=labels)
        result = panel.register()
        assert (bool(result.warped), bool(panel.caption("Red")), bool(result.labels)) == (warp, show, bool(labels))
        assert result.inverse and panel.text("verdictText")
        fields.append(mapped(result, a_small_pair.fixed_points.ras))
    assert np.ptp(fields, axis=0).max() == 0


@pytest.mark.slow
def test_awkward_names_folders_and_locale_change_nothing(panel, scans, a_small_pair, tmp_path, monkeypatch, request):
    folder = tmp_path / "Ünï cödé"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("LC_ALL", "de_DE.UTF-8")
    panel.logic.worker.close()
    request.addfinalizer(lambda close=panel.logic.worker.close: close())
    panel.window.setLocale(QtCore.QLocale("de_DE"))
    for scan in scans:
        scan.SetName("T1 [post]* <b>{0}")
    panel.unfold()
    panel["smoothnessValue"].lineEdit().setText("1,5")
    panel.settle(panel["smoothnessValue"].interpretText)
    result = panel.register(*scans)
    assert result.settings["smoothness"] == 1.5 and error_mm(result, a_small_pair) < 2
    panel.choose(carrySelector=scans[1])
    panel.click("carryButton")
    panel.wait()
    assert "T1 [post]* <b>{0} warped" in panel.text("resultsMessage")
    assert panel["resultsMessage"].textFormat() == QtCore.Qt.PlainText
    assert panel.scene.WriteToMRB(str(folder / "scène.mrb"))
    panel.settle(lambda: panel.scene.ReadFromMRB(str(folder / "scène.mrb"), True))
    assert np.array_equal(
        slicer.util.arrayFromVolume(panel["movingSelector"].currentNode()), a_small_pair.moving.values
    )
    assert error_mm(panel.session.state.result, a_small_pair) < 2


def test_other_items_are_carried_either_way_into_the_results_folder(panel, scans, a_small_pair):
    dense, pair = a_small_pair.moving_dense, a_small_pair
    outlines = scenes.add_segmentation(panel.scene, {"dense": ((1, 0, 1), dense.values > 0)}, dense.grid.ijk_to_ras)
    findings = scenes.add_points(panel.scene, pair.fixed_points.ras)
    result = panel.register(*scans)
    panel.unfold()
    for item, button in ((outlines, "carryButton"), (findings, "carryBackButton")):
        panel.choose(carrySelector=item)
        panel.click(button)
        panel.wait()
    warped, back = result.carried
    assert warped.GetSegmentation().GetSegment("id-dense").GetColor() == (1, 0, 1)
    assert np.linalg.norm(scenes.world_points(back) - pair.moving_points.ras, axis=1).mean() < 2
    hierarchy = panel.scene.GetSubjectHierarchyNode()
    nodes = (result.inverse, result.warped, warped, back)
    assert {hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node)) for node in nodes} == {result.folder}


def test_the_verdict_and_overlay_leave_with_their_scan_and_return_with_their_result(panel, scans, a_small_pair):
    noise = np.random.default_rng(0).random(a_small_pair.moving.grid.shape)
    other = scenes.add_volume(panel.scene, noise, a_small_pair.moving.grid.ijk_to_ras)
    good = panel.register(*scans)
    panel.choose(movingSelector=other)
    assert not (panel.text("verdictText") or panel.caption("Red") or panel["modeChoice"].isEnabled())
    bad = panel.register()
    assert panel.text("verdictText").splitlines() == [words.VERDICTS["failed"], *bad.report["reasons"]]
    panel.unfold()
    panel.choose(resultSelector=good.node)
    assert panel["movingSelector"].currentNode() is scans[1] and panel.text("verdictText").startswith("Aligned")
    panel.choose(modeChoice="Fade")
    panel.settle(lambda: panel.scene.RemoveNode(good.node))
    assert not (panel.text("verdictText") or panel.caption("Red") or panel["resultSelector"].currentNode())


@pytest.mark.slow
def test_a_message_about_one_result_does_not_stand_under_another(panel, scans):
    first, second = panel.register(*scans), panel.register()
    panel.unfold()
    panel.choose(modeChoice="Off")
    second.node.Inverse()
    panel.choose(modeChoice="Fade")
    assert "edited or inverted" in panel.text("reviewMessage")
    panel.choose(resultSelector=first.node)
    assert not panel.text("reviewMessage")


def test_the_review_controls_drive_the_views(panel, scans):
    panel.register(*scans)
    pictures = set()
    for label in list(words.MODES.values())[1:]:
        panel.choose(modeChoice=label)
        assert "Current" in panel.caption("Red") and "Prior" in panel.caption("Yellow")
        pictures.add(panel.screen.pixels("Red").tobytes())
    assert len(pictures) >= 6  # side by side, flicker and the grid all begin with the current scan alone
    panel.settle(lambda: panel["fadeSlider"].setValue(25))
    assert panel["modeChoice"].currentText() == "Fade" and panel.screen.composite("Red").GetForegroundOpacity() == 0.25
    panel.choose(modeChoice="Flicker")
    panel.until(lambda: panel.caption("Red").startswith("Prior"))
    panel.until(lambda: panel.caption("Red").startswith("Current"))

    mouse = panel.scene.GetNodeByID("vtkMRMLInteractionNodeSingleton")
    panel.click("followBox")
    assert mouse.GetCurrentInteractionMode() == mouse.Place
    panel.settle(mouse.SwitchToViewTransformMode)
    assert not panel["followBox"].isChecked()
    panel.choose(modeChoice="Off")
    assert not panel.caption("Red") and not panel.caption("Yellow")


def test_landmarks_are_placed_on_the_originals_listed_plotted_and_exported(panel, scans, a_small_pair, tmp_path):
    panel.register(*scans)
    panel.unfold()
    pair = a_small_pair.fixed_points.ras[0], a_small_pair.moving_points.ras[0]

    def click_at(ras):
        selection = panel.scene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
        points = panel.scene.GetNodeByID(selection.GetActivePlaceNodeID())
        panel.settle(lambda: points.SetNthControlPointPosition(points.GetNumberOfControlPoints() - 1, *ras))

    panel.click("placeButton")
    assert (panel.caption("Red").split("\n")[0], panel.caption("Yellow")) == ("Current, original", "Prior, original")
    assert "on the left" in panel.text("landmarksHint") and panel["placeButton"].isChecked()
    click_at(pair[0])
    assert "on the right" in panel.text("landmarksHint")
    click_at(pair[1])
    table = panel["landmarksTable"]
    assert table.item(0, 1).text() == f"{np.linalg.norm(pair[0] - pair[1]):.1f}" and float(table.item(0, 2).text()) < 3
    assert "by name" in panel.text("landmarksHint") and not panel["placeButton"].isChecked()

    panel.click("placeButton")
    panel.choose(modeChoice="Side by side")  # now the right view is warped
    assert not panel["placeButton"].isChecked() and table.rowCount() == 1
    panel.click_row("landmarksTable", 0)
    assert abs(panel.screen.xyz("Red", pair[0])[2]) < 0.01 and panel.caption("Yellow") == "Prior, original"
    panel.click("plotButton")
    assert panel.charts[0].IsA("vtkMRMLPlotChartNode")
    Desktop.file = tmp_path / "errors.csv"
    panel.click("exportButton")
    assert len(list(csv.reader(Desktop.file.read_text("utf-8").splitlines()))) == 2

    points = panel["fixedPointsSelector"].currentNode()
    panel.settle(lambda: points.SetNthControlPointPosition(0, 900, 0, 0))
    assert (table.item(0, 2).text(), table.item(0, 3).text()) == ("", "Outside the current scan")
    points.AddControlPoint((0, 0, 0), "no partner")
    assert "tre_mm" not in panel.register().report and not panel.text("registerMessage")


@pytest.mark.slow
def test_each_point_of_a_pair_can_be_placed_only_in_the_view_of_its_scan(panel, scans):
    def views_that_take_a_click(points):
        display = points.GetDisplayNode()
        return [name for name in ("Red", "Yellow") if display.IsDisplayableInView(panel.screen.node(name).GetID())]

    panel.register(*scans)
    panel.unfold()
    panel.click("placeButton")
    lists = [panel[name].currentNode() for name in ("fixedPointsSelector", "movingPointsSelector")]
    assert list(map(views_that_take_a_click, lists)) == [["Red"], ["Yellow"]]
    assert not any(points.GetDisplayNode().IsDisplayableInView("vtkMRMLSliceNodeGreen") for points in lists)
    panel.choose(modeChoice="Off")
    assert [points.GetDisplayNode().GetViewNodeIDs() for points in lists] == [(), ()]


@pytest.mark.slow
def test_points_that_a_registration_of_the_pair_has_moved_check_nothing(panel, scans, a_small_pair):
    current = scenes.add_points(panel.scene, a_small_pair.fixed_points.ras)
    panel.register(*scans)
    panel.unfold()
    panel.choose(carrySelector=current)
    panel.click("carryBackButton")
    panel.wait()
    panel.choose(fixedPointsSelector=current, movingPointsSelector=panel.session.state.result.carried[0])
    assert "already been warped" in panel.text("landmarksMessage") and not panel["landmarksTable"].rowCount()
    assert "tre_mm" not in panel.register().report and not panel["landmarksTable"].rowCount()


def test_the_self_test_passes_keeps_the_scene_and_can_fail(slicer_app, scans, capsys, monkeypatch):
    parent = SimpleNamespace()
    slicer_app.module.GuidedMorphSlicer(parent)
    assert parent.categories == ["Registration"]
    test = slicer_app.module.GuidedMorphSlicerTest()
    test.runTest()
    printed = capsys.readouterr().out
    assert re.search(r"from 1\d\.\d to 0\.\d\d mm; verdict: good", printed)
    assert re.search(r"target error is [01]\.\d\d mm; verdict: good", printed)
    assert re.search(r"matched within [0-4]\.\d mm; quadrant: upper outer", printed)
    assert all(map(slicer_app.scene.IsNodePresent, scans))

    logic = slicer_app.module.GuidedMorphSlicerLogic()
    monkeypatch.setattr(logic, "register", lambda *pair: logic.start(*pair, stop_after="rigid").result())
    with pytest.raises(AssertionError, match="should end below"):
        selftest.check_sample(logic, slicer_app.scene)


def test_the_examples_in_the_manual_run_and_the_panel_follows(panel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"slicer": slicer}
    exec(console_examples("Drive the panel"), names)
    panel.settle()
    assert panel["resultSelector"].currentNode() is names["transform"] and panel.text("verdictText")
    assert panel["smoothnessValue"].value() == 2 and panel["modeChoice"].currentText() == "Colour fusion"
    assert (tmp_path / "settings.json").exists() and panel["landmarksTable"].rowCount() == 40
