"""Nodes in and nodes out, through the real worker."""

import inspect
import itertools
import json
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scenes
import slicer
import vtk
from scenes import dice, through
from Testing.manual.pages import console_examples

import guidedmorph
from guidedmorph.errors import InputError
from guidedmorph.geometry.space import apply_matrix
from guidedmorph.geometry.volume import Volume
from guidedmorph.settings import Settings
from GuidedMorphSlicerLib import reading, writing

voxels = slicer.util.arrayFromVolume
QUICK = {"stop_after": "affine"}
PARENT = scenes.pose((0, 0, 30), (40, 0, 0))


@pytest.fixture
def pair(an_oblique_pair):
    return an_oblique_pair


@pytest.fixture
def scans(scene, pair):
    return scenes.add_scans(scene, pair)


def ball(grid, centre_ras, radius_mm):
    return np.linalg.norm(grid.voxel_centres_ras() - centre_ras, axis=-1) < radius_mm


def true_ball(pair, radius_mm):
    """Where a ball round the first moving landmark truly lies in the fixed scan."""
    places = pair.fixed_to_moving(pair.fixed.grid.voxel_centres_ras().reshape(-1, 3))
    return (np.linalg.norm(places - pair.moving_points.ras[0], axis=-1) < radius_mm).reshape(pair.fixed.grid.shape)


def mean_distance(a, b):
    return np.linalg.norm(a - b, axis=-1).mean()


def put_under(parent, *nodes):
    for node in nodes:
        node.SetAndObserveTransformNodeID(parent.GetID())


def test_the_console_takes_the_options_of_the_python_interface(logic):
    ours, theirs = (inspect.signature(function).parameters for function in (logic.start, guidedmorph.register))
    file_only = {"point_space"}
    assert {name: ours[name].default for name in ours} == {n: theirs[n].default for n in theirs if n not in file_only}


@pytest.mark.slow
def test_masks_guidance_settings_and_a_start_give_the_field_of_the_python_interface(
    logic, scene, scans, pair, tmp_path
):
    sides = {"fixed": pair.fixed.grid, "moving": pair.moving.grid}
    masks = {f"{side}_mask": ball(grid, (70, 15, 0), 75) for side, grid in sides.items()}
    masks |= {"fixed_guidance": pair.fixed_dense.values > 0, "moving_guidance": pair.moving_dense.values > 0}
    grids = {name: sides[name.split("_")[0]] for name in masks}
    nodes = {name: scenes.add_volume(scene, masks[name].astype(np.uint8), grids[name].ijk_to_ras) for name in masks}
    two = {"other": ((1, 0, 0), ball(pair.fixed.grid, (-70, 15, 0), 30)), "breast": ((0, 1, 0), masks["fixed_mask"])}
    nodes["fixed_mask"] = (scenes.add_segmentation(scene, two, pair.fixed.grid.ijk_to_ras), "id-breast")
    start = scenes.pose((0, 2, 0), (3, 0, -2))
    options = {"settings": Settings(smoothness=2), "preset": "general", "device": "cpu"}

    initial = scenes.add_linear(scene, np.linalg.inv(start))
    node = logic.register(*scans, initial=initial, out=tmp_path / "out", **nodes, **options)

    volumes = {name: Volume(masks[name], grids[name]) for name in masks}
    expected = guidedmorph.register(pair.fixed, pair.moving, initial=start, **volumes, **options)
    points = pair.fixed_points.ras
    assert mean_distance(through(node.GetTransformFromParent(), points), expected.registration.forward(points)) < 0.01
    report = logic.result(node).report
    assert report["driven_by"] == expected.report["driven_by"] and report["settings"] == expected.report["settings"]
    assert report == json.loads((tmp_path / "out" / "report.json").read_text())


@pytest.mark.parametrize("start", ["none", "the parent", "a copy of the parent"])
@pytest.mark.slow
def test_a_linear_parent_is_applied_exactly_once(logic, scene, scans, pair, start):
    to_local = np.linalg.inv(PARENT)
    moving = scenes.add_volume(scene, pair.moving.values, to_local @ pair.moving.grid.ijk_to_ras)
    parent = scenes.add_linear(scene, PARENT)
    local_points = apply_matrix(to_local, pair.moving_points.ras)
    moving_points = scenes.add_points(scene, local_points)
    put_under(parent, moving, moving_points)
    initial = {"none": None, "the parent": parent, "a copy of the parent": scenes.add_linear(scene, PARENT)}[start]
    if initial:
        np.testing.assert_allclose(reading.initial_ras(initial, moving), np.eye(4), atol=1e-9)

    points = {"fixed_points": scenes.add_points(scene, pair.fixed_points.ras), "moving_points": moving_points}
    result = logic.result(logic.register(scans[0], moving, initial=initial, stop_after="stage1", **points))

    limit_mm = 0.25 * mean_distance(pair.fixed_points.ras, pair.moving_points.ras)
    assert mean_distance(through(result.node.GetTransformToParent(), local_points), pair.fixed_points.ras) < limit_mm
    assert mean_distance(scenes.world_points(result.points), pair.fixed_points.ras) < limit_mm
    np.testing.assert_allclose(voxels(result.warped), scenes.resampled_by_slicer(moving, result.node, scans[0]), atol=1)
    assert moving.GetParentTransformNode() is parent and result.node.GetParentTransformNode() is None


def test_results_lie_where_the_fixed_scan_is_displayed(logic, scene, scans, pair):
    to_local = np.linalg.inv(PARENT)
    fixed = scenes.add_volume(scene, pair.fixed.values, to_local @ pair.fixed.grid.ijk_to_ras)
    outer, inner = scenes.add_linear(scene, scenes.pose((0, 0, 0), (40, 0, 0))), scenes.pose((0, 0, 30), (0, 0, 0))
    put_under(scenes.add_linear(scene, inner), fixed)
    put_under(outer, fixed.GetParentTransformNode())

    result, plain = (logic.result(logic.register(node, scans[1], **QUICK)) for node in (fixed, scans[0]))

    assert result.node.IsA("vtkMRMLLinearTransformNode")
    np.testing.assert_allclose(scenes.ijk_to_ras(result.warped), pair.fixed.grid.ijk_to_ras, atol=1e-6)
    local = apply_matrix(to_local, pair.fixed_points.ras)
    expected = through(plain.node.GetTransformFromParent(), pair.fixed_points.ras)
    assert mean_distance(through(result.inverse.GetTransformToParent(), local), expected) < 0.05


@pytest.mark.slow
def test_a_non_linear_parent_is_undone_and_survives_its_deletion_and_reopening(logic, scene, scans, pair, tmp_path):
    bend = scenes.add_bend(scene)
    moving_points = scenes.add_points(scene, pair.moving_points.ras)
    masks = {"ball": ((1, 1, 0), ball(pair.moving.grid, pair.moving_points.ras[0], 25))}
    outline = scenes.add_segmentation(scene, masks, pair.moving.grid.ijk_to_ras)
    put_under(bend, scans[1], moving_points, outline)
    with pytest.raises(InputError, match="must both be linear"):
        logic.register(*scans, initial=scenes.add_linear(scene, PARENT))

    result = logic.result(logic.register(*scans, labels=outline))

    limit_mm = 0.25 * mean_distance(pair.fixed_points.ras, pair.moving_points.ras)
    carried = scenes.world_points(logic.carry(result.node, moving_points))
    assert mean_distance(carried, pair.fixed_points.ras) < limit_mm
    expected = true_ball(pair, 25)
    assert dice(scenes.segment_voxels(result.labels[0], "id-ball", scans[0]), expected) > 0.85
    scene.RemoveNode(bend)
    again = scenes.reopened(scene, tmp_path)
    for node in (result.node, scenes.result_node(again)):
        assert np.abs(through(node.GetTransformToParent(), pair.moving_points.ras) - carried).max() < 0.05
        assert logic.result(node).registration().forward.field


def test_overlapping_segments_keep_their_names_colours_and_terminology(logic, scene, scans, pair, tmp_path):
    centre_moving = pair.moving_points.ras[0]
    grid = pair.moving.grid
    masks = {
        "zone": ((0.0, 0.5, 1.0), ball(grid, centre_moving, 30)),
        "lésion": ((1.0, 0.25, 0.0), ball(grid, centre_moving, 16)),
        "far": ((0.0, 1.0, 0.0), ball(grid, centre_moving * (-1, 1, 1), 14)),
    }
    source = scenes.add_segmentation(scene, masks, grid.ijk_to_ras)
    source.GetSegmentation().AddEmptySegment("id-empty", "empty", (0.5, 0.5, 0.5))
    source.GetSegmentation().CollapseBinaryLabelmaps(False)
    source.GetSegmentation().GetSegment("id-zone").SetTag("TerminologyEntry", "a code")

    node = logic.register(*scans, labels=[source], stop_after="stage1")

    again = scenes.reopened(scene, tmp_path)
    later = logic.result(scenes.result_node(again))
    carried = logic.carry(later.node, again.GetFirstNodeByName("outlines"))
    for warped, fixed in [
        (logic.result(node).labels[0], scans[0]),
        (later.labels[0], later.fixed),
        (carried, later.fixed),
    ]:
        segmentation = warped.GetSegmentation()
        assert segmentation.GetSegmentIDs() == source.GetSegmentation().GetSegmentIDs()
        for name, (colour, _) in masks.items():
            segment = segmentation.GetSegment(f"id-{name}")
            assert (segment.GetName(), segment.GetColor()) == (name, colour)
        terminology = vtk.reference("")
        assert segmentation.GetSegment("id-zone").GetTag("TerminologyEntry", terminology) and terminology == "a code"
        zone, lesion = (scenes.segment_voxels(warped, f"id-{name}", fixed) for name in ("zone", "lésion"))
        assert zone[lesion].all() and dice(lesion, true_ball(pair, 16)) > 0.8
        assert scenes.segment_voxels(warped, "id-far", fixed).any()
    assert later.carried == [carried]


def test_a_segmentation_with_only_surfaces_is_carried_and_left_as_it_was(logic, scene, scans, pair):
    sphere = vtk.vtkSphereSource(radius=20, theta_resolution=32, phi_resolution=32)
    sphere.SetCenter(apply_matrix(np.linalg.inv(PARENT), pair.moving_points.ras[0]))
    sphere.Update()
    source = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    source.GetSegmentation().SetSourceRepresentationName("Closed surface")
    segment_id = source.AddSegmentFromClosedSurfaceRepresentation(sphere.GetOutput(), "ball", (1, 0, 0))
    put_under(scenes.add_linear(scene, PARENT), source)

    (warped,) = logic.result(logic.register(*scans, labels=source, stop_after="stage1")).labels

    expected = true_ball(pair, 20)
    assert dice(scenes.segment_voxels(warped, segment_id, scans[0]), expected) > 0.8
    assert not source.GetSegmentation().ContainsRepresentation("Binary labelmap")


@pytest.mark.parametrize("kind", ["vtkMRMLLabelMapVolumeNode", "vtkMRMLScalarVolumeNode"])
def test_label_values_are_kept_and_checked(logic, scene, scans, pair, kind):
    fixed_labels, labels = (
        scenes.add_volume(scene, ball(scan.grid, points.ras[0], 25) * np.int16(300), scan.grid.ijk_to_ras, kind=kind)
        for scan, points in [(pair.fixed, pair.fixed_points), (pair.moving, pair.moving_points)]
    )
    result = logic.result(logic.register(*scans, labels=labels, fixed_labels=fixed_labels, stop_after="stage1"))
    (warped,) = result.labels
    assert warped.GetClassName() == kind and np.unique(voxels(warped)).tolist() == [0, 300]
    assert np.array_equal(voxels(logic.carry(result.node, labels)), voxels(warped))
    assert dice(voxels(warped) > 0, voxels(fixed_labels) > 0) > 0.8 and result.report["labels"]


def test_markups_keep_their_kind_labels_locks_and_unplaced_points(logic, scene, scans, pair):
    fixed_points = scenes.add_points(scene, pair.fixed_points.ras[::-1], pair.fixed_points.names[::-1])
    moving_points = scenes.add_points(scene, pair.moving_points.ras, pair.moving_points.names)
    moving_points.SetNthControlPointLocked(0, True)
    moving_points.UnsetNthControlPointPosition(1)
    result = logic.result(logic.register(*scans, fixed_points=fixed_points, moving_points=moving_points))

    expected = result.registration().moving_to_fixed(pair.moving_points.ras)
    assert np.delete(np.abs(scenes.world_points(result.points) - expected), 1, axis=0).max() < 0.05
    assert result.points.GetNthControlPointLocked(0)
    assert result.points.GetNthControlPointPositionStatus(1) == result.points.PositionUndefined
    assert tuple(map(result.points.GetNthControlPointLabel, range(len(expected)))) == pair.moving_points.names
    assert "tre_mm" in result.report

    for kind, count in [("Line", 2), ("Angle", 3), ("ClosedCurve", 5), ("ROI", 1)]:
        source = scenes.add_points(scene, pair.moving_points.ras[:count], kind=f"vtkMRMLMarkups{kind}Node")
        if kind == "ROI":
            source.SetSize(10, 12, 14)
            source.SetCenter(pair.moving_points.ras[0])
        there = logic.carry(result.node, source)
        assert there.GetClassName() == source.GetClassName()
        assert np.abs(scenes.world_points(there) - expected[:count]).max() < 0.05, kind
        back = logic.carry(result.node, there, inverse=True)
        assert np.abs(scenes.world_points(back) - pair.moving_points.ras[:count]).max() < 0.05, kind


@pytest.mark.slow
def test_every_combination_of_outputs_gives_the_same_field_and_changes_no_input(logic, scene, scans, pair):
    dense = scenes.add_segmentation(
        scene, {"d": ((1, 1, 0), pair.moving_dense.values > 0)}, pair.moving.grid.ijk_to_ras
    )
    lists = {name: scenes.add_points(scene, getattr(pair, name).ras) for name in ("fixed_points", "moving_points")}
    inputs = [*scans, dense, *lists.values()]
    times = [node.GetMTime() for node in inputs]
    matrices = []
    for warp, labels, points in itertools.product([False, True], [(), [dense]], [{}, lists]):
        result = logic.result(logic.register(*scans, warp=warp, labels=labels, **points, **QUICK))
        assert (bool(result.warped), len(result.labels), bool(result.points)) == (warp, len(labels), bool(points))
        matrices.append(slicer.util.arrayFromTransformMatrix(result.node))
    assert all(np.array_equal(matrix, matrices[0]) for matrix in matrices)
    assert [node.GetMTime() for node in inputs] == times
    assert np.array_equal(voxels(scans[1]), pair.moving.values)
    assert not any(node.GetParentTransformNode() for node in inputs)


def test_the_warped_scan_is_shown_like_its_source_without_its_identifiers(logic, scans):
    scans[1].CreateDefaultDisplayNodes()
    scans[1].GetDisplayNode().AutoWindowLevelOff()
    scans[1].GetDisplayNode().SetWindowLevel(321, 123)
    scans[1].SetAttribute("DICOM.instanceUIDs", "1.2.3")
    result = logic.result(logic.register(*scans, **QUICK))
    display = result.warped.GetDisplayNode()
    assert (display.GetWindow(), display.GetLevel()) == (321, 123) and display is not scans[1].GetDisplayNode()
    assert result.warped.GetAttribute("DICOM.instanceUIDs") is None
    assert "prior" not in json.dumps(result.report) + result.node.GetAttribute("GuidedMorph.Result")


def test_bad_input_gets_one_sentence_and_leaves_the_scene_as_it_was(logic, scene, scans, pair):
    def volume(values, kind="vtkMRMLScalarVolumeNode"):
        return scenes.add_volume(scene, values, pair.moving.grid.ijk_to_ras, "Jane Doe", kind)

    flattened = volume(pair.moving.values)
    put_under(scenes.add_linear(scene, np.diag([1.0, 1, 0, 1])), flattened)
    removed = volume(pair.moving.values)
    scene.RemoveNode(removed)
    blank, empty = (
        scene.AddNewNodeByClass("vtkMRMLSegmentationNode"),
        scene.AddNewNodeByClass("vtkMRMLSegmentationNode"),
    )
    empty.GetSegmentation().AddEmptySegment()
    cases = {
        "choose a volume node": {"moving": None},
        "holds no voxels": {"moving": scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode")},
        "colour or vector": {"moving": volume(np.ones((8, 8, 8, 3), np.uint8), "vtkMRMLVectorVolumeNode")},
        "same value in every voxel": {"moving": volume(np.ones((8, 8, 8), np.int16))},
        "flattens": {"moving": flattened},
        "not in the scene": {"moving": removed},
        "fixed mask is empty": {"fixed_mask": blank},
        "moving mask is empty": {"moving_mask": empty},
        "no such segment": {"moving_mask": (empty, "absent")},
        "choose a markups node": {"fixed_points": scans[0]},
        "choose a transform node": {"initial": scans[0]},
        "preset cannot be": {"preset": "knee"},
    }
    before = scenes.contents(scene)
    for words, options in cases.items():
        with pytest.raises(InputError, match=words) as refusal:
            logic.register(**{"fixed": scans[0], "moving": scans[1]} | options)
        assert "Jane" not in str(refusal.value)
    assert scenes.contents(scene) == before


def test_a_failure_while_adding_nodes_takes_them_all_out(logic, scene, scans, pair, monkeypatch):
    dense = scenes.add_volume(scene, pair.moving_dense.values.astype(np.uint8), pair.moving.grid.ijk_to_ras)

    def fail(*_):
        assert scene.GetFirstNodeByName("prior warped")
        raise MemoryError

    monkeypatch.setattr(writing.LabelCopy, "node", fail)
    before = scenes.contents(scene)
    with pytest.raises(MemoryError):
        logic.register(*scans, labels=dense, **QUICK)
    assert scenes.contents(scene) == before


def test_in_the_application_the_logic_is_also_slicers_own_kind(monkeypatch):
    class Module:
        def __init__(self, parent):
            self.parent = parent

    class ModuleLogic:
        def __init__(self, parent=None):
            super().__init__()
            self.moduleName = type(self).__name__.removesuffix("Logic")

    class Parent:
        __slots__ = ("acknowledgementText", "categories", "contributors", "dependencies", "helpText", "title")

    bases = SimpleNamespace(ScriptedLoadableModule=Module, ScriptedLoadableModuleLogic=ModuleLogic)
    bases.ScriptedLoadableModuleWidget = bases.ScriptedLoadableModuleTest = object
    monkeypatch.setitem(sys.modules, "slicer.ScriptedLoadableModule", bases)
    monkeypatch.setattr(slicer, "app", SimpleNamespace(connect=lambda signal, slot: None), raising=False)
    names = runpy.run_path(Path(__file__).parents[2] / "GuidedMorphSlicer" / "GuidedMorphSlicer.py")
    assert names["GuidedMorphSlicer"](Parent()).parent.categories == ["Registration"]
    first, second = names["GuidedMorphSlicerLogic"](), names["GuidedMorphSlicerLogic"]()
    assert first.moduleName == "GuidedMorphSlicer" and first.worker is second.worker


def test_the_examples_in_the_manual_run(logic, scene, scans, pair, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(slicer, "mrmlScene", scene, raising=False)
    for side, name in (("fixed", "current"), ("moving", "prior")):
        dense, points = getattr(pair, f"{side}_dense"), getattr(pair, f"{side}_points")
        masks = {"dense tissue": ((1, 1, 0), dense.values > 0)}
        scenes.add_segmentation(scene, masks, dense.grid.ijk_to_ras).SetName(f"{name} outlines")
        scenes.add_points(scene, points.ras, points.names).SetName(f"{name} points")
    scenes.add_volume(scene, pair.moving.values // 2, pair.moving.grid.ijk_to_ras, "prior T2")
    monkeypatch.chdir(tmp_path)
    exec(console_examples("Register two scans"), {"slicer": slicer})
    assert re.search(r"^(good|review)", capsys.readouterr().out)
    assert scene.GetFirstNodeByName("prior T2 warped") and scene.GetFirstNodeByName("current points warped")
