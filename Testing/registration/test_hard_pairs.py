import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from Testing.registration.solving import errors_mm, moved, solve, verdict

import guidedmorph
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import rotation, translation
from guidedmorph.geometry.volume import Volume
from guidedmorph.phantom import breast_pair, scan_grid

PHASES = {"preset": "breast-phases"}


def with_bright_fat(volume):
    values = volume.values.astype(np.float32)
    body = ndimage.gaussian_filter(ndimage.binary_fill_holes(ndimage.gaussian_filter(values, 0.7) > 40) * 1.0, 0.5)
    top = np.percentile(values, 99.9)
    return Volume(body * np.maximum(1.3 * top - values, 0.3 * top), volume.grid)


@pytest.mark.parametrize("side", ["fixed", "moving"])
@pytest.mark.slow
def test_fat_suppressed_in_only_one_scan(a_pair, side):
    scans = {"fixed": a_pair.fixed, "moving": a_pair.moving}
    solution = solve(**scans | {side: with_bright_fat(scans[side])})
    assert solution.match.inverted_contrast
    assert errors_mm(solution, a_pair).mean() < 1.5


def test_an_ordinary_pair_is_not_taken_for_inverted(its_solution):
    assert not its_solution.match.inverted_contrast


@pytest.mark.slow
def test_thick_slices():
    pair = breast_pair(2, moving_grid=scan_grid((160, 112, 22), tilt_degrees=(8, 0, 0)))
    assert errors_mm(solve(pair.fixed, pair.moving), pair).mean() < 1


def test_a_phase_that_only_enhanced_gets_the_identity():
    still = breast_pair(4, fixed_grid=scan_grid((110, 80, 40)), deformation_mm=0, pose=0)
    enhanced = still.fixed.values * (1 + 0.8 * ndimage.gaussian_filter((still.fixed_dense.values > 0) * 1.0, 0.5))
    noise = np.random.default_rng(0).normal(0, 6, enhanced.shape)
    found = solve(still.fixed, Volume(enhanced + noise, still.fixed.grid), PHASES).registration.forward
    assert found.field is None
    assert_array_equal(found.affine_ras, np.eye(4))


def test_a_phase_that_moved_is_corrected_and_keeps_its_volume(a_pair):
    def truth(ras):
        return ras + 2 * np.sin(ras[..., [1, 2, 0]] / 35)  # a shear, which keeps volume

    grid = a_pair.moving.grid
    kji = np.moveaxis(grid.to_ijk(truth(grid.voxel_centres_ras())), -1, 0)[::-1]
    fixed = Volume(ndimage.map_coordinates(a_pair.moving.values.astype(float), kji, mode="nearest"), grid)
    points = a_pair.moving_points.ras
    found, slopes = solve(fixed, a_pair.moving, PHASES).registration.forward.linearised(points)
    assert np.linalg.norm(found - truth(points), axis=1).mean() < 0.4
    assert_allclose(np.linalg.det(slopes), 1, atol=0.03)


def clicked(pair, chosen, matrix=None):
    fixed_ras, moving_ras = pair.fixed_points.ras[chosen], pair.moving_points.ras[chosen]
    if matrix is not None:
        moving_ras = moving_ras @ matrix[:3, :3].T + matrix[:3, 3]
    return Points(fixed_ras), Points(moving_ras)


def test_a_click_mends_a_local_error_and_leaves_the_far_side_alone(a_pair, its_solution):
    good, centre_ras = its_solution.registration.forward, a_pair.fixed_points.ras[0]
    away_mm = np.linalg.norm(good.field.knots.voxel_centres_ras() - centre_ras, axis=-1)
    bump = np.multiply.outer((0, 0, 9), np.exp(-0.5 * (away_mm / 14) ** 2)).astype(np.float32)
    spoiled = type(good)(
        good.affine_ras, type(good.field)(good.field.coefficients_mm + bump, good.field.knots), good.grid
    )
    solution = solve(a_pair.fixed, a_pair.moving, previous=spoiled, drive_points=clicked(a_pair, [0]))

    apart_mm = np.linalg.norm(a_pair.fixed_points.ras - centre_ras, axis=1)
    checks = centre_ras + np.random.default_rng(0).uniform(-8, 8, (50, 3))
    assert np.linalg.norm(spoiled(checks) - a_pair.fixed_to_moving(checks), axis=1).mean() > 6
    assert np.linalg.norm(solution.registration.forward(checks) - a_pair.fixed_to_moving(checks), axis=1).mean() < 1
    far = a_pair.fixed_points.ras[apart_mm > 70]
    assert_allclose(solution.registration.forward(far), spoiled(far), atol=0.01)


@pytest.mark.parametrize("is_rerun", [False, True])
@pytest.mark.slow
def test_a_point_is_obeyed_against_the_images(a_pair, its_solution, is_rerun):
    fixed, moving = clicked(a_pair, [3])
    wanted = Points(moving.ras + np.array((5, 0, 0)))
    previous = its_solution.registration.forward if is_rerun else None
    found = solve(a_pair.fixed, a_pair.moving, previous=previous, drive_points=(fixed, wanted)).registration.forward
    assert np.linalg.norm(found(fixed.ras) - wanted.ras) < 1.5


@pytest.mark.slow
def test_points_rescue_a_start_that_the_search_cannot_find(a_pair):
    matrix = translation((30, 0, 0)) @ rotation((0, 180, 0))
    moving = moved(a_pair.moving, matrix)
    first = solve(a_pair.fixed, moving)
    assert verdict(first) != "good"
    points = clicked(a_pair, slice(8), matrix)
    second = solve(a_pair.fixed, moving, previous=first.registration.forward, drive_points=points)
    assert errors_mm(second, a_pair, matrix)[8:].mean() < 0.7


def test_points_that_no_deformation_could_meet_give_a_sound_field(a_small_pair):
    fixed, moving = clicked(a_small_pair, slice(6))
    shuffled = Points(moving.ras[::-1] * (1, 1, -1))
    solution = solve(a_small_pair.fixed, a_small_pair.moving, drive_points=(fixed, shuffled))
    assert np.linalg.det(solution.registration.forward.linearised(fixed.ras)[1]).min() > 0
    assert verdict(solution) != "good"


def test_a_wrong_click_asks_for_review_and_replacing_it_undoes_it():
    pair = breast_pair(2, fixed_grid=scan_grid((100, 76, 36)))
    checks = {"fixed_points": Points(pair.fixed_points.ras[2:]), "moving_points": Points(pair.moving_points.ras[2:])}

    def clicked(previous, off_mm):
        points = Points(pair.fixed_points.ras[1:2]), Points(pair.moving_points.ras[1:2] + np.array((0, 0, off_mm)))
        return guidedmorph.register(pair.fixed, pair.moving, previous=previous, drive_points=points, **checks)

    first = guidedmorph.register(pair.fixed, pair.moving, **checks)
    wrong = clicked(first, -16)
    assert any("do not confirm driving pair 1" in reason for reason in wrong.report["reasons"])
    right = clicked(wrong, 0)
    assert right.verdict == "good"
    assert right.report["tre_mm"]["after"]["worst"] < first.report["tre_mm"]["after"]["worst"] + 0.2
