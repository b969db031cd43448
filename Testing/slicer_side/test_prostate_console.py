"""The preset prostate from Slicer's console."""

import re
from pathlib import Path

import numpy as np
import pytest
import scenes
import slicer
import vtk
from slice_views import Screen
from Testing.manual.pages import console_examples

from guidedmorph.errors import InputError
from guidedmorph.prostate_phantom import prostate_pair
from GuidedMorphSlicerLib.review import Review

NEAR_MM = 4  # the solver has its own tests; a wrong direction, space or flip costs far more than this


@pytest.fixture(scope="module")
def pair():
    return prostate_pair(2, small=True)


def add_model(scene, segmentation):
    surface = vtk.vtkPolyData()
    assert segmentation.CreateClosedSurfaceRepresentation()
    segmentation.GetClosedSurfaceRepresentation("id-gland", surface)
    model = scene.AddNewNodeByClass("vtkMRMLModelNode", "gland surface")
    model.SetAndObservePolyData(surface)
    return model


def off_mm(rows, true_ras, side="fixed"):
    return np.linalg.norm([row[f"{side}_ras"] for row in rows] - true_ras, axis=1).max()


def test_a_mirrored_rgb_ultrasound_and_a_model_give_targets_that_survive_saving(logic, scene, pair, tmp_path):
    true = pair.fixed.grid
    stored = true.ijk_to_ras @ np.diag([-0.5, -0.5, 0.5, 1])
    rgb = np.repeat(pair.fixed.values[::-1, ..., None], 3, -1)
    ultrasound = scenes.add_volume(scene, rgb, stored, "TRUS", "vtkMRMLVectorVolumeNode")
    outline = scenes.add_segmentation(scene, {"gland": ((0, 1, 0), pair.fixed_gland.values[::-1] > 0)}, stored)
    cores_ijk = true.to_ijk(pair.fixed_points.ras[:3]) * (1, 1, -1) + (0, 0, true.size[2] - 1)
    cores = scenes.add_points(scene, cores_ijk @ stored[:3, :3].T + stored[:3, 3])
    _, mri, _, moving_gland = scenes.add_prostate(scene, pair)
    lesions = scenes.add_volume(
        scene, pair.moving_lesions.values, pair.moving.grid.ijk_to_ras, "ADC lesions", "vtkMRMLLabelMapVolumeNode"
    )
    points = scenes.add_points(scene, pair.moving_targets.ras, pair.moving_targets.names)
    letters = "".join(
        "RAS"[n] if way > 0 else "LPI"[n] for n, way in enumerate(np.diag(true.ijk_to_ras)[:3] * (1, 1, -1))
    )
    options = {
        "fixed_spacing": true.spacing_mm,
        "fixed_orientation": letters,
        "targets": [points, lesions],
        "cores": cores,
    }
    model = add_model(scene, moving_gland)
    transform = logic.register(
        ultrasound, mri, preset="prostate", fixed_mask=(outline, "id-gland"), moving_mask=model, **options
    )
    logic.targets(transform).accept()
    assert np.array_equal(scenes.ijk_to_ras(ultrasound), stored)

    again = scenes.reopened(scene, tmp_path / "saved")
    found = logic.targets(scenes.result_node(again))
    assert (found.decision, found.why_outdated) == ("accepted", "")
    true_ras = pair.fixed_targets.ras - true.ijk_to_ras[:3, 3] + scenes.ijk_to_ras(found.result.fixed)[:3, 3]
    assert off_mm(found.targets, np.tile(true_ras, (2, 1))) < NEAR_MM
    assert [row["name"] for row in found.targets] == [*pair.moving_targets.names, "Label 1", "Label 2"]
    assert off_mm(found.cores, pair.moving_points.ras[:3], "moving") < NEAR_MM
    files = {path.name: path for path in found.export(tmp_path / "export")}
    assert "corrected ultrasound" in files["targets.csv"].read_text("utf-8-sig")

    found.result.inputs["moving_mask"].ApplyTransformMatrix(
        slicer.util.vtkMatrixFromArray(scenes.pose((0, 0, 0), (1, 0, 0)))
    )
    for action in (found.accept, lambda: found.export(tmp_path / "late")):
        with pytest.raises(InputError, match="MRI's outline has changed"):
            action()


@pytest.mark.slow
def test_a_review_shows_an_rgb_ultrasound_in_grey_and_a_rerun_keeps_the_targets(logic, scene, pair):
    screen = Screen(scene)
    _, mri, fixed_mask, moving_mask = scenes.add_prostate(scene, pair)
    rgb = np.repeat(pair.fixed.values[..., None], 3, -1)
    ultrasound = scenes.add_volume(scene, rgb, pair.fixed.grid.ijk_to_ras, "TRUS", "vtkMRMLVectorVolumeNode")
    masks = {"fixed_mask": fixed_mask, "moving_mask": moving_mask}
    targets = scenes.add_points(scene, pair.moving_targets.ras)
    first = logic.register(ultrasound, mri, preset="prostate", targets=targets, stop_after="rigid", **masks)
    second = logic.register(ultrasound, mri, previous=first, stop_after="stage2", **masks)
    assert off_mm(logic.targets(second).targets, pair.fixed_targets.ras) < NEAR_MM
    scene.RemoveNode(logic.result(second).part("regions"))
    assert logic.targets(second).regions.GetSegmentation().GetNumberOfSegments() == 2
    before, review = scenes.contents(scene), Review(logic, second)
    assert screen.pixels("Red").mean() > 20 and not np.ptp(screen.pixels("Red"), axis=-1).any()
    for mode in review.modes:
        review.show(mode)
        assert not re.search("[Cc]urrent|[Pp]rior", " ".join(review.captions().values()))
    review.close()
    assert [node for node in scenes.contents(scene)[1] if node not in before[1] and "Color" not in node] == []


@pytest.mark.parametrize("stop_after", ["rigid", "stage2"])
def test_an_edit_is_noticed_while_the_mri_lies_under_the_result(logic, scene, pair, stop_after):
    ultrasound, mri, fixed_mask, moving_mask = scenes.add_prostate(scene, pair)
    targets = scenes.add_points(scene, pair.moving_targets.ras)
    given = {"fixed_mask": fixed_mask, "moving_mask": moving_mask, "targets": targets}
    transform = logic.register(ultrasound, mri, preset="prostate", stop_after=stop_after, **given)
    for node in (mri, targets):
        node.SetAndObserveTransformNodeID(transform.GetID())
        assert logic.targets(transform).why_outdated == ""
        targets.SetNthControlPointPosition(0, *pair.moving_points.ras[0])
        assert "target points have changed" in logic.targets(transform).why_outdated
        targets.SetNthControlPointPosition(0, *pair.moving_targets.ras[0])


def test_what_is_missing_or_open_is_refused_with_the_remedy(logic, scene, pair):
    ultrasound, mri, fixed_mask, moving_mask = scenes.add_prostate(scene, pair)
    holed, bare = add_model(scene, moving_mask), scenes.add_volume(scene, pair.fixed.values, np.eye(4))
    holed.GetPolyData().BuildCells()
    holed.GetPolyData().DeleteCell(0)
    holed.GetPolyData().RemoveDeletedCells()
    before = scenes.contents(scene)
    for fixed, mask, sentence in (
        (ultrasound, None, "not outlined on the MRI; make an outline"),
        (ultrasound, holed, "not closed"),
        (bare, moving_mask, "give fixed_spacing and fixed_orientation"),
    ):
        with pytest.raises(InputError, match=sentence):
            logic.register(fixed, mri, preset="prostate", fixed_mask=fixed_mask, moving_mask=mask)
    assert scenes.contents(scene) == before


def test_a_stored_scene_opens_with_its_targets_and_decision(logic, tmp_path):
    scene = scenes.opened(Path(__file__).parent / "stored" / "prostate-v1.mrb", tmp_path)
    found = logic.targets(scenes.result_node(scene))
    assert (found.decision, found.why_outdated, len(found.cores)) == ("accepted", "", 1)
    assert off_mm(found.targets, scenes.world_points(scene.GetFirstNodeByName("true targets"))) < NEAR_MM
    assert "targets.seg.nrrd" in [path.name for path in found.export(tmp_path / "export")]
    assert Review.find(logic, scene).stage == "rigid"


def test_the_examples_in_the_manual_run(logic, scene, pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(slicer, "mrmlScene", scene, raising=False)
    monkeypatch.setattr("guidedmorph.prostate_phantom.prostate_pair", lambda: pair)
    exec(console_examples("Prostate"), {"slicer": slicer})
    assert (tmp_path / "biopsy-plan" / "targets.csv").exists()
