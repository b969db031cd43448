import numpy as np
import pytest
from scipy import ndimage

from guidedmorph.geometry.volume import Volume, nearest_on
from guidedmorph.phantom import scan_grid
from guidedmorph.prostate_phantom import prostate_pair
from guidedmorph.registration.view import field_of_view


@pytest.fixture(scope="module")
def pair():
    return prostate_pair(small=True)


def view_of(values, grid):
    return nearest_on(grid, field_of_view(Volume(values, grid)))


def assert_same_but_for_the_rim(found, truth):
    assert found[ndimage.minimum_filter(truth, 3)].all()
    assert not found[~ndimage.maximum_filter(truth, 5)].any()


@pytest.mark.parametrize("padding", [0, -1000, 90, 255, np.nan])
def test_the_fan_is_found_whatever_pads_it(pair, padding):
    values = np.where(pair.view.values, pair.fixed.values.astype(np.float32), padding)
    assert_same_but_for_the_rim(view_of(values, pair.fixed.grid), pair.view.values)


def test_a_black_bladder_and_shadow_stay_in_and_lettering_stays_out(pair):
    values = np.where((pair.fixed.values < 50) & ndimage.minimum_filter(pair.view.values, 13), 0, pair.fixed.values)
    values[10:20, :20, 38:42] = 0
    values[:, 1:4, 1:14:2] = 255
    found = view_of(values, pair.fixed.grid)
    assert found[-3:, 20:30, 30:50].all() and found[10:20, 4:20, 38:42].all()
    assert not found[:, 1:4, 1:12].any()


@pytest.mark.parametrize("blank", [np.s_[:16], np.s_[:, :, 48:], np.s_[:22, :, :40], np.s_[-2:]])
def test_a_blanked_part_is_outside(pair, blank):
    values, truth = pair.fixed.values.copy(), pair.view.values.copy()
    values[blank] = truth[blank] = 0
    found = view_of(values, pair.fixed.grid)
    assert not found[blank].any()
    assert_same_but_for_the_rim(found, truth)


def test_speckle_that_fills_its_grid_and_a_bare_outline_are_all_in_view(pair):
    grid = scan_grid((90, 70, 20), (0.4, 0.5, 3), (10, 20, 5))
    assert view_of(np.random.default_rng(0).rayleigh(20, grid.shape).astype(np.uint8), grid).all()
    assert view_of(pair.fixed_gland.values, pair.fixed.grid).all()
