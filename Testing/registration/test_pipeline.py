import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from Testing.registration.solving import errors_mm, moved, solve, verdict

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.resampling import warp_volume
from guidedmorph.geometry.space import apply_matrix, rotation, translation
from guidedmorph.geometry.volume import Volume
from guidedmorph.phantom import breast_pair, scan_grid
from guidedmorph.registration.labels import warp_labels


def textured(grid, to_texture=lambda ras: ras, seed=0, feature_mm=8.0):
    """An image with no anatomy, known in closed form at any point."""
    rng = np.random.default_rng(seed)
    waves = rng.normal(size=(60, 3)) / feature_mm * rng.uniform(0.3, 1.5, (60, 1))
    values = np.cos(to_texture(grid.voxel_centres_ras()) @ waves.T + rng.uniform(0, 6.3, 60)).sum(-1)
    return Volume((300 + 20 * values).astype(np.float32), grid)


def test_each_stage_lowers_the_error(a_pair, its_solution):
    errors = [
        errors_mm(solve(a_pair.fixed, a_pair.moving, {"stop_after": stage}), a_pair).mean()
        for stage in ("rigid", "affine", "stage1")
    ]
    errors.append(errors_mm(its_solution, a_pair).mean())
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 0.6
    assert verdict(its_solution) == "good"


@pytest.mark.parametrize(
    ("settings", "most_mm"),
    [
        pytest.param({"preset": "general"}, 0.7, marks=pytest.mark.slow),
        ({"similarity": "squared-error"}, 1.2),
        pytest.param({"guidance": "mask"}, 0.7, marks=pytest.mark.slow),
        pytest.param({"guidance": "none"}, 0.7, marks=pytest.mark.slow),
        pytest.param({"smoothness": 3}, 1.0, marks=pytest.mark.slow),
        pytest.param({"guidance_weight": 0.1}, 0.7, marks=pytest.mark.slow),
        pytest.param({"frangi_percentile": 95}, 0.7, marks=pytest.mark.slow),
    ],
)
def test_each_setting_changes_the_field_and_still_aligns(a_pair, its_solution, settings, most_mm):
    errors = errors_mm(solve(a_pair.fixed, a_pair.moving, settings), a_pair)
    assert errors.mean() < most_mm
    assert np.abs(errors - errors_mm(its_solution, a_pair)).max() > 0.001


@pytest.mark.parametrize("stage", ["rigid", "affine"])
@pytest.mark.slow
def test_a_known_linear_map_is_recovered(stage):
    truth = translation((3, -5, 7)) @ rotation((6, -4, 9))
    truth = truth if stage == "rigid" else truth @ np.diag([1.06, 0.95, 1.03, 1])
    grid = scan_grid((70, 60, 34), (2.1, 2.4, 4), (20, 0, 0))
    fixed, moving = (
        textured(grid, lambda ras: apply_matrix(truth, ras)),
        textured(scan_grid((64, 66, 40), (2.5, 2.3, 3.5))),
    )
    found = solve(fixed, moving, {"preset": "general", "stop_after": stage}).registration
    assert found.forward.field is None
    points = grid.coarsened(15).voxel_centres_ras().reshape(-1, 3)
    assert np.linalg.norm(found.forward(points) - apply_matrix(truth, points), axis=1).mean() < 0.3
    if stage == "rigid":
        assert_allclose(np.linalg.svd(found.forward.affine_ras[:3, :3])[1], 1, atol=1e-6)


@pytest.mark.parametrize("matrix", [translation((300, -120, 900)), translation((40, 0, 0)) @ rotation((0, 25, 45))])
@pytest.mark.slow
def test_the_start_needs_no_help(a_pair, matrix):
    assert errors_mm(solve(a_pair.fixed, moved(a_pair.moving, matrix)), a_pair, matrix).mean() < 0.7


@pytest.mark.slow
def test_the_order_and_direction_of_voxel_axes_do_not_matter(a_pair, its_solution):
    def restacked(volume):
        new_to_old = np.array([[0, 0, 1, 0], [-1, 0, 0, volume.grid.size[1] - 1], [0, 1, 0, 0], [0, 0, 0, 1]])
        values = volume.values.transpose(2, 0, 1)[:, :, ::-1]
        return Volume(values, Grid(values.shape, volume.grid.ijk_to_ras @ new_to_old))

    found = solve(restacked(a_pair.fixed), restacked(a_pair.moving)).registration
    points = a_pair.fixed_points.ras
    assert_allclose(found.forward(points), its_solution.registration.forward(points), atol=0.1)


@pytest.mark.slow
def test_one_breast_is_found_in_a_scan_of_both(a_pair):
    half = a_pair.fixed.grid.parallel((0, 0, 0), (52, 90, 38))
    solution = solve(Volume(a_pair.fixed.values[..., :52], half), moved(a_pair.moving, translation((150, 0, 0))))
    errors = errors_mm(solution, a_pair, translation((150, 0, 0)))
    assert errors[half.contains(a_pair.fixed_points.ras)].mean() < 0.8


@pytest.mark.slow
def test_an_initial_transform_is_applied_once(a_pair):
    upside_down = translation((40, 0, 0)) @ rotation((170, 0, 30))
    solution = solve(a_pair.fixed, moved(a_pair.moving, upside_down), initial_ras=upside_down)
    assert errors_mm(solution, a_pair, upside_down).mean() < 0.7


def test_an_initial_transform_that_leaves_no_overlap_fails(a_small_pair):
    assert verdict(solve(a_small_pair.fixed, a_small_pair.moving, initial_ras=translation((900, 0, 0)))) == "failed"


@pytest.mark.slow
def test_a_scan_against_itself_does_not_move(a_pair):
    found = solve(a_pair.fixed, a_pair.fixed).registration
    assert_allclose(found.forward(a_pair.fixed_points.ras), a_pair.fixed_points.ras, atol=0.02)


def test_the_automatic_mask_holds_the_breasts_and_not_the_chest(a_pair, its_solution):
    region = its_solution.region

    def is_held(ras):
        return region.values[*np.round(region.grid.to_ijk(ras)).astype(int).T[::-1]]

    assert is_held(a_pair.fixed_points.ras).all()
    centres = region.grid.voxel_centres_ras()
    behind_the_sternum = (np.abs(centres[..., 0]) < 40) & (centres[..., 1] < -50)
    assert behind_the_sternum.any()
    assert not region.values[behind_the_sternum].any()


@pytest.mark.slow
def test_a_chest_that_moves_does_not_drag_the_breasts(a_pair):
    is_chest = a_pair.moving.grid.voxel_centres_ras()[..., 1] < -45
    values = np.where(is_chest, 3 * np.roll(a_pair.moving.values, 8, axis=2), a_pair.moving.values)
    assert errors_mm(solve(a_pair.fixed, Volume(values, a_pair.moving.grid)), a_pair).mean() < 0.7


@pytest.mark.parametrize(
    "sides",
    [
        pytest.param(("fixed",), marks=pytest.mark.slow),
        pytest.param(("moving",), marks=pytest.mark.slow),
        ("fixed", "moving"),
    ],
)
def test_a_mask_chooses_which_of_two_motions_is_followed(sides):
    grid, mask_grid = scan_grid((72, 50, 30), (2.2, 2.5, 4), (0, 0, 8)), scan_grid((50, 50, 50), (4, 4, 4), (9, 5, 0))
    fixed = textured(grid, lambda ras: ras + np.where(ras[..., :1] > 25, (0, 6, 0), (0, -6, 0)))
    mask = Volume(mask_grid.voxel_centres_ras()[..., 0] > 35, mask_grid)
    masks = {f"{side}_mask": mask for side in sides}
    found = solve(fixed, textured(grid), {"stop_after": "stage1"}, **masks).registration
    assert_allclose(found.forward(np.array([[55.0, 0, 0]])), [[55, 6, 0]], atol=0.4)
    assert found.forward(np.array([[-40.0, 0, 0]]))[0, 1] > 2


@pytest.mark.parametrize("own_grid", [False, True])
@pytest.mark.slow
def test_a_mask_one_slice_thick_aligns_that_slice(a_pair, own_grid):
    grid = a_pair.fixed.grid
    plane = grid.parallel((0, 0, 19), (116, 90, 1)).moved(rotation((1e-6, 0, 0)))
    mask = np.zeros(grid.shape, bool)
    mask[19] = True
    fixed_mask = Volume(mask[19:20], plane) if own_grid else Volume(mask, grid)
    solution = solve(a_pair.fixed, a_pair.moving, fixed_mask=fixed_mask)
    tissue = plane.voxel_centres_ras()[a_pair.fixed_dense.values[19:20] > 0]
    assert np.linalg.norm(solution.registration.forward(tissue) - a_pair.fixed_to_moving(tissue), axis=1).mean() < 1.5


@pytest.mark.parametrize("side", ["fixed", "moving"])
@pytest.mark.parametrize(
    "radius_mm", [4, pytest.param(10, marks=pytest.mark.slow), pytest.param(18, marks=pytest.mark.slow)]
)
def test_a_small_mask_does_not_match_by_chance(a_pair, side, radius_mm):
    grid, centre_ras = getattr(a_pair, side).grid, getattr(a_pair, f"{side}_points").ras[0]
    mask = Volume(np.linalg.norm(grid.voxel_centres_ras() - centre_ras, axis=-1) < radius_mm, grid)
    solution = solve(a_pair.fixed, a_pair.moving, **{f"{side}_mask": mask})
    assert errors_mm(solution, a_pair)[0] < 1
    assert verdict(solution) == "good"


@pytest.mark.slow
def test_a_small_moving_scan_is_found_and_called_good(a_pair):
    block = a_pair.moving.grid.parallel((55, 0, 6), (50, 50, 28))
    solution = solve(a_pair.fixed, Volume(a_pair.moving.values[6:34, :50, 55:105], block))
    assert np.median(errors_mm(solution, a_pair)[block.contains(a_pair.moving_points.ras)]) < 0.6
    assert verdict(solution) == "good"


@pytest.mark.parametrize("shift_mm", [(0, 0, 0), (3, -5, 7)])
@pytest.mark.slow
def test_a_shifted_round_body_is_neither_turned_nor_deformed(shift_mm):
    grid = scan_grid((40, 48, 24), (2, 2.5, 4), (0, 15, 0))
    ras = grid.voxel_centres_ras()
    fixed, moving = (Volume(np.exp(-(((ras - at) / (12, 18, 14)) ** 2).sum(-1) / 2), grid) for at in (0, shift_mm))
    points = np.random.default_rng(0).uniform(-15, 15, (200, 3))
    found, slopes = solve(fixed, moving).registration.forward.linearised(points)
    assert np.linalg.norm(found - points - shift_mm, axis=1).mean() < 0.2
    assert_allclose(np.linalg.det(slopes), 1, atol=0.1)


def test_a_mask_that_misses_its_scan_is_refused(a_small_pair):
    far = moved(a_small_pair.fixed_dense, translation((0, 0, 500)))
    with pytest.raises(InputError, match="fixed mask lies outside its scan"):
        solve(a_small_pair.fixed, a_small_pair.moving, fixed_mask=far)


def test_guidance_masks_pull_their_outlines_together(a_pair):
    """The masks disagree with the images, so only the guidance can raise their overlap."""
    shifted = moved(a_pair.moving_dense, translation((0, 0, 2.5)))

    def dice(**guidance):
        carried = warp_labels(shifted, solve(a_pair.fixed, a_pair.moving, **guidance).registration.forward).values > 0
        return (
            2
            * (carried & (a_pair.fixed_dense.values > 0)).sum()
            / (carried.sum() + (a_pair.fixed_dense.values > 0).sum())
        )

    assert dice(fixed_guidance=a_pair.fixed_dense, moving_guidance=shifted) > dice() + 0.02


@pytest.mark.parametrize("side", ["fixed", "moving"])
@pytest.mark.slow
def test_one_guidance_mask_is_enough(a_pair, its_solution, side):
    solution = solve(a_pair.fixed, a_pair.moving, **{f"{side}_guidance": getattr(a_pair, f"{side}_dense")})
    assert errors_mm(solution, a_pair).mean() < 0.7
    assert not np.allclose(errors_mm(solution, a_pair), errors_mm(its_solution, a_pair), atol=0.005)


@pytest.mark.slow
def test_nan_voxels_are_outside_the_scan_and_inputs_are_untouched(a_pair):
    rng = np.random.default_rng(0)
    scans = []
    for scan in (a_pair.fixed, a_pair.moving):
        values = scan.values.astype(np.float32)
        values[rng.random(values.shape) < 0.01] = np.nan
        values[:2], values[5, 5, 5], values[9, 40, 40] = np.nan, np.inf, 1e30
        values.flags.writeable = False
        scans.append(Volume(values, scan.grid))
    solution = solve(*scans)
    assert errors_mm(solution, a_pair).mean() < 0.7
    assert np.isfinite(warp_volume(scans[1], solution.registration.forward).values).all()


@pytest.mark.slow
def test_ct_is_aligned_despite_its_padding_and_warps_into_air(a_pair):
    def as_ct(volume):
        _, j, i = np.indices(volume.grid.shape) / np.reshape(volume.grid.shape, (3, 1, 1, 1)) - 0.5
        units = volume.values * (1300 / np.percentile(volume.values, 99)) - 1024
        return Volume(np.where(np.hypot(j, i) < 0.6, units, -3024).astype(np.int16), volume.grid)

    moving = as_ct(a_pair.moving)
    solution = solve(as_ct(a_pair.fixed), moving, {"preset": "general"})
    assert errors_mm(solution, a_pair).mean() < 0.8
    assert (warp_volume(moving, solution.registration.forward).values[[0, -1], 0, 0] < -900).all()


@pytest.mark.parametrize("shrink", [1, 10])
@pytest.mark.slow
def test_general_aligns_a_body_of_any_size(shrink):
    grid = scan_grid((53, 47, 37), np.array((2.4, 2.7, 3.4)) / shrink, (15, 0, 10))

    def truth(ras):
        return ras + 4 / shrink * np.sin(ras[..., [1, 2, 0]] * shrink / 25)

    fixed, moving = (textured(grid, move, feature_mm=6 / shrink) for move in (truth, np.asarray))
    points = np.random.default_rng(0).uniform(-35, 35, (200, 3)) / shrink
    found = solve(fixed, moving, {"preset": "general"}).registration.forward(points)
    assert np.linalg.norm(found - truth(points), axis=1).mean() < 0.25 / shrink


@pytest.mark.parametrize("sizes", [((37, 53, 19), (41, 30, 23)), ((64, 64, 4), (4, 5, 6)), ((4, 4, 4), (4, 4, 4))])
@pytest.mark.slow
def test_any_shape_gives_a_finite_transform(sizes):
    fixed, moving = (textured(scan_grid(size, (0.7, 0.9, 3))) for size in sizes)
    found = solve(fixed, moving).registration
    assert np.isfinite(found.forward(fixed.grid.corners_ras)).all()
    assert np.isfinite(found.inverse(moving.grid.corners_ras)).all()


def test_another_patient_is_not_called_good(a_pair):
    assert verdict(solve(a_pair.fixed, breast_pair(9, fixed_grid=a_pair.moving.grid).moving)) != "good"


@pytest.mark.slow
def test_a_rerun_after_another_pair_gives_the_same_field(a_pair, its_solution, a_small_pair):
    solve(a_small_pair.fixed, a_small_pair.moving)
    again = solve(a_pair.fixed, a_pair.moving).registration.forward
    assert_array_equal(again.field.coefficients_mm, its_solution.registration.forward.field.coefficients_mm)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_gpu_is_used_and_agrees_with_the_cpu(a_pair, its_solution):
    on_cpu = solve(a_pair.fixed, a_pair.moving, {"device": "cpu"}).registration
    assert its_solution.device.startswith("cuda")
    points = a_pair.fixed_points.ras
    assert_allclose(its_solution.registration.forward(points), on_cpu.forward(points), atol=0.05)
