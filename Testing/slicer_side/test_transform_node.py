"""The transform node agrees with the engine, in the scene and after reopening it."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import scenes
import SimpleITK as sitk
import slicer
from scenes import through

import guidedmorph
from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.spline import ZERO_LAYERS, SplineField
from guidedmorph.geometry.transform import Transform
from GuidedMorphSlicerLib import vtk_bridge

AGREE_MM = 0.05
voxels = slicer.util.arrayFromVolume


@pytest.fixture(scope="module")
def engine(an_oblique_pair):
    return guidedmorph.register(an_oblique_pair.fixed, an_oblique_pair.moving)


@pytest.fixture(scope="module")
def registered(logic, an_oblique_pair, tmp_path_factory):
    scene = scenes.new_scene(tmp_path_factory.mktemp("cache"))
    logic.register(*scenes.add_scans(scene, an_oblique_pair))
    return scene


@pytest.fixture(scope="module", params=["as made", "reopened"])
def result(request, logic, registered, tmp_path_factory):
    scene = registered if request.param == "as made" else scenes.reopened(registered, tmp_path_factory.mktemp("saved"))
    yield logic.result(scenes.result_node(scene))


def in_and_around(grid, count=1500):
    return grid.to_ras(np.random.default_rng(0).uniform(-0.2, 1.2, (count, 3)) * grid.size)


def distances(a, b):
    return np.linalg.norm(a - b, axis=-1)


def test_the_console_gives_the_field_of_the_python_interface(result, engine):
    for direction in ("forward", "inverse"):
        ours, theirs = getattr(result.registration(), direction), getattr(engine.registration, direction)
        points = in_and_around(theirs.grid)
        assert distances(ours(points), theirs(points)).max() < 1e-3
        assert ours.grid.matches(theirs.grid)
    assert result.verdict == result.report["verdict"] == engine.verdict


def test_points_agree_with_the_engine_in_both_directions(result, engine):
    registration = engine.registration
    fixed, moving = in_and_around(registration.forward.grid), in_and_around(registration.inverse.grid)
    for transform, points, expected in [
        (result.node.GetTransformFromParent(), fixed, registration.fixed_to_moving(fixed)),
        (result.node.GetTransformToParent(), moving, registration.moving_to_fixed(moving)),
        (result.inverse.GetTransformFromParent(), moving, registration.inverse(moving)),
    ]:
        assert distances(through(transform, points), expected).max() < AGREE_MM


def test_landmarks_under_the_transform_move_on_to_their_partners(result, an_oblique_pair):
    fixed, moving = an_oblique_pair.fixed_points.ras, an_oblique_pair.moving_points.ras
    for start, goal, transform in [(moving, fixed, result.node), (fixed, moving, result.inverse)]:
        node = scenes.add_points(result.node.GetScene(), start)
        node.SetAndObserveTransformNodeID(transform.GetID())
        assert distances(scenes.world_points(node), goal).mean() < 0.2 * distances(start, goal).mean()


def test_slicers_resampling_gives_our_warped_volume_borders_included(result):
    ours, slicers = voxels(result.warped), scenes.resampled_by_slicer(result.moving, result.node, result.fixed)
    assert ours.dtype == slicers.dtype and ours[0].any() and ours[-1].any()
    np.testing.assert_allclose(scenes.ijk_to_ras(result.warped), scenes.ijk_to_ras(result.fixed), atol=1e-6)
    np.testing.assert_allclose(ours, slicers, atol=max(1, 1e-3 * ours.max()))


@pytest.mark.parametrize("inverse", [False, True])
def test_every_voxel_is_read_from_where_slicer_reads_it(logic, result, inverse):
    """Each voxel of these volumes holds one of its own coordinates, so differences are in millimetres."""
    source, target = (result.fixed, result.moving) if inverse else (result.moving, result.fixed)
    grid = Grid(voxels(source).shape, scenes.ijk_to_ras(source))
    misses = []
    for ramp in np.moveaxis(grid.voxel_centres_ras() + 500, -1, 0):
        node = scenes.add_volume(source.GetScene(), ramp.astype(np.float32), grid.ijk_to_ras)
        ours = voxels(logic.carry(result.node, node, inverse=inverse))
        assert 0.3 < (ours > 0).mean() < 1
        misses.append(ours - scenes.resampled_by_slicer(node, result.inverse if inverse else result.node, target))
    assert np.linalg.norm(misses, axis=0).max() < AGREE_MM


def test_the_outputs_sit_in_one_folder(result):
    hierarchy = result.node.GetScene().GetSubjectHierarchyNode()
    assert hierarchy.GetItemName(result.folder) == "prior to current"
    for node in (result.node, result.inverse, result.warped, result.node.GetNodeReference("GuidedMorph.report")):
        assert hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node)) == result.folder
        assert not hasattr(node, "GetParentTransformNode") or node.GetParentTransformNode() is None


def test_itk_reads_the_saved_transform_as_the_same_map_of_the_fixed_scan(registered, engine, tmp_path):
    assert registered.WriteToMRB(str(tmp_path / "scene.mrb"))
    with zipfile.ZipFile(tmp_path / "scene.mrb") as bundle:
        (name,) = [name for name in bundle.namelist() if name.endswith("prior to current transform.h5")]
        transform = sitk.ReadTransform(bundle.extract(name, tmp_path))
    points, to_lps = engine.registration.forward.grid.voxel_centres_ras().reshape(-1, 3)[::7], np.array([-1, -1, 1])
    found = np.array([transform.TransformPoint(point) for point in points * to_lps]) * to_lps
    assert distances(found, engine.registration.fixed_to_moving(points)).max() < 1e-3


@pytest.mark.parametrize("seed", range(6))
def test_any_spline_survives_saving_on_mirrored_sheared_and_distant_lattices(scene, tmp_path, seed):
    rng = np.random.default_rng(seed)
    axes = np.diag([*rng.uniform(5, 9, 2), 8 * (-1) ** seed, 1])
    axes[0, 1] = seed % 3
    knots = Grid((12, 13, 15), scenes.pose(rng.uniform(-40, 40, 3), rng.uniform(-400, 400, 3) * (seed > 0)) @ axes)
    inner = rng.normal(0, 1.2, (3, *np.subtract(knots.shape, 2 * ZERO_LAYERS))).astype(np.float32)
    field = SplineField(np.pad(inner, [(0, 0)] + [(ZERO_LAYERS, ZERO_LAYERS)] * 3), knots)
    scan = knots.parallel(rng.integers(0, 7, 3), (7, 5, 4))  # some zero layers lie clear of it, and some do not
    transform = Transform(scenes.pose((4, -9, 2), (10, 0, 0)) @ np.diag([1.1, 0.9, 1, 1]), field, scan)
    scene.AddNewNodeByClass("vtkMRMLTransformNode", "t").SetAndObserveTransformFromParent(
        vtk_bridge.vtk_transform(transform)
    )
    again = scenes.reopened(scene, tmp_path)
    node, points = again.GetFirstNodeByName("t"), in_and_around(knots, 400)
    assert distances(through(node.GetTransformFromParent(), points), transform(points)).max() < 1e-6
    assert distances(through(node.GetTransformToParent(), transform(points)), points).max() < AGREE_MM
    spline = vtk_bridge.parts_of(node.GetTransformFromParent())[0]
    assert spline.GetCoefficientData().GetNumberOfPoints() < knots.size.prod()
    stored = vtk_bridge.spline_field(spline)
    assert np.array_equal(stored.coefficients_mm, field.coefficients_mm) and stored.knots.matches(knots)


def test_a_scene_of_format_version_1_opens_whole(logic, tmp_path):
    scene = scenes.opened(Path(__file__).with_name("stored") / "result-v1.mrb", tmp_path)
    result = logic.result(scenes.result_node(scene))
    assert result.report["verdict"] == result.verdict and result.inverse and len(result.labels) == 1
    again = voxels(logic.carry(result.node, result.moving))
    np.testing.assert_allclose(again, voxels(result.warped), atol=1)
    moving_points = scene.GetFirstNodeByName("prior points")
    carried = logic.carry(result.node, moving_points)
    assert distances(scenes.world_points(carried), scenes.world_points(result.points)).max() < AGREE_MM
    assert distances(scenes.world_points(carried), scenes.world_points(moving_points)).min() > 1


def test_a_result_that_cannot_be_trusted_is_refused(logic, registered, tmp_path):
    scene = scenes.reopened(registered, tmp_path)
    result = logic.result(scenes.result_node(scene))
    with pytest.raises(InputError, match="not a GuidedMorph result"):
        logic.carry(result.inverse, result.fixed)

    result.moving.SetAndObserveTransformNodeID(result.node.GetID())
    with pytest.raises(InputError, match="move twice"):
        logic.carry(result.node, result.moving)
    result.moving.SetAndObserveTransformNodeID(None)

    result.node.Inverse()
    with pytest.raises(InputError, match="edited or inverted"):
        logic.carry(result.node, result.moving)
    result.node.Inverse()

    scene.RemoveNode(result.inverse)
    assert np.array_equal(voxels(logic.carry(result.node, result.moving)), voxels(result.warped))
    with pytest.raises(InputError, match="has been deleted"):
        logic.carry(result.node, result.fixed, inverse=True)

    record = result.node.GetAttribute("GuidedMorph.Result")
    result.node.SetAttribute("GuidedMorph.Result", record.replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(InputError, match="newer GuidedMorph"):
        logic.result(result.node)
