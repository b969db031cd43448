import csv
import gc
import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scenes
import slicer
import vtk
from Testing.manual.pages import console_examples

from guidedmorph.errors import InputError
from GuidedMorphSlicer import GuidedMorphSlicerLogic
from GuidedMorphSlicerLib.landmarks.check import RECORD, LandmarkCheck

STORED = Path(__file__).with_name("stored")
MISSES_RAS = np.array([(1.0, 0, 0), (0, -2, 0), (0, 3.6, 4.8)])
FAR_RAS = (900.0, 0, 0)


def grid_points(scan, shares):
    size = np.array(scan.GetImageData().GetDimensions()) - 1
    return (np.c_[np.array(shares) * size, np.ones(len(shares))] @ scenes.ijk_to_ras(scan).T)[:, :3]


@pytest.fixture
def case(tmp_path):
    """A stored deformable result, and pairs that Slicer's own transform misses by 1, 2 and 6 mm."""
    scene = scenes.opened(STORED / "result-v1.mrb", tmp_path)
    logic, transform = GuidedMorphSlicerLogic(), scenes.result_node(scene)
    result = logic.result(transform)
    fixed_ras = grid_points(result.fixed, [(0.4, 0.5, 0.5), (0.6, 0.45, 0.4), (0.5, 0.6, 0.55)])
    moving_ras = scenes.through(transform.GetTransformFromParent(), fixed_ras) - MISSES_RAS

    def check(fixed_names="ABC", moving_names="ABC", order=(0, 1, 2)):
        fixed = scenes.add_points(scene, fixed_ras, fixed_names)
        return LandmarkCheck(logic, transform, fixed, scenes.add_points(scene, moving_ras[list(order)], moving_names))

    return SimpleNamespace(**locals())


def column(table, name):
    values = table.GetTable().GetColumnByName(name)
    return [values.GetValue(row) for row in range(table.GetNumberOfRows())]


def after(check):
    return column(check.table, "After (mm)")


def test_known_misses_appear_for_each_point_and_axis_in_the_table_summary_and_plot(case):
    check = case.check()
    assert after(check) == ["1.00", "2.00", "6.00"]
    for stage, expected in {"After": MISSES_RAS, "Before": case.fixed_ras - case.moving_ras}.items():
        found = np.array([column(check.table, f"{stage} {axis} (mm)") for axis in "RAS"], float).T
        assert found == pytest.approx(expected, abs=0.006)
    before_mm = np.linalg.norm(case.fixed_ras - case.moving_ras, axis=1)
    assert check.summary == (
        f"Over 3 pairs, the mean error is {before_mm.mean():.1f} mm before and 3.0 mm after "
        "(median 2.0, RMS 3.7, worst 6.0 mm)."
    )
    for index, expected in enumerate((before_mm, [1, 2, 6])):
        series = check.chart.GetNthPlotSeriesNode(index)
        assert column(series.GetTableNode(), series.GetYColumnName()) == pytest.approx(expected, abs=1e-3)
    assert np.array(check.positions(2)) == pytest.approx(np.array([case.fixed_ras[2], case.moving_ras[2]]))


def test_points_pair_by_name_in_any_order_and_otherwise_by_order(case):
    by_name = case.check("ABC", "cab", order=(2, 0, 1))
    assert "by name" in by_name.pairing and after(by_name) == ["1.00", "2.00", "6.00"]
    by_name.close()
    by_order = case.check("ABC", "XYZ")
    assert "by order" in by_order.pairing and after(by_order) == ["1.00", "2.00", "6.00"]
    assert by_order.table is by_name.table


def test_names_that_contradict_the_order_give_no_figures(case):
    check = case.check("ABC", "BXY")
    assert check.rows == [] and "share only some names" in check.summary


def test_the_table_follows_points_that_move_come_and_go(case):
    check, calls = case.check(), []
    check.on_change = lambda: calls.append(after(check))
    redrawn = set()
    for node in (check.table, check.chart.GetPlotSeriesNode().GetTableNode()):
        node.AddObserver(vtk.vtkCommand.ModifiedEvent, lambda node, _: redrawn.add(node))
    check.moving_points.SetNthControlPointPosition(0, *(case.moving_ras[0] - (3, 0, 0)))
    check.fixed_points.AddControlPoint(case.fixed_ras[1], "D")
    check.moving_points.AddControlPoint(case.moving_ras[1], "D")
    check.fixed_points.RemoveNthControlPoint(1)
    assert len(redrawn) == 2
    assert calls[0] == ["4.00", "2.00", "6.00"] and ["4.00", "2.00", "6.00", ""] in calls
    assert calls[-1] == ["4.00", "6.00", "2.00", ""] and column(check.table, "Note")[3] == "No partner"
    check.close()
    check.fixed_points.RemoveAllControlPoints()
    assert after(check) == calls[-1]


def test_deleting_a_different_point_from_each_list_does_not_pair_the_leftovers(case):
    check = case.check()
    check.fixed_points.RemoveNthControlPoint(1)
    check.moving_points.RemoveNthControlPoint(2)
    assert after(check) == ["1.00", "", ""]


def test_deleting_a_point_from_lists_paired_by_order_shifts_no_pair(case):
    check = case.check("ABC", "XYZ")
    check.fixed_points.RemoveNthControlPoint(0)
    assert after(check) == [] and "give each point a partner" in check.summary


def test_a_point_outside_or_unplaced_is_flagged_and_has_no_number_anywhere(case, tmp_path):
    check = case.check()
    check.fixed_points.SetNthControlPointPosition(0, *FAR_RAS)
    check.moving_points.UnsetNthControlPointPosition(1)
    assert column(check.table, "Note") == ["Outside the current scan", "Not placed", ""]
    assert check.summary.startswith("Over 1 of 3 pairs") and "6.0 mm after" in check.summary
    assert column(check.chart.GetPlotSeriesNode().GetTableNode(), "Pair") == ["3"]
    reopened = scenes.reopened(case.scene, tmp_path / "again")
    for table in (check.table, reopened.GetNodeByID(check.table.GetID())):
        names = [table.GetColumnName(index) for index in range(table.GetNumberOfColumns())]
        assert [column(table, name)[:2] for name in names if "mm" in name] == [["", ""]] * 8


def test_points_follow_their_parent_transforms(case):
    check = case.check()
    parent = scenes.add_linear(case.scene, np.eye(4))
    check.moving_points.SetAndObserveTransformNodeID(parent.GetID())
    parent.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(scenes.pose((0, 0, 0), (0, -2, 0))))
    assert np.array([row.after_ras_mm for row in check.rows]) == pytest.approx(np.add(MISSES_RAS, (0, 2, 0)), abs=1e-3)


@pytest.mark.parametrize("parent", ["linear", "bend", "result"])
def test_moving_a_scan_together_with_its_points_changes_no_error(case, parent):
    check = case.check()
    before = column(check.table, "Before (mm)")
    node = {
        "linear": scenes.add_linear(case.scene, scenes.pose((10, 0, 30), (40, -5, 9))),
        "bend": scenes.add_bend(case.scene),
        "result": case.transform,
    }[parent]
    for child in (case.result.moving, check.moving_points):
        child.SetAndObserveTransformNodeID(node.GetID())
    assert [row.after_mm for row in check.rows] == pytest.approx([1, 2, 6], abs=0.02)
    assert [row.before_mm for row in check.rows] == pytest.approx(list(map(float, before)), abs=0.02)


def test_points_under_the_result_or_its_inverse_are_not_warped_twice(case):
    check = case.check()
    check.moving_points.SetAndObserveTransformNodeID(case.transform.GetID())
    check.fixed_points.SetAndObserveTransformNodeID(case.result.inverse.GetID())
    assert [row.after_mm for row in check.rows] == pytest.approx([1, 2, 6], abs=0.02)
    check.moving_points.UnsetNthControlPointPosition(0)
    assert check.rows[0].note == "Not placed"


def test_a_scan_under_the_result_without_its_points_gives_no_figures(case):
    check = case.check()
    case.result.moving.SetAndObserveTransformNodeID(case.transform.GetID())
    assert after(check) == [] and "both under it or neither" in check.summary


@pytest.mark.parametrize("parent", ["linear", "bend"])
def test_the_errors_are_the_reports_for_a_scan_registered_under_a_parent(logic, scene, an_oblique_pair, parent):
    pair = an_oblique_pair
    fixed, moving = scenes.add_scans(scene, pair)
    lists = [scenes.add_points(scene, points.ras) for points in (pair.fixed_points, pair.moving_points)]
    node = scenes.add_bend(scene) if parent == "bend" else scenes.add_linear(scene, scenes.pose((0, 0, 9), (9, 0, 4)))
    for child in (moving, lists[1]):
        child.SetAndObserveTransformNodeID(node.GetID())
    transform = logic.register(fixed, moving, stop_after="affine", fixed_points=lists[0], moving_points=lists[1])
    reported = logic.result(transform).report["tre_mm"]["points"]
    rows = LandmarkCheck(logic, transform, *lists).rows
    assert [row.after_mm for row in rows] == pytest.approx([point["after"] for point in reported], abs=0.01)
    assert [row.before_mm for row in rows] == pytest.approx([point["before"] for point in reported], abs=0.01)
    with pytest.raises(InputError, match="already been warped"):
        LandmarkCheck(logic, transform, lists[0], logic.result(transform).points)


@pytest.mark.parametrize(
    ("change", "sentence"),
    [
        (lambda case, check: case.transform.Inverse(), "edited or inverted"),
        (lambda case, check: case.scene.RemoveNode(case.transform), "result .* deleted"),
        (lambda case, check: case.scene.RemoveNode(check.moving_points), "point lists has been deleted"),
    ],
)
def test_figures_that_no_longer_hold_are_taken_down(case, change, sentence):
    check = case.check()
    change(case, check)
    assert after(check) == [] and re.search(sentence, check.summary)
    assert check.chart.GetPlotSeriesNode().GetTableNode().GetNumberOfRows() == 0


def test_a_list_past_the_limit_gives_no_figures(case, monkeypatch):
    monkeypatch.setattr("GuidedMorphSlicerLib.landmarks.rows.MAX_POINTS", 3)
    check = case.check()
    assert len(check.rows) == 3
    check.fixed_points.AddControlPoint(FAR_RAS)
    assert after(check) == [] and "over 3 points" in check.summary


def test_unfit_lists_are_refused_and_add_nothing(case):
    points = scenes.add_points(case.scene, case.fixed_ras)
    before = scenes.contents(case.scene)
    for lists, sentence in [((points, points), "chosen twice"), ((points, case.result.fixed), "choose a markups")]:
        with pytest.raises(InputError, match=sentence):
            LandmarkCheck(case.logic, case.transform, *lists)
    assert scenes.contents(case.scene) == before


def test_a_check_keeps_following_without_a_python_reference_and_ends_with_its_scene(case):
    check = case.check()
    table, points = check.table, check.fixed_points
    check.on_change = lambda: calls.append(1)
    calls = []
    del check
    gc.collect()
    points.SetNthControlPointPosition(0, *FAR_RAS)
    assert column(table, "After (mm)")[0] == "" and len(calls) == 1
    case.scene.Clear()
    assert len(calls) == 1


class Mouse:
    """Clicks as Slicer's views pass them on: through its own markups widget, to the list that is being placed."""

    def __init__(self, scene):
        self.scene, self.widgets, self.renderer = scene, {}, vtk.vtkRenderer()
        self.window = vtk.vtkRenderWindow()
        self.window.AddRenderer(self.renderer)
        self.view = scene.AddNewNodeByClass("vtkMRMLViewNode")
        self.interaction = scene.GetNodeByID("vtkMRMLInteractionNodeSingleton")

    def send(self, event, ras):
        assert self.interaction.GetCurrentInteractionMode() == self.interaction.Place
        node = self.scene.GetNodeByID(self.scene.GetNodeByID("vtkMRMLSelectionNodeSingleton").GetActivePlaceNodeID())
        if node not in self.widgets:
            self.widgets[node] = slicer.vtkSlicerPointsWidget()
            self.widgets[node].SetMRMLApplicationLogic(self.scene.logics[0])
            self.widgets[node].CreateDefaultRepresentation(node.GetDisplayNode(), self.view, self.renderer)
        widget, data = self.widgets[node], slicer.vtkMRMLInteractionEventData()
        data.SetType(event)
        data.SetViewNode(self.view)
        data.SetWorldPosition(ras, True)
        widget.SetWidgetState(widget.WidgetStateDefine)
        assert widget.ProcessInteractionEvent(data)

    def click(self, ras):
        self.send(vtk.vtkCommand.MouseMoveEvent, np.add(ras, 5))
        self.send(vtk.vtkCommand.MouseMoveEvent, ras)
        self.send(vtk.vtkCommand.LeftButtonReleaseEvent, ras)


def test_two_clicks_place_a_pair_and_give_the_mouse_back(case):
    check, mouse = LandmarkCheck(case.logic, case.transform), Mouse(case.scene)
    assert check.summary == "Place a pair of points to check."
    for fixed_ras, moving_ras in zip(case.fixed_ras, case.moving_ras, strict=True):
        check.place_pair()
        assert check.placing == "fixed"
        mouse.click(fixed_ras)
        assert check.placing == "moving"
        mouse.click(moving_ras)
        assert check.placing is None
    assert after(check) == ["1.00", "2.00", "6.00"] and column(check.table, "Prior point") == ["P1", "P2", "P3"]
    assert mouse.interaction.GetCurrentInteractionMode() == mouse.interaction.ViewTransform
    assert not mouse.interaction.GetPlaceModePersistence()


@pytest.mark.parametrize("how", ["stop", "close", "escape"])
def test_half_a_pair_is_taken_out_again(case, how):
    check, mouse = case.check("ABC", "XYZ"), Mouse(case.scene)
    check.place_pair()
    mouse.click(case.fixed_ras[0])
    assert after(check) == ["1.00", "2.00", "6.00", ""]
    {"stop": check.stop_placing, "close": check.close, "escape": mouse.interaction.SwitchToViewTransformMode}[how]()
    assert check.placing is None and after(check) == ["1.00", "2.00", "6.00"]
    assert check.fixed_points.GetNumberOfControlPoints() == check.moving_points.GetNumberOfControlPoints() == 3


def test_a_locked_list_gets_no_point(case):
    check = case.check()
    check.moving_points.SetLocked(True)
    with pytest.raises(InputError, match="unlock"):
        check.place_pair()
    assert check.fixed_points.GetNumberOfControlPoints() == 3


def test_the_csv_names_its_space_and_keeps_names_as_text(case, tmp_path):
    names = ["=1+1", 'Ünï, "a"\nb', " @SUM(A1)"]
    check, path = case.check(names, names), tmp_path / "Ünï cödé" / "errors.csv"
    check.moving_points.SetNthControlPointPosition(2, *FAR_RAS)
    check.export_csv(path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["fixed_name"] for row in rows] == ["'=1+1", names[1], "' @SUM(A1)"]
    assert {(row["coordinate_system"], row["paired_by"]) for row in rows} == {("RAS", "name")}
    assert [float(rows[1][f"after_{axis}_mm"]) for axis in "ras"] == pytest.approx(MISSES_RAS[1], abs=1e-3)
    assert [float(rows[1][f"moving_{axis}_mm"]) for axis in "ras"] == pytest.approx(case.moving_ras[1], abs=1e-3)
    assert (rows[2]["before_mm"], rows[2]["after_mm"], rows[2]["note"]) == ("", "", "Outside the prior scan")


def test_the_csv_leaves_out_a_list_name_that_slicer_gave_to_the_points(case, tmp_path):
    check = case.check()
    check.fixed_points.SetName("Doe^Jane (2024)")
    for points in (check.fixed_points, check.moving_points):
        points.AddControlPoint((0, 0, 0))
    assert any("Doe" in row.fixed_name for row in check.rows)
    check.export_csv(tmp_path / "errors.csv")
    assert "Doe" not in (tmp_path / "errors.csv").read_text("utf-8-sig")


def test_an_export_that_fails_leaves_the_earlier_file(case, tmp_path, monkeypatch):
    def full_disk(name):
        raise OSError(28, "No space left on device")

    path = tmp_path / "out" / "errors.csv"
    check = case.check()
    check.export_csv(path)
    first = path.read_bytes()
    monkeypatch.setattr("GuidedMorphSlicerLib.landmarks.output.as_spreadsheet_text", full_disk)
    with pytest.raises(InputError, match="No space left"):
        check.export_csv(path)
    assert path.read_bytes() == first and list(path.parent.iterdir()) == [path]


def resumed(scene):
    before = scenes.contents(scene)
    check = LandmarkCheck.find(GuidedMorphSlicerLogic(), scenes.result_node(scene))
    assert scenes.contents(scene) == before
    return check


@pytest.mark.parametrize("source", ["saved now", "stored"])
def test_a_check_goes_on_in_a_reopened_scene(case, tmp_path, source):
    assert resumed(case.scene) is None
    case.check("ABC", "cab", order=(2, 0, 1))
    if source == "stored":
        scene = scenes.opened(STORED / "landmarks-v1.mrb", tmp_path / "again")
    else:
        scene = scenes.reopened(case.scene, tmp_path / "again")
    check = resumed(scene)
    assert "by name" in check.pairing and after(check) == ["1.00", "2.00", "6.00"]
    check.fixed_points.SetNthControlPointPosition(0, *FAR_RAS)
    assert column(check.chart.GetPlotSeriesNode().GetTableNode(), "After") == pytest.approx([2, 6], abs=1e-3)


@pytest.mark.parametrize("names", [None, ["a\tb", 'say "c"', "d\ne"]])
def test_an_empty_check_and_awkward_names_survive_saving(case, tmp_path, names):
    check = case.check(names, names) if names else LandmarkCheck(case.logic, case.transform)
    again = resumed(scenes.reopened(case.scene, tmp_path / "again"))
    assert (again.summary, column(again.table, "Current point")) == (check.summary, names or [])


def test_a_check_from_a_newer_release_is_refused(case):
    case.check().table.SetAttribute(RECORD, json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="update the extension"):
        resumed(case.scene)


def test_the_documented_examples_run(case, tmp_path, monkeypatch, capsys):
    for name, ras in (("my current points", case.fixed_ras), ("my prior points", case.moving_ras)):
        scenes.add_points(case.scene, ras, "ABC").SetName(name)
    monkeypatch.setattr(slicer, "mrmlScene", case.scene, raising=False)
    monkeypatch.chdir(tmp_path)
    names = {"slicer": slicer, "logic": case.logic, "transform": case.transform}
    exec(console_examples("Landmarks and corrections"), names)
    assert "3.0 mm after" in capsys.readouterr().out and (tmp_path / "landmark-errors.csv").exists()


@pytest.mark.slow
def test_neither_torch_nor_qt_is_loaded():
    code = (
        "import sys, GuidedMorphSlicerLib.landmarks, GuidedMorphSlicerLib.install as i; i.plan(); print(*sys.modules)"
    )
    folder = Path(__file__).parents[2] / "GuidedMorphSlicer"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True, check=True)
    assert not {"torch", "qt"} & set(loaded.stdout.split())


@pytest.mark.parametrize("side", ["fixed", "moving"])
@pytest.mark.parametrize("how", ["linear", "bend", "hardened"])
def test_a_scan_that_moves_without_its_points_gives_no_figures_and_takes_no_pair(case, side, how):
    check, scan = case.check(), getattr(case.result, side)
    check.place_pair()
    shift = scenes.pose((0, 0, 0), (15, 0, 0))
    parent = scenes.add_bend(case.scene) if how == "bend" else scenes.add_linear(case.scene, shift)
    scan.SetAndObserveTransformNodeID(parent.GetID())
    if how == "hardened":
        scan.HardenTransform()
    assert after(check) == [] and "has been moved" in check.summary and check.placing is None
    with pytest.raises(InputError, match="move it back"):
        check.place_pair()
    scan.SetAndObserveTransformNodeID(None)
    assert after(check) == ([] if how == "hardened" else ["1.00", "2.00", "6.00"])
