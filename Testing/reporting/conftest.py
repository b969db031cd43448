from types import SimpleNamespace

import numpy as np
import pytest
from Testing.registration.solving import known_solution

import guidedmorph
from guidedmorph import Points
from guidedmorph.geometry.space import translation
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.phantom import scan_grid
from guidedmorph.prostate_phantom import prostate_pair

NAME = "<script>Doe & Müller</script>"


@pytest.fixture(scope="session")
def two_visits(tmp_path_factory):
    """A ball of tissue with a lesion to the right, front and head, which shrank from 28 to 16 mm. Both grids tilt."""
    shift_mm, lesion_ras = np.array([9.0, -6.0, 4.0]), np.array([20.0, 15.0, 10.0])

    def visit(grid, moved_mm, radius_mm, gain):
        at_ras = grid.voxel_centres_ras() - moved_mm
        lesion = np.linalg.norm(at_ras - lesion_ras, axis=-1) < radius_mm
        values = gain * (100 * (np.linalg.norm(at_ras, axis=-1) < 48) + 100 * lesion)
        outline = Segmentation((Volume(lesion.astype(np.uint8), grid),), (Segment(0, 1, NAME),))
        return Volume(values.astype(np.int16), grid), outline

    fixed, current = visit(scan_grid((100, 84, 56), (1.2, 1.4, 2.0), (12, 0, 20)), 0, 8, 1)
    moving, prior = visit(scan_grid((90, 110, 64), (1.5, 1.2, 2.0), (-6, 9, 0)), shift_mm, 14, 3)
    points_ras = np.random.default_rng(0).uniform(-25, 25, (20, 3))
    lesions = {"fixed_lesions": current, "moving_lesions": prior}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("guidedmorph.running.solve", lambda pair, *_: known_solution(pair, translation(shift_mm), 0.9))
        result = guidedmorph.register(
            fixed,
            moving,
            labels=[prior],
            fixed_labels=[current],
            fixed_points=Points(points_ras, (NAME,) * 20),
            moving_points=Points(points_ras + shift_mm + (0.3, 0, 0.4), (NAME,) * 20),
            outputs=["html"],
            out=tmp_path_factory.mktemp("Doe") / "Doe",
            **lesions,
        )
    return SimpleNamespace(result=result, fixed=fixed, moving=moving, lesions=lesions, name=NAME)


@pytest.fixture(scope="session")
def a_fusion(tmp_path_factory):
    pair = prostate_pair(small=True)
    result = guidedmorph.register(
        pair.fixed,
        pair.moving,
        preset="prostate",
        fixed_mask=pair.fixed_gland,
        moving_mask=pair.moving_gland,
        targets=[Points(pair.moving_targets.ras[:1], (NAME,)), pair.moving_lesions],
        cores=Points(pair.fixed_targets.ras[:1], (NAME,)),
        outputs=["html"],
        out=tmp_path_factory.mktemp("Doe") / "Doe",
    )
    return SimpleNamespace(result=result, fixed=pair.fixed, moving=pair.moving, pair=pair)
