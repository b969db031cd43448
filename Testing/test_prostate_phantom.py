import numpy as np
import pytest
from scipy import ndimage

from guidedmorph.prostate_phantom import prostate_pair


@pytest.mark.parametrize("seed", range(3))
def test_the_outlines_targets_and_landmarks_agree_with_the_stated_deformation(seed):
    pair = prostate_pair(seed, small=True)
    assert np.allclose(pair.fixed_to_moving(pair.fixed_points.ras), pair.moving_points.ras)
    volumes = [gland.values.sum() * gland.grid.spacing_mm.prod() for gland in (pair.fixed_gland, pair.moving_gland)]
    assert volumes[0] == pytest.approx(volumes[1], rel=0.02)
    for lesions, targets in ((pair.fixed_lesions, pair.fixed_targets), (pair.moving_lesions, pair.moving_targets)):
        centres_kji = np.array(ndimage.center_of_mass(lesions.values > 0, lesions.values, (1, 2)))
        assert np.abs(lesions.grid.to_ras(centres_kji[:, ::-1]) - targets.ras).max() < 0.6


def test_an_off_centre_ultrasound_cuts_off_the_apex():
    assert not prostate_pair(small=True).fixed_gland.values[0].any()
    assert prostate_pair(small=True, off_centre_mm=22).fixed_gland.values[0].any()
