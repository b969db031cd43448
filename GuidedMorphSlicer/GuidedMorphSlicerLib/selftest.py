"""What Slicer's self-test checks: that this installation aligns and matches the sample pairs."""

import numpy as np
import slicer

from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.logic import Logic
from GuidedMorphSlicerLib.vtk_bridge import Scene

MOST_MEAN_ERROR_MM = 1.0
MOST_TARGET_ERROR_MM = 2.0
MOST_MATCH_ERROR_MM = 5.0  # within the mass


def check_sample(logic: Logic, scene: Scene) -> str:
    """Return a sentence with the landmark error, or raise AssertionError. What the scene already holds is kept."""
    sample = logic.load_sample(scene)
    transform = logic.register(sample.fixed, sample.moving)
    fixed_ras, moving_ras = map(slicer.util.arrayFromMarkupsControlPoints, (sample.fixed_points, sample.moving_points))
    # Measured through Slicer's own transform node, which is what the user sees.
    mapped_ras = bridge.mapped(transform.GetTransformFromParent(), fixed_ras)
    before_mm, after_mm = (np.linalg.norm(ras - moving_ras, axis=1).mean() for ras in (fixed_ras, mapped_ras))
    verdict = logic.result(transform).verdict
    sentence = f"The sample's mean landmark error went from {before_mm:.1f} to {after_mm:.2f} mm; verdict: {verdict}."
    if not (after_mm < MOST_MEAN_ERROR_MM and verdict == "good"):
        raise AssertionError(f"{sentence} It should end below {MOST_MEAN_ERROR_MM:g} mm, with the verdict good.")
    return sentence


def check_prostate_sample(logic: Logic, scene: Scene) -> str:
    """As `check_sample`. The sample's landmarks go in as its targets, so their true places are known."""
    sample = logic.load_sample_prostate(scene)
    masks = {"fixed_mask": sample.fixed_mask, "moving_mask": sample.moving_mask}
    result = logic.result(
        logic.register(sample.fixed, sample.moving, preset="prostate", targets=sample.moving_points, **masks)
    )
    found_ras, true_ras = map(slicer.util.arrayFromMarkupsControlPoints, (result.part("targets"), sample.fixed_points))
    error_mm = np.linalg.norm(found_ras - true_ras, axis=1).mean()
    sentence = f"The prostate sample's mean target error is {error_mm:.2f} mm; verdict: {result.verdict}."
    if not (error_mm < MOST_TARGET_ERROR_MM and result.verdict == "good"):
        raise AssertionError(f"{sentence} It should be below {MOST_TARGET_ERROR_MM:g} mm, with the verdict good.")
    return sentence


def check_mammogram_sample(logic: Logic, scene: Scene) -> str:
    """As `check_sample`. The mass is clicked in the CC, and the accepted point is read from the MLO's markups."""
    sample = logic.load_sample_mammograms(scene)
    matching = logic.match(sample.cc, sample.mlo, at=sample.cc_mass_xy, side="left", cc_top="lateral")
    if not matching.answer["convincing"]:
        raise AssertionError("The sample's mass found no convincing match in the MLO. It should find one.")
    quadrant = matching.accept()["location"]["quadrant"]
    (found_ras,) = slicer.util.arrayFromMarkupsControlPoints(matching.points("mlo"))
    error_mm = np.linalg.norm(found_ras - matching.films()["mlo"].to_ras(sample.mlo_mass_xy))
    sentence = f"The sample's mass was matched within {error_mm:.1f} mm; quadrant: {quadrant}."
    if not (error_mm < MOST_MATCH_ERROR_MM and quadrant == "upper outer"):
        raise AssertionError(f"{sentence} It should be within {MOST_MATCH_ERROR_MM:g} mm, in the upper outer quadrant.")
    return sentence
