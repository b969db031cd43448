import numpy as np
import pytest
import scenes
import vtk
from scipy import ndimage

from GuidedMorphSlicerLib import reading
from GuidedMorphSlicerLib.tabulating import TOLERANCE_MM, tabulated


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


def test_a_table_stands_in_for_an_inverted_warp_unless_that_is_too_rough(scene, an_oblique_pair):
    grid, bend = an_oblique_pair.moving.grid, scenes.add_bend(scene)
    bend.SetAndObserveTransformNodeID(scenes.add_linear(scene, scenes.pose((10, 0, 150), 4)).GetID())
    bend.GetTransformFromWorld(exact := vtk.vtkGeneralTransform())
    points_ras = grid.to_ras(np.random.default_rng(5).random((3000, 3)) * (grid.size - 1))
    table = tabulated(exact, grid)
    assert table is not exact
    assert np.abs(scenes.through(table, points_ras) - scenes.through(exact, points_ras)).max() < 1.5 * TOLERANCE_MM

    vectors = bend.GetTransformToParent().GetDisplacementGrid()
    vectors.SetOrigin(-40, -40, -40)
    vectors.SetSpacing(10, 10, 10)
    bend.GetTransformToParent().Modified()
    assert tabulated(exact, grid) is exact


def test_a_scan_that_is_read_through_a_table_has_the_same_voxels(scene, an_oblique_pair, monkeypatch):
    node = scenes.add_volume(scene, an_oblique_pair.moving.values, an_oblique_pair.moving.grid.ijk_to_ras)
    node.SetAndObserveTransformNodeID(scenes.add_bend(scene).GetID())
    exact = reading.volume(node, "scan").values.astype(float)
    monkeypatch.setattr("GuidedMorphSlicerLib.resampling._WORTH_A_TABLE", 0)
    errors = np.abs(reading.volume(node, "scan").values - exact)
    assert errors.any() and np.percentile(errors, 99.9) <= 0.002 * exact.max()
