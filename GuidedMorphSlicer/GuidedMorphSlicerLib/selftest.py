"""What Slicer's self-test checks: that this installation aligns the sample pair."""

import numpy as np
import slicer

from GuidedMorphSlicerLib import vtk_bridge as bridge
from GuidedMorphSlicerLib.logic import Logic
from GuidedMorphSlicerLib.vtk_bridge import Scene

MOST_MEAN_ERROR_MM = 1.0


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
