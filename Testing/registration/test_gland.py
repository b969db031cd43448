"""Registration from two gland outlines, judged by landmarks that never drive it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from scipy import ndimage
from Testing.registration.solving import errors_mm, moved, solve

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.masks import values_at
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import apply_matrix, rotation, translation
from guidedmorph.geometry.volume import Volume, reordered
from guidedmorph.prostate_phantom import prostate_pair
from guidedmorph.quality.checks import measure
from guidedmorph.registration.dice import SIGMAS_MM, MultiscaleDice, one_sided
from guidedmorph.registration.gland.elastic import BENDS, Modes, Motion
from guidedmorph.registration.gland.fit import OutlineFit
from guidedmorph.registration.gland.outline import Outline
from guidedmorph.registration.gland.pose import Pose

CPU = torch.device("cpu")


@cache
def phantom(seed=1, **options):
    return prostate_pair(seed, small=True, **options)


def solved(pair, stop_after="stage2", **options):
    options = {"fixed_mask": pair.fixed_gland, "moving_mask": pair.moving_gland} | options
    return solve(pair.fixed, pair.moving, {"preset": "prostate", "stop_after": stop_after}, **options)


def checked(solution):
    return measure(solution.registration, solution.region, solution.match)


def margins_mm(solution, pair):
    margin = solution.margin_mm
    return ndimage.map_coordinates(margin.values, margin.grid.to_ijk(pair.fixed_points.ras).T[::-1], order=1)


def with_ultrasound_moved(pair, matrix):
    centre = pair.fixed_points.ras.mean(0)
    matrix = translation(centre) @ matrix @ translation(-centre)
    points = Points(apply_matrix(matrix, pair.fixed_points.ras))
    return replace(
        pair, fixed=moved(pair.fixed, matrix), fixed_gland=moved(pair.fixed_gland, matrix), fixed_points=points
    )


def slipped(mask, seed):
    """The outline, wrong by about a millimetre in broad patches."""
    spacing = mask.grid.spacing_mm[::-1]
    inside = mask.values > 0
    distance = ndimage.distance_transform_edt(~inside, spacing) - ndimage.distance_transform_edt(inside, spacing)
    slip = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=inside.shape), 6 / spacing, mode="wrap")
    return Volume(ndimage.gaussian_filter(distance, 1.5 / spacing) + slip / slip.std() < 0, mask.grid)


def test_the_inside_is_found_from_unrelated_coordinates_and_better_than_rigidly():
    pair = phantom(3)  # the usual one is at the limit of hiding its tip
    full, rigid = solved(pair), solved(pair, "rigid")
    assert errors_mm(full, pair).mean() < min(1.1, 0.7 * errors_mm(rigid, pair).mean())
    assert rigid.registration.forward.field is None
    assert np.allclose(np.linalg.svd(rigid.registration.forward.affine_ras[:3, :3])[1], 1)
    assert margins_mm(rigid, pair).mean() > margins_mm(full, pair).mean() + 0.5
    figures = checked(full)
    assert figures["verdict"] == "good"
    assert 0.9 < figures["jacobian"]["region"]["min"] <= figures["jacobian"]["region"]["max"] < 1.1


def test_outlines_that_disagree_get_a_review_and_one_answer_however_they_are_stored():
    pair = phantom()
    gland = slipped(with_ultrasound_moved(pair, np.diag([1.1, 1.1, 0.72, 1])).fixed_gland, 0)
    backwards = Grid((3, 3, 3), np.diag([-1.0, 1, -1, 1])[:, [1, 2, 0, 3]])
    other = replace(pair, fixed=reordered(pair.fixed, backwards), moving_gland=reordered(pair.moving_gland, backwards))
    first, second = solved(pair, fixed_mask=gland), solved(other, fixed_mask=reordered(gland, backwards))
    places_ras = pair.fixed_points.ras
    assert np.abs(first.registration.forward(places_ras) - second.registration.forward(places_ras)).max() < 0.02
    assert "check both at base and apex" in " ".join(checked(first)["reasons"])


@pytest.mark.slow
def test_a_slipped_outline_does_not_bend_the_inside_and_the_margin_holds():
    errors, margins = [], []
    for seed in range(3):
        pair = phantom(seed)
        solution = solved(pair, fixed_mask=slipped(pair.fixed_gland, seed))
        errors.append(errors_mm(solution, pair))
        margins.append(margins_mm(solution, pair))
    assert np.mean(errors) < 1.6
    assert np.mean(np.less(errors, margins)) >= 0.85  # a smooth, round gland is the margin's worst case
    assert np.mean(margins) < 3 * np.mean(errors)


@pytest.mark.slow
def test_a_gland_that_is_cut_off_is_not_squeezed_into_the_view():
    pair = phantom(off_centre_mm=27.0)
    solution = solved(pair)
    is_seen = pair.fixed.grid.contains(pair.fixed_points.ras)
    share = np.count_nonzero(pair.fixed_gland.values) / np.count_nonzero(phantom().fixed_gland.values)
    assert share < 0.8
    assert solution.match.visible_share == pytest.approx(share, abs=0.06)
    assert errors_mm(solution, pair)[is_seen].mean() < errors_mm(solved(phantom()), phantom()).mean() + 1
    reasons = " ".join(checked(solution)["reasons"])
    assert "shows only" in reasons and "spacing" not in reasons


def test_an_mri_that_misses_the_base_is_named_as_the_cause():
    pair = phantom()
    box = (slice(0, pair.moving.grid.shape[0] // 2 + 2), slice(0, None), slice(0, None))
    scan, gland = (
        Volume(v.values[box], v.grid.parallel((0, 0, 0), v.values[box].shape[::-1]))
        for v in (pair.moving, pair.moving_gland)
    )
    reasons = " ".join(checked(solved(replace(pair, moving=scan, moving_gland=gland)))["reasons"])
    assert "MRI shows only" in reasons and "spacing" not in reasons


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        (rotation((0, 0, 90)), "orientation"),
        (np.diag([1, -1, 1, 1.0]), "orientation"),
        (np.diag([1, 1, 1.5, 1]), "third axis"),
        (np.diag([3, 3, 3, 1.0]), "spacing"),
    ],
)
def test_a_wrong_header_changes_the_verdict_and_is_named(wrong, said):
    figures = checked(solved(with_ultrasound_moved(phantom(), wrong)))
    assert figures["verdict"] != "good"
    assert said in " ".join(figures["reasons"])


def test_a_quarter_turn_in_the_header_is_undone_where_the_gland_has_a_shape():
    grid = Grid((50, 70, 70), np.diag([1.0, 1.0, 1.4, 1]) @ translation((-35, -35, -25)))
    at = grid.voxel_centres_ras()
    lobes = [((0, 0, 0), (25, 15, 19)), ((14, -9, 4), (10, 11, 13)), ((-14, -9, 4), (10, 11, 13)), ((0, 7, 16), 9)]
    gland = Volume(np.any([np.linalg.norm((at - at_mm) / mm, axis=-1) < 1 for at_mm, mm in lobes], 0), grid)
    scan, turn = Volume(np.ones(grid.shape), grid), rotation((0, 0, 90))
    drawn = moved(slipped(gland, 0), turn)
    solution = solve(moved(scan, turn), scan, {"preset": "prostate"}, fixed_mask=drawn, moving_mask=gland)
    points_ras = np.random.default_rng(0).uniform(-10, 10, (20, 3))
    assert solution.match.is_reoriented
    assert np.abs(solution.registration.forward(apply_matrix(turn, points_ras)) - points_ras).mean() < 1


def lumpy(radii_mm, lump_mm, tip_degrees, seed):
    """An ellipsoid with three lumps, on an ultrasound that is tipped. Returns the solution and its errors."""
    grid = Grid((48, 56, 56), rotation((10, 20, 5)) @ np.diag([1.1, 1.1, 1.3, 1]) @ translation((-28, -28, -24)))
    scan, truth = Volume(np.ones(grid.shape), grid), rotation((tip_degrees, 0, 0))

    def gland(at):
        length = np.linalg.norm(at / radii_mm, axis=-1, keepdims=True) + 1e-9
        ways = np.array([(0.0, 0.6, 0.8), (0.6, -0.8, 0), (-0.6, -0.8, 0)])
        lumps = np.exp(12 * (at / radii_mm / length @ ways.T - 1)).sum(-1)
        return Volume(length[..., 0] < 1 + lump_mm / 20 * lumps, grid)

    at = grid.voxel_centres_ras()
    drawn = slipped(gland(apply_matrix(truth, at)), seed)
    found = solve(scan, scan, {"preset": "prostate"}, fixed_mask=drawn, moving_mask=gland(at))
    checks_ras = np.random.default_rng(0).uniform(-11, 11, (50, 3))
    errors = np.linalg.norm(found.registration.forward(checks_ras) - apply_matrix(truth, checks_ras), axis=1)
    return found, errors, values_at(found.margin_mm, checks_ras)


@pytest.mark.parametrize("tip_degrees", [-42, 42])
@pytest.mark.slow
def test_a_round_gland_that_is_tipped_far_is_found_by_its_lumps(tip_degrees):
    assert lumpy((22, 19, 19), 5, tip_degrees, 0)[1].mean() < 2


def test_a_gland_that_hides_its_tip_gets_a_wider_margin_and_a_review():
    (ball, errors, margins), (flat, _, narrow) = lumpy((22, 19, 19), 0, 12, 1), lumpy((26, 14, 22), 4, 12, 1)
    assert np.mean(errors < margins) > 0.9
    assert margins.mean() > 1.4 * narrow.mean()
    assert "orientation" in " ".join(checked(ball)["reasons"])
    assert checked(flat)["verdict"] == "good"


def test_a_usual_fit_is_no_surprise():
    """The rules about orientation count from this zero."""
    pair, surprises = phantom(), []
    moving = Outline(pair.moving_gland, Volume(np.ones(pair.moving.grid.shape), pair.moving.grid), None, CPU)
    for seed in range(3):
        fixed = Outline(slipped(pair.fixed_gland, seed), pair.view, None, CPU)
        start_ras = Pose(fixed, moving).centred(np.eye(3))
        fit = OutlineFit(fixed, moving, start_ras, start_ras, 1.0)
        fit.improve(5, None)
        surprises.append(fit.surprise)
    assert abs(np.mean(surprises)) < 25


def test_the_users_start_settles_the_orientation():
    pair = with_ultrasound_moved(phantom(), rotation((0, 180, 0)))
    assert errors_mm(solved(pair, initial_ras=rotation((0, 180, 0))), pair).mean() < 1.1


@pytest.mark.slow
def test_points_and_structures_undo_a_turn_that_round_outlines_hide():
    grid = Grid((44, 50, 50), rotation((10, 20, 5)) @ np.diag([1.2, 1.2, 1.5, 1]) @ translation((-25, -25, -22)))
    at, truth = grid.voxel_centres_ras(), rotation((14, 0, 0))
    ball, scan = Volume(np.linalg.norm(at, axis=-1) < 21, grid), Volume(np.ones(grid.shape), grid)
    other = moved(ball, rotation((40, 30, 50)))  # so that the voxels' steps tell nothing
    cyst_ras, checks_ras = np.array([[3.0, 13, 8], [-4, -12, -9]]), np.random.default_rng(0).uniform(-12, 12, (30, 3))

    def structures(at):
        urethra = (np.hypot(at[..., 0], at[..., 1]) < 2.5) & (np.abs(at[..., 2]) < 17)
        return Volume(urethra | (np.linalg.norm(at - cyst_ras[0], axis=-1) < 3), grid)

    def error_mm(**options):
        found = solve(scan, scan, {"preset": "prostate"}, fixed_mask=ball, moving_mask=other, **options)
        return np.linalg.norm(found.registration.forward(checks_ras) - apply_matrix(truth, checks_ras), axis=1).mean()

    alone = error_mm()
    assert error_mm(drive_points=(Points(cyst_ras), Points(apply_matrix(truth, cyst_ras)))) < alone / 2
    assert error_mm(fixed_guidance=structures(apply_matrix(truth, at)), moving_guidance=structures(at)) < alone / 2


@pytest.mark.parametrize("seed", range(3))
def test_any_bend_keeps_volume_and_can_be_undone(seed):
    generator = torch.Generator().manual_seed(seed)
    modes = Modes(-18.0, 1.0, 1.0, CPU)
    amounts = torch.zeros(modes.count)
    amounts[BENDS] = torch.randn(len(amounts[BENDS]), generator=generator)
    motion, points = Motion(modes, amounts), 12 * torch.randn(20, 3, generator=generator)
    landed = motion.forward(points)[1]
    slopes = torch.autograd.functional.jacobian(lambda at: motion.forward(at)[1].sum(0), points).movedim(1, 0)
    assert (landed - points).norm(dim=1).max() > 0.5
    assert torch.allclose(slopes.det(), torch.ones(20), atol=0.01)
    assert torch.allclose(motion.backward(landed)[1], points, atol=0.02)


def test_multiscale_dice_agrees_with_scipy_and_draws_masks_that_do_not_touch():
    grid = Grid((90, 100, 110), np.diag([1.5, 1.5, 2, 1]))
    a, b = (np.linalg.norm(grid.voxel_centres_ras() - (x, 75, 90), axis=-1) - 8 for x in (70, 90))
    a, b = (one_sided(torch.tensor(distance, dtype=torch.float32)) for distance in (a, b))
    expected = []
    for sigma in SIGMAS_MM:
        x, y = (ndimage.gaussian_filter(mask.numpy(), sigma / grid.spacing_mm[::-1]) for mask in (a, b))
        expected.append(2 * (x * y).sum() / (x * x + y * y).sum())
    dice = MultiscaleDice(grid, CPU)
    assert float(dice(a, b)) == pytest.approx(np.mean(expected), abs=0.005)
    assert float(dice(a, b)) < float(dice(a, b.roll(-2, 2))) < float(dice(a, a)) == pytest.approx(1)
