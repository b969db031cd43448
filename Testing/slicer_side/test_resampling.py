import numpy as np
import pytest
import scenes
from scipy import ndimage

from GuidedMorphSlicerLib import reading


@pytest.mark.parametrize("is_labels", [False, True])
def test_a_volume_under_a_non_linear_parent_is_read_whole_as_displayed(scene, an_oblique_pair, monkeypatch, is_labels):
    monkeypatch.setattr("GuidedMorphSlicerLib.resampling._VOXELS_A_STEP", 1000)  # several steps to a slice
    local = an_oblique_pair.moving_dense if is_labels else an_oblique_pair.moving
    node = scenes.add_volume(scene, local.values, local.grid.ijk_to_ras)
    bend = scenes.add_bend(scene)
    node.SetAndObserveTransformNodeID(bend.GetID())
    found = reading.volume(node, "scan", is_labels=is_labels)

    displayed_ras = scenes.through(bend.GetTransformToParent(), local.grid.voxel_centres_ras().reshape(-1, 3))
    assert found.grid.contains(displayed_ras).all()
    own_ras = scenes.through(bend.GetTransformFromParent(), found.grid.voxel_centres_ras().reshape(-1, 3))
    ijk = local.grid.to_ijk(own_ras)
    inside = ((ijk >= 0) & (ijk <= local.grid.size - 1)).all(1)
    expected = ndimage.map_coordinates(local.values, ijk[inside].T[::-1], float, order=0 if is_labels else 1)
    assert np.abs(found.values.ravel()[inside] - expected).max() <= (0 if is_labels else 0.51)
