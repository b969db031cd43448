"""What Slicer's self-test checks: that this installation aligns the sample pairs."""

import numpy as np
import slicer

from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.logic import Logic
from GuidedMorphSlicerLib.vtk_bridge import Scene

MOST_MEAN_ERROR_MM = 1.0
MOST_TARGET_ERROR_MM = 2.0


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
