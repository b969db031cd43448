"""Pixels come from Slicer's own slice logic. The scans are a closed-form pattern, so every pixel has a known answer."""

import gc
import json
import os
import re
import subprocess
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scenes
import slicer
import vtk
from slice_views import Screen
from Testing.manual.pages import console_examples

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import apply_matrix
from guidedmorph.geometry.spline import SplineField
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.phantom import scan_grid
from GuidedMorphSlicerLib import reading
from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.logic import Logic
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.review import LEFT, MODES, RIGHT, STAGES, Review
from GuidedMorphSlicerLib.review.scans import matched_scale

HERE = Path(__file__).parent
WINDOW = 400  # from zero
GAIN, OFFSET = 3.0, 50.0  # the prior's scale


def tissue(ras):
    r, a, s = np.moveaxis(ras, -1, 0)
    return 200 + 50 * np.sin(r / 9) + 50 * np.cos(a / 11) + 30 * np.sin(s / 13)


def grey(values):
    return values * 255 / WINDOW


def add_case(scene, *, parents=False, bend_mm=5.0, lesion=False, coarse=1, preset="breast-visits", maps=False):
    """The prior misses the current scan's left side, and the result holds the exact transform between them."""
    fixed_grid = scan_grid(np.array([72, 60, 18]) // coarse, np.array([2.0, 2.2, 4.0]) * coarse, (12, 0, 6))
    moving_grid = scan_grid(np.array([60, 96, 36]) // coarse, np.array([2.1, 1.9, 3.5]) * coarse, (-5, 8, 0))
    moving_grid = moving_grid.moved(scenes.pose((0, 0, 0), (38, -8, 5)))
    knots = fixed_grid.covering(fixed_grid.corners_ras, 30, beyond=4)
    inner = np.random.default_rng(1).normal(0, bend_mm, (3, *np.subtract(knots.shape, 6)))
    field = SplineField(np.pad(inner, [(0, 0)] + [(3, 3)] * 3).astype(np.float32), knots) if bend_mm else None
    affine = scenes.pose((3, -2, 5), (9, -8, 6)) @ np.diag([1.05, 1.05, 1, 1])
    forward = Transform(affine, field, fixed_grid)
    registration = Registration(forward, Transform(np.linalg.inv(affine), None, moving_grid))

    fixed_ras = fixed_grid.voxel_centres_ras()
    fixed_values = tissue(forward(fixed_ras.reshape(-1, 3))).reshape(fixed_grid.shape)
    lesion_ras = fixed_grid.to_ras((20, 30, 9) if fixed_grid.ijk_to_ras[0, 0] < 0 else (50, 30, 9))
    fixed_values += lesion * 150 * (np.linalg.norm(fixed_ras - lesion_ras, axis=-1) < 5)
    moving_values = GAIN * tissue(moving_grid.voxel_centres_ras()) + OFFSET
    nodes = []
    for name, values, grid, parent in (
        ("T1 [post]*", fixed_values, fixed_grid, scenes.pose((0, 20, 5), (-15, 4, 30))),
        ("T1 [post]*", moving_values, moving_grid, scenes.pose((30, 0, 0), (40, 0, 0))),
    ):
        local = np.linalg.inv(parent) @ grid.ijk_to_ras if parents else grid.ijk_to_ras
        nodes.append(scenes.add_volume(scene, values.round().astype(np.int16), local, name))
        if parents:
            nodes[-1].SetAndObserveTransformNodeID(scenes.add_linear(scene, parent).GetID())
    display = scene.AddNewNodeByClass("vtkMRMLScalarVolumeDisplayNode")
    display.AutoWindowLevelOff()
    display.SetWindowLevel(WINDOW, WINDOW / 2)
    colours = scene.AddNewNodeByClass("vtkMRMLColorTableNode")
    colours.SetTypeToGrey()
    colours.SaveWithSceneOff()
    display.SetAndObserveColorNodeID(colours.GetID())
    nodes[0].SetAndObserveDisplayNodeID(display.GetID())
    report = json.dumps({"verdict": "good", "settings": {"preset": preset}})
    answer = {"registration": registration, "report": report, "notes": []}
    if maps:
        grid = fixed_grid.coarsened(3)
        apart_mm = np.linalg.norm(grid.voxel_centres_ras() - lesion_ras, axis=-1)
        ball = Volume((apart_mm < 12).astype(np.uint8), grid)
        answer["unmatched"] = Segmentation((ball,), (Segment(0, 1, "not matched", (1, 0.6, 0)),))
        answer["doubt"] = Volume((apart_mm < 20).astype(np.float32), grid)
    node = Result.add(answer, *nodes, *(bridge.frozen(reading.from_world(scan)) for scan in nodes)).node
    stages = {"unregistered": lambda ras: ras, "affine": lambda ras: apply_matrix(affine, ras)}
    stages["deformable"] = lambda ras: forward(ras.reshape(-1, 3)).reshape(ras.shape)
    return SimpleNamespace(
        scene=scene, node=node, fixed=nodes[0], moving=nodes[1], fixed_grid=fixed_grid, moving_grid=moving_grid,
        forward=forward, through=stages, lesion_ras=lesion_ras,
    )  # fmt: skip


def depth(grid, ras):
    """How many voxels inside a grid each point lies."""
    ijk = grid.to_ijk(ras)
    return np.minimum(ijk, grid.size - 1 - ijk).min(-1)


def answers(case, stage="deformable", view=LEFT):
    """For each pixel: both scans' greys, and whether it lies well inside both or in the current one alone."""
    ras = case.screen.ras(view)
    in_fixed, in_moving = depth(case.fixed_grid, ras) > 1, depth(case.moving_grid, case.through[stage](ras))
    both, alone = in_fixed & (in_moving > 1), in_fixed & (in_moving < -2)
    assert both.sum() > 1000 and alone.sum() > 100
    return grey(tissue(case.through["deformable"](ras))), grey(tissue(case.through[stage](ras))), both, alone


def assert_shows(pixels, greys, where, within=5):
    assert np.abs(pixels[where] - greys[where, None]).max() < within


@pytest.fixture(autouse=True)
def nothing_is_logged(capfd):
    """VTK prints an observer's exception and carries on, so a test would not otherwise see it."""
    yield
    for review in list(Review._open):
        review.close()
    log = re.sub(r".*preset name: Reformat", "", capfd.readouterr().err)  # Slicer's, on loading any oblique view
    assert not re.search(r"Traceback|ERR\||ERROR", log)


@pytest.fixture
def open_case(scene):
    def opened(windows=False, **options):
        screen = Screen(scene, (160, 120), windows)
        case = add_case(scene, **options)
        case.screen, case.review = screen, Review(Logic(), case.node)
        return case

    return opened


@pytest.fixture
def case(open_case):
    return open_case()


@pytest.mark.parametrize("parents", [False, True])
@pytest.mark.parametrize("stage", STAGES)
def test_side_by_side_shows_each_stage_on_one_grey_scale(open_case, stage, parents):
    case = open_case(parents=parents)
    case.review.set_stage(stage)
    case.screen.scroll(LEFT, 6)
    current, prior, both, _ = answers(case, stage)
    assert_shows(case.screen.pixels(LEFT), current, both)
    assert_shows(case.screen.pixels(RIGHT), prior, both)
    expected = "Prior, original" if stage == "unregistered" else f"Prior, warped ({stage})"
    assert case.review.captions() == {LEFT: "Current, original", RIGHT: expected}
    assert case.screen.logics[RIGHT].GetLayerVolumeNode(0).GetName() == f"{expected}: T1 [post]*"


def test_a_prior_under_a_non_linear_parent_is_warped_once(scene):
    screen, case = Screen(scene, (160, 120)), add_case(scene)
    bend = scenes.add_bend(scene)
    case.moving.SetAndObserveTransformNodeID(bend.GetID())
    registration = Result(case.node).registration()
    answer = {"registration": registration, "report": '{"verdict": "good", "settings": {}}', "notes": []}
    to_scans = [bridge.frozen(reading.from_world(scan)) for scan in (case.fixed, case.moving)]
    Review(Logic(), Result.add(answer, case.fixed, case.moving, *to_scans).node)
    world = case.forward(screen.ras(RIGHT).reshape(-1, 3))
    local = scenes.through(bend.GetTransformFromParent(), world).reshape(120, 160, 3)
    inside = depth(case.moving_grid, local) > 1
    assert np.corrcoef(screen.pixels(RIGHT)[inside, 0], tissue(local)[inside])[0, 1] > 0.999


def test_a_prior_that_the_user_has_put_under_the_result_still_has_a_true_original(scene):
    screen, case = Screen(scene, (160, 120)), add_case(scene, parents=True)
    case.moving.SetAndObserveTransformNodeID(case.node.GetID())
    Review(Logic(), case.node).show_originals()
    ras = screen.ras(RIGHT)
    assert_shows(screen.pixels(RIGHT), grey(tissue(ras)), depth(case.moving_grid, ras) > 1)


def test_a_result_with_no_field_is_never_called_deformable(open_case):
    case = open_case(bend_mm=0, parents=True)
    _, prior, both, _ = answers(case)
    assert_shows(case.screen.pixels(RIGHT), prior, both)
    assert case.review.captions()[RIGHT] == "Prior, warped (affine)"


def test_fade_and_flicker_blend_the_scans_and_say_which_is_showing(case):
    review = case.review
    review.set_stage("unregistered")
    current, prior, both, _ = answers(case, "unregistered")
    review.show("fade")
    review.set_fade(0.25)
    review.flick()
    assert_shows(case.screen.pixels(LEFT), 0.75 * current + 0.25 * prior, both)
    assert review.captions()[LEFT] == "Current, original (75%)\nPrior, original (25%)"
    case.screen.composite(LEFT).SetForegroundOpacity(0.6)
    assert review.fade == 0.6
    review.show("flicker")
    for greys, caption in 2 * [(current, "Current, original"), (prior, "Prior, original")]:
        assert_shows(case.screen.pixels(LEFT), greys, both)
        assert review.captions()[LEFT] == caption
        review.flick()


@pytest.mark.parametrize("orientation", [None, "Coronal"])
def test_a_checkerboard_takes_half_its_pixels_from_each_scan(case, orientation):
    case.review.set_stage("unregistered")
    case.review.show("checkerboard")
    if orientation:
        case.screen.node(LEFT).SetOrientation(orientation)
    current, prior, both, _ = answers(case, "unregistered")
    pixels, distinct = case.screen.pixels(LEFT)[..., 0], both & (np.abs(current - prior) > 12)
    from_current, from_prior = (np.abs(pixels - greys)[distinct] < 6 for greys in (current, prior))
    assert (from_current | from_prior).mean() > 0.99
    assert 0.3 < from_prior.mean() < 0.6


@pytest.mark.parametrize("stage", STAGES)
def test_fusion_is_green_for_the_current_scan_and_magenta_for_the_prior(case, stage):
    case.review.show("fusion")
    case.review.set_stage(stage)
    case.screen.scroll(LEFT, -8)
    current, prior, both, _ = answers(case, stage)
    pixels = case.screen.pixels(LEFT)
    assert_shows(pixels[..., [1]], current, both)
    assert_shows(pixels[..., [0, 2]], prior, both)


def test_subtraction_shows_a_new_lesion_and_nothing_else(open_case):
    case = open_case(lesion=True, parents=True)
    case.review.show("subtraction")
    _, _, both, _ = answers(case)
    pixels, distance_mm = case.screen.pixels(LEFT), np.linalg.norm(case.screen.ras(LEFT) - case.lesion_ras, axis=-1)
    assert pixels[both & (distance_mm > 9)].max() < 15
    assert np.allclose(pixels[distance_mm < 2.5], [217, 89, 0], atol=15) and (distance_mm < 2.5).any()
    case.screen.scroll(LEFT, 12)
    assert case.screen.pixels(LEFT)[answers(case)[2]].max() < 15
    case.review.set_stage("unregistered")
    current, prior, both, _ = answers(case, "unregistered")
    red, _, blue = np.moveaxis(case.screen.pixels(LEFT), -1, 0)
    clear = both & (np.abs(current - prior) > 8)
    assert np.array_equal((red > blue)[clear], (current > prior)[clear])


@pytest.mark.parametrize("mode", ["fade", "flicker", "checkerboard", "fusion", "subtraction", "jacobian"])
def test_outside_the_overlap_there_is_hatching_and_no_colour(case, mode):
    case.review.show(mode)
    current, _, both, alone = answers(case)
    pixels = case.screen.pixels(LEFT)
    assert np.ptp(pixels[alone], axis=-1).max() <= 4
    with_hatching = pixels[..., 0].copy()
    case.screen.composite(LEFT).SetLabelOpacity(0)
    plain = case.screen.pixels(LEFT)
    assert_shows(plain, current * (0.6 if mode == "jacobian" else 1), alone)
    hatched = with_hatching != plain[..., 0]
    assert 0.1 < hatched[alone].mean() < 0.4 and not hatched[both].any()


@pytest.mark.parametrize("stage", STAGES)
def test_the_jacobian_map_holds_the_true_change_of_volume(case, stage):
    case.review.show("jacobian")
    case.review.set_stage(stage)
    _, _, both, _ = answers(case, stage)
    slopes = case.forward.linearised(case.screen.ras(LEFT)[both])[1]
    determinants = {"unregistered": 1, "affine": 1.05**2, "deformable": np.linalg.det(slopes)}[stage]
    expected = np.broadcast_to(100 / determinants - 100, both.sum())
    reslice = case.screen.logics[LEFT].GetForegroundLayer().GetReslice()
    reslice.Update()
    assert np.abs(bridge.voxels_of(reslice.GetOutput())[0][both] - expected).max() < 1
    red, _, blue = case.screen.pixels(LEFT)[both].T
    clear = np.abs(expected) > 3
    assert np.array_equal((red > blue)[clear], (expected > 0)[clear])
    (legend,) = [node for node in case.scene.GetNodesByClass("vtkMRMLColorLegendDisplayNode") if node.GetVisibility()]
    assert legend.GetDisplayableNode() is case.screen.logics[LEFT].GetLayerVolumeNode(1)


def test_folded_tissue_is_yellow(open_case):
    case = open_case(bend_mm=45)
    case.review.show("jacobian")
    ras = case.screen.ras(LEFT).reshape(-1, 3)
    landed, slopes = case.forward.linearised(ras)
    both = (depth(case.fixed_grid, ras) > 1) & (depth(case.moving_grid, landed) > 1)
    yellow, found = (case.screen.pixels(LEFT).reshape(-1, 3) == (255, 255, 0)).all(-1), np.linalg.det(slopes)
    assert (both & (found < -0.1)).sum() > 10
    assert yellow[both & (found < -0.1)].mean() > 0.98 and yellow[both & (found > 0.2)].mean() < 0.02


def test_the_grid_is_bent_by_the_stage_and_drawn_in_the_left_view_alone(case):
    case.review.show("grid")
    (display,) = [node for node in case.scene.GetNodesByClass("vtkMRMLTransformDisplayNode") if node.GetVisibility()]
    assert display.GetViewNodeIDs() == (case.screen.node(LEFT).GetID(),)
    points = np.random.default_rng(0).uniform(-30, 30, (20, 3))
    for stage in STAGES:
        case.review.set_stage(stage)
        drawn = scenes.through(display.GetDisplayableNode().GetTransformFromParent(), points)
        assert np.ptp(drawn - case.through[stage](points), axis=0).max() < 0.01
    case.review.show("fade")
    assert not display.GetVisibility()


def test_scrolling_zooming_and_windowing_one_view_moves_the_other(case):
    for view in (LEFT, RIGHT):
        before = case.screen.ras(view)
        case.screen.scroll(view, 7)
        case.screen.node(view).SetFieldOfView(*np.multiply(case.screen.node(view).GetFieldOfView(), 0.9))
        case.screen.node(view).SetXYZOrigin(4, -3 * (view == LEFT), 0)
        assert not np.allclose(case.screen.ras(view), before)
        assert np.allclose(case.screen.ras(LEFT), case.screen.ras(RIGHT))
    case.screen.logics[RIGHT].SetBackgroundWindowLevel(2 * GAIN * WINDOW, GAIN * WINDOW + OFFSET)
    current, _, both, _ = answers(case)
    assert_shows(case.screen.pixels(LEFT), current / 2, both)


@pytest.mark.parametrize("parents", [False, True])
def test_a_jump_shows_the_same_tissue_in_the_unwarped_scan_in_either_direction(open_case, parents):
    case = open_case(parents=parents)
    review, screen, rng = case.review, case.screen, np.random.default_rng(2)
    for mode, where in zip(MODES, 3 * [RIGHT, LEFT, "fixed", "moving"], strict=False):
        review.show(mode)
        fixed = rng.uniform((0, -40, -15), (50, 40, 15))
        moving = case.forward(fixed[None])[0]
        given = moving if where == "moving" or (where == RIGHT and mode != "side-by-side") else fixed
        assert np.allclose(review.jump(where, given), moving if where in (LEFT, "fixed") else fixed, atol=0.01)
        xyz = screen.xyz(RIGHT, moving)
        assert np.allclose(xyz, screen.xyz(LEFT, fixed), atol=0.02) and abs(xyz[2]) < 0.01
        ras = screen.ras(RIGHT)
        assert_shows(screen.pixels(RIGHT), grey(tissue(ras)), depth(case.moving_grid, ras) > 1)
        assert review.captions()[RIGHT] == "Prior, original" and not review.notice
        assert np.allclose([markers(case, LEFT), markers(case, RIGHT)], [[fixed], [moving]], atol=0.01)
    screen.scroll(LEFT, 10)
    deeper = fixed + 10 * slicer.util.arrayFromVTKMatrix(screen.node(LEFT).GetSliceToRAS())[:3, 2]
    assert np.allclose(screen.xyz(RIGHT, case.forward(deeper[None])[0]), screen.xyz(LEFT, deeper), atol=0.02)
    review.show("side-by-side")
    assert np.allclose(markers(case, RIGHT), [fixed], atol=0.05)


def markers(case, view):
    lists = case.scene.GetNodesByClass("vtkMRMLMarkupsNode")
    (node,) = [node for node in lists if node.GetDisplayNode().GetViewNodeIDs() == (case.screen.node(view).GetID(),)]
    return scenes.world_points(node)


@pytest.mark.parametrize(
    ("where", "ras", "view", "other", "scan"),
    [("fixed", (-60, 0, 0), LEFT, RIGHT, "prior"), ("moving", (95, 0, 5), RIGHT, LEFT, "current")],
)
def test_a_point_outside_the_overlap_is_flagged_and_gets_no_match(case, where, ras, view, other, scan):
    case.review.jump("fixed", (20, 0, 0))
    assert case.review.jump(where, ras) is None
    assert f"outside the {scan} scan" in case.review.notice
    assert np.allclose(markers(case, view), [ras]) and not len(markers(case, other))


def test_clicks_jump_until_the_mouse_gets_another_job(scene):
    screen, case, own = Screen(scene), add_case(scene), scenes.add_points(scene, [(1, 2, 3)])
    selection, mouse = scene.logics[0].GetSelectionNode(), scene.logics[0].GetInteractionNode()
    selection.SetActivePlaceNodeID(own.GetID())
    case.screen, review = screen, Review(Logic(), case.node)
    assert selection.GetActivePlaceNodeID() == own.GetID()
    review.follow_clicks()
    for view, point in ((LEFT, (20, 5, 0)), (RIGHT, (40, -10, 3))):
        scene.GetFirstNodeByClass("vtkMRMLCrosshairNode").SetCursorPositionXYZ([1, 1, 0], screen.node(view))
        scene.GetNodeByID(selection.GetActivePlaceNodeID()).AddControlPoint(point)
        assert np.allclose(markers(case, view), [point])
    assert review.following_clicks and mouse.GetCurrentInteractionMode() == mouse.Place
    mouse.SwitchToViewTransformMode()
    assert not review.following_clicks and not mouse.GetPlaceModePersistence()
    assert selection.GetActivePlaceNodeID() == own.GetID() and own.GetNumberOfControlPoints() == 1
    review.follow_clicks(False)
    assert not len(markers(case, LEFT)) and not len(markers(case, RIGHT))


@pytest.mark.skipif(not os.environ.get("GUIDEDMORPH_OPENGL"), reason="needs OpenGL: set GUIDEDMORPH_OPENGL=1")
def test_slicer_draws_the_grid_and_legend_and_passes_on_real_clicks(open_case):
    case = open_case(windows=True)
    for mode, drawn in (("fusion", False), ("jacobian", True), ("grid", True), ("subtraction", True), ("fade", False)):
        case.review.show(mode)
        inside = depth(case.fixed_grid, case.screen.ras(LEFT)) > 1
        added = np.abs(case.screen.screenshot(LEFT)[::-1] - case.screen.pixels(LEFT)).max(-1) > 20
        assert (added[inside].mean() > 0.01) == drawn, mode
    case.review.follow_clicks()
    for view, pixel in ((LEFT, (60, 60)), (RIGHT, (70, 50)), (LEFT, (62, 61))):
        ras = case.screen.ras(view)[pixel]
        case.screen.click(view, ras)
        assert np.allclose(markers(case, view), [ras], atol=0.01)
        assert np.allclose(case.forward(markers(case, LEFT)), markers(case, RIGHT), atol=0.01)
    case.screen.click(LEFT, ras, "Right")
    assert not case.review.following_clicks


def test_doubt_tints_the_current_scan_where_it_is_high_and_a_result_without_it_says_so(open_case):
    case = open_case(maps=True)
    case.review.jump("fixed", case.lesion_ras)
    case.review.show("doubt")
    apart_mm, tint = (
        np.linalg.norm(case.screen.ras(LEFT) - case.lesion_ras, axis=-1),
        np.ptp(case.screen.pixels(LEFT), axis=-1),
    )
    assert tint[apart_mm < 15].min() > 60 and tint[(apart_mm > 26) & (apart_mm < 35)].max() < 3
    case.review.close()
    case.scene.RemoveNode(Result(case.node).doubt)
    review = Review(Logic(), case.node)
    review.show("doubt")
    assert "no map of doubt" in review.captions()[LEFT] and np.ptp(case.screen.pixels(LEFT), axis=-1).max() < 3


def test_what_was_not_matched_is_outlined_on_the_current_scan_alone_and_called_no_diagnosis(open_case):
    has_opengl = bool(os.environ.get("GUIDEDMORPH_OPENGL"))
    case = open_case(maps=True, windows=has_opengl)
    case.review.jump("fixed", case.lesion_ras)
    case.review.follow_clicks(False)

    def shown(view):
        displays = case.scene.GetNodesByClass("vtkMRMLSegmentationDisplayNode")
        return [display for display in displays if display.GetVisibility(case.screen.node(view).GetID())]

    (display,) = shown(LEFT)
    assert not display.GetVisibility2DFill() and not shown(RIGHT) and "no diagnosis" in case.review.captions()[LEFT]
    if has_opengl:
        orange = np.ptp(case.screen.screenshot(LEFT)[::-1].astype(int), axis=-1) > 100
        apart_mm = np.linalg.norm(case.screen.ras(LEFT)[orange] - case.lesion_ras, axis=-1)
        assert len(apart_mm) > 30 and np.abs(apart_mm - 12).max() < 5  # half a voxel and the line
    case.review.show_unmatched(False)
    assert not shown(LEFT) and "not matched" not in case.review.captions()[LEFT]
    assert Result(case.node).unmatched.GetSegmentation().GetNthSegment(0).GetName() == "not matched"


def test_between_phases_brightness_is_not_matched(open_case):
    case = open_case(preset="breast-phases")
    case.review.show("subtraction")
    difference = slicer.util.arrayFromVolume(
        case.scene.GetNodeByID(case.screen.composite(LEFT).GetForegroundVolumeID())
    )
    assert np.nanmean(difference) == pytest.approx(200 - (GAIN * 200 + OFFSET), rel=0.15)
    assert "matched" not in case.review.captions()[LEFT]


def test_a_view_that_is_given_another_volume_loses_its_caption(case):
    told = []
    case.review.on_change = lambda: told.append(case.review.captions())
    case.screen.composite(RIGHT).SetBackgroundVolumeID(case.fixed.GetID())
    assert told[-1] == {LEFT: "Current, original", RIGHT: ""}
    case.review.close()
    assert case.screen.composite(RIGHT).GetBackgroundVolumeID() == case.fixed.GetID()


def as_xml(scene):
    scene.SetSaveToXMLString(1)
    scene.Commit()
    scene.SetSaveToXMLString(0)
    return scene.GetSceneXMLString()


def test_closing_leaves_the_scene_its_views_and_the_inputs_as_they_were(scene):
    screen, case = Screen(scene), add_case(scene, parents=True)
    screen.composite(LEFT).SetBackgroundVolumeID(case.fixed.GetID())
    screen.composite(LEFT).SetLinkedControl(True)
    before, pixels = scenes.contents(scene), screen.pixels(LEFT)
    inputs = [case.fixed, case.moving, case.fixed.GetDisplayNode(), case.fixed.GetImageData()]
    times, layout = [node.GetMTime() for node in inputs], screen.layout.GetLayoutNode().GetViewArrangement()
    review = Review(Logic(), case.node)
    assert set(screen.layout.GetViewNodes()) == {screen.node(LEFT), screen.node(RIGHT)}
    review.follow_clicks()
    for mode in MODES:
        review.show(mode)
        screen.logics[LEFT].SetBackgroundWindowLevel(123, 45)
    added = [node for node in scene.GetNodes() if node.GetID() not in before[1]]
    assert all(node.GetHideFromEditors() and not node.GetSaveWithScene() for node in added)
    review.close()
    assert scenes.contents(scene) == before and [node.GetMTime() for node in inputs] == times
    assert np.array_equal(screen.pixels(LEFT), pixels) and screen.composite(LEFT).GetLinkedControl()
    assert screen.layout.GetLayoutNode().GetViewArrangement() == layout
    assert (screen.node(RIGHT).GetOrientation(), screen.node(RIGHT).GetViewGroup()) == ("Sagittal", 0)
    assert Review.find(Logic(), scene) is None


def test_a_saved_scene_holds_no_helper_and_reopens_as_it_looked(scene, tmp_path):
    screen, case = Screen(scene, (160, 120)), add_case(scene, parents=True)
    screen.composite(LEFT).SetBackgroundVolumeID(case.fixed.GetID())
    case.screen, review = screen, Review(Logic(), case.node)
    review.show("fade")
    review.set_stage("affine")
    review.set_fade(0.3)
    review.jump("fixed", (20, 10, 8))
    case.screen.logics[LEFT].SetBackgroundWindowLevel(300, 180)
    looked = [case.screen.pixels(view) for view in (LEFT, RIGHT)]

    assert scene.WriteToMRB(str(tmp_path / "saved.mrb"))
    again = scenes.new_scene(tmp_path / "again")
    screen = Screen(again, screen.size)
    assert again.ReadFromMRB(str(tmp_path / "saved.mrb"), True)
    assert np.array_equal(case.screen.pixels(LEFT), looked[0]) and review.captions()[LEFT]
    assert [again.GetNumberOfNodesByClass(f"vtkMRML{kind}Node") for kind in ("Volume", "Markups")] == [2, 0]
    found = Review.find(Logic(), again)
    assert (found.mode, found.stage, found.fade) == ("fade", "affine", 0.3) and Review.find(Logic(), again) is found
    for view, pixels in zip((LEFT, RIGHT), looked, strict=True):
        assert np.allclose(screen.ras(view), case.screen.ras(view), atol=0.01)
        # The scene file rounds the view's position, which can move an edge or the hatching by a pixel.
        inside = answers(case, "affine")[2] if view == LEFT else depth(case.moving_grid, screen.ras(view)) > 1
        assert np.abs(screen.pixels(view) - pixels)[inside].max() <= 2
    found.close()
    assert (screen.node(RIGHT).GetOrientation(), screen.node(RIGHT).GetViewGroup()) == ("Sagittal", 0)
    assert screen.logics[LEFT].GetLayerVolumeNode(0) is Result(found.node).fixed


def test_the_stored_review_of_format_1_opens(tmp_path):
    scene = scenes.opened(HERE / "stored" / "review-v1.mrb", tmp_path)
    screen, review = Screen(scene, (160, 120)), Review.find(Logic(), scene)
    assert (review.mode, review.stage, review.fade) == ("fade", "affine", 0.3)
    assert abs(screen.xyz(LEFT, (20, 10, 8))[2]) < 0.01 and screen.pixels(LEFT).max() > 100
    review.close()
    review.node.SetAttribute("GuidedMorph.Review", '{"format_version": 2}')
    with pytest.raises(InputError, match="newer GuidedMorph"):
        Review.find(Logic(), scene)


@pytest.mark.parametrize("loss", ["fixed", "moving", "node", "voxels", "helper", "scene", "another review"])
@pytest.mark.slow
def test_losing_a_node_closes_the_review_and_leaves_no_observer(case, loss):
    review, scene, told = case.review, case.scene, []
    review.show("subtraction")
    review.follow_clicks()
    review.on_change = lambda: told.append(review.is_open)
    if loss == "scene":
        scene.Clear(0)
    elif loss == "voxels":
        case.moving.SetAndObserveImageData(vtk.vtkImageData())
    elif loss == "another review":
        Review(Logic(), case.node).close()
    else:
        scene.RemoveNode(case.screen.logics[LEFT].GetLayerVolumeNode(1) if loss == "helper" else getattr(case, loss))
    assert told[-1] is False and not review.following_clicks and case.screen.node(LEFT).GetViewGroup() == 0
    assert not [node for node in scene.GetNodes() if node.IsA("vtkMRMLVolumeNode") and node.GetHideFromEditors()]
    assert case.screen.composite(LEFT).GetBackgroundVolumeID() is None
    review.flick()
    with pytest.raises(InputError, match="closed"):
        review.show("fade")
    gone = weakref.ref(review)  # an observer would keep it alive
    case.review = review = None
    gc.collect()
    assert gone() is None


def test_bad_input_gets_a_sentence_and_changes_nothing(case):
    review, before = case.review, (as_xml(case.scene), scenes.contents(case.scene))
    for action, words in (
        (lambda: review.show("blend"), "choose side-by-side"),
        (lambda: review.set_stage("rigid"), "choose unregistered"),
        (lambda: review.set_fade(float("nan")), "from 0"),
        (lambda: review.jump("Green", (0, 0, 0)), "choose fixed"),
        (lambda: review.jump("fixed", (0, np.nan, 0)), "three finite"),
        (lambda: Review(Logic(), case.fixed), "not a GuidedMorph result"),
    ):
        with pytest.raises(InputError, match=words):
            action()
    assert (as_xml(case.scene), scenes.contents(case.scene)) == before
    review.close()
    case.moving.SetOrigin(np.add(case.moving.GetOrigin(), 5))
    with pytest.raises(InputError, match="prior scan has been moved"):
        Review(Logic(), case.node)
    case.scene.RemoveNode(case.fixed)
    with pytest.raises(InputError, match="current scan of this result is no longer"):
        Review(Logic(), case.node)


@pytest.mark.parametrize("seed", range(5))
def test_the_intensity_match_ignores_air_a_lesion_and_what_lies_outside(seed):
    rng = np.random.default_rng(seed)
    gain, offset, air = 10 ** rng.uniform(-2, 2), rng.uniform(-1000, 1000), rng.uniform(0, 0.93)
    moving = np.where(rng.random(20000) < air, 0, rng.gamma(5, 40, 20000))
    fixed = gain * np.where(moving > np.percentile(moving[moving > 0], 98), 3 * moving, moving) + offset
    moving[:5000], fixed[:5000] = np.nan, 1e6
    found = matched_scale(fixed, moving)
    assert abs(found[0] / gain - 1) < 0.02 and abs(found[1] - offset) < 3 * gain
    assert matched_scale(np.ones(9), np.zeros(9)) == (1, 1) and matched_scale(fixed, fixed * np.nan) == (1, 0)


def test_the_documented_examples_run_on_a_real_result_without_torch(tmp_path):
    script = [
        "import sys, pathlib, scenes, slicer",
        "from GuidedMorphSlicer import GuidedMorphSlicerLogic",
        "slicer.mrmlScene = scenes.opened(sys.argv[1], pathlib.Path(sys.argv[2]))",
        "logic, transform = GuidedMorphSlicerLogic(), scenes.result_node(slicer.mrmlScene)",
        console_examples("Review"),
        "assert 'torch' not in sys.modules",
    ]
    paths = os.pathsep.join(map(str, (HERE, HERE.parents[1] / "GuidedMorphSlicer")))
    command = [sys.executable, "-c", "\n".join(script), HERE / "stored" / "result-v1.mrb", tmp_path]
    run = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    assert run.returncode == 0 and "Traceback" not in run.stderr, run.stderr
    assert "Prior, original" in run.stdout and "outside" in run.stdout
