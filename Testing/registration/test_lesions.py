import numpy as np
import pytest
from scipy import ndimage
from Testing.registration.solving import solve, verdict

from guidedmorph.geometry.resampling import warp_volume
from guidedmorph.geometry.sampling import unmoved
from guidedmorph.geometry.space import apply_matrix
from guidedmorph.geometry.spline import SplineField
from guidedmorph.geometry.volume import Volume
from guidedmorph.phantom import breast_pair, scan_grid
from guidedmorph.registration import pipeline
from guidedmorph.registration.field import Field


@pytest.fixture(scope="module")
def visits():
    return breast_pair(5, fixed_grid=scan_grid((160, 110, 70), tilt_degrees=(6, 0, 4)))


@pytest.fixture(scope="module")
def site_ras(visits):
    """The landmark that lies deepest in a breast."""
    depth = ndimage.distance_transform_edt(ndimage.gaussian_filter(visits.fixed.values.astype(float), 1) > 40)
    ijk = np.round(visits.fixed.grid.to_ijk(visits.fixed_points.ras)).astype(int)
    return visits.fixed_points.ras[depth[*ijk.T[::-1]].argmax()]


@pytest.fixture(scope="module")
def unchanged(visits):
    return solve(visits.fixed, visits.moving)


def outlines(visits, site_ras, radii_mm, lobes):
    """Drawn in the moving scan's space for both, so that equal radii are the same tissue."""
    centres = visits.fixed.grid.voxel_centres_ras()
    near = np.linalg.norm(centres - site_ras, axis=-1) < 30
    carried = np.full(centres.shape, 1e3)
    carried[near] = visits.fixed_to_moving(centres[near])
    found = []
    for ras, radius_mm in zip((carried, visits.moving.grid.voxel_centres_ras()), radii_mm, strict=True):
        offsets = ras - visits.fixed_to_moving(site_ras[None])
        distance_mm = np.linalg.norm(offsets, axis=-1) * (1 + lobes * np.sin(offsets / 3).prod(-1))
        found.append(Volume(np.clip((radius_mm - distance_mm) / 2 + 0.5, 0, 1), visits.fixed.grid))
    return found


def with_tumours(visits, shares):
    scans = (visits.fixed, visits.moving)
    return [
        Volume(scan.values + share.values * (1.2 * scan.values.max() - scan.values), scan.grid)
        for scan, share in zip(scans, shares, strict=True)
    ]


def volume_error(solution, unchanged, site_ras):
    points = site_ras + np.random.default_rng(0).uniform(-5, 5, (200, 3))
    found, expected = (
        np.linalg.det(s.registration.forward.linearised(points)[1]).mean() for s in (solution, unchanged)
    )
    return abs(found / expected - 1)


def share_marked(marks, where):
    marked = warp_volume(Volume(marks.values.astype(np.float32), marks.grid), unmoved(where.grid)).values
    return marked[where.values].mean()


@pytest.mark.parametrize("radii_mm", [(5, 7), (14, 18)])
def test_a_modest_change_is_not_absorbed(visits, site_ras, unchanged, radii_mm):
    solution = solve(*with_tumours(visits, outlines(visits, site_ras, radii_mm, 0)))
    assert volume_error(solution, unchanged, site_ras) < 0.06


@pytest.mark.parametrize(
    ("radii_mm", "lobes"), [((7, 12), 0), ((13, 8), 0.3), ((-2, 10), 0.3)], ids=["shrank", "grew", "vanished"]
)
def test_a_tumours_change_stays_visible_and_is_marked(visits, site_ras, unchanged, radii_mm, lobes):
    shares = outlines(visits, site_ras, radii_mm, lobes)
    solution = solve(*with_tumours(visits, shares))
    assert volume_error(solution, unchanged, site_ras) < 0.06  # matching the outlines would give 0.75 or more
    larger, smaller = (outlines(visits, site_ras, (mm, mm), lobes)[0].values for mm in (max(radii_mm), min(radii_mm)))
    changed = Volume(larger - smaller > 0.99, visits.fixed.grid)
    assert share_marked(solution.unmatched, changed) > 0.7
    assert share_marked(solution.doubt, changed) > 0.5


def test_refining_gives_back_a_change_that_a_network_hid(visits, site_ras, unchanged, monkeypatch):
    radii_mm = (7, 12)

    def hiding(pair, comparison, affine_ras, *_):
        """The true deformation, after a swelling that makes the two tumours one."""
        block = comparison.automatic.block
        knots = block.covering(block.corners_ras, 5.0, beyond=1)
        at = knots.voxel_centres_ras().reshape(-1, 3)
        fading = np.minimum(1, radii_mm[0] / np.linalg.norm(at - site_ras, axis=1, keepdims=True)) ** 2
        swollen = at + (at - site_ras) * (radii_mm[1] / radii_mm[0] - 1) * fading
        shift = apply_matrix(np.linalg.inv(affine_ras), visits.fixed_to_moving(swollen)) - at
        return Field.from_ras(SplineField(shift.T.reshape(3, *knots.shape), knots), comparison.device)

    monkeypatch.setattr(pipeline, "_predicted", hiding)
    solution = solve(*with_tumours(visits, outlines(visits, site_ras, radii_mm, 0)))
    assert np.linalg.det(solution.raw.linearised(site_ras[None])[1]) > 3
    assert volume_error(solution, unchanged, site_ras) < 0.06


def test_a_new_5_mm_focus_survives_and_is_marked(visits, site_ras, unchanged):
    shares = outlines(visits, site_ras, (2.5, -2), 0)
    solution = solve(*with_tumours(visits, shares))
    assert volume_error(solution, unchanged, site_ras) < 0.06
    assert share_marked(solution.unmatched, Volume(shares[0].values > 0.7, visits.fixed.grid)) > 0.3


def test_little_is_marked_or_doubted_when_nothing_changed(visits, unchanged):
    dense = Volume(visits.fixed_dense.values > 0, visits.fixed.grid)
    assert share_marked(unchanged.unmatched, dense) < 0.02
    assert share_marked(unchanged.doubt, dense) < 0.1


@pytest.mark.parametrize("option", ["lesions", "exclusion"])
def test_an_outline_protects_a_change_too_faint_to_be_found(visits, site_ras, unchanged, option):
    shares = outlines(visits, site_ras, (9, 10.5), 0)
    scans = with_tumours(visits, [Volume(0.55 * share.values, share.grid) for share in shares])
    masks = {
        f"{side}_{option}": Volume(share.values > 0.5, share.grid)
        for side, share in zip(("fixed", "moving"), shares, strict=True)
    }
    assert volume_error(solve(*scans, **masks), unchanged, site_ras) < 0.06


def ball(grid, centre_ras, radius_mm):
    return Volume(np.linalg.norm(grid.voxel_centres_ras() - centre_ras, axis=-1) < radius_mm, grid)


def test_the_middle_of_a_large_exclusion_is_in_doubt(visits, site_ras):
    grid = visits.fixed.grid
    solution = solve(visits.fixed, visits.moving, {"stop_after": "stage1"}, fixed_exclusion=ball(grid, site_ras, 30))
    assert share_marked(solution.doubt, ball(grid, site_ras, 10)) > 0.95


@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_a_fit_that_saw_little_of_the_breasts_is_not_good(visits, site_ras, side):
    scan = getattr(visits, side)
    deep = ndimage.distance_transform_edt(ndimage.gaussian_filter(scan.values.astype(float), 1) > 40) > 4
    large, small = (
        solve(visits.fixed, visits.moving, {"stop_after": "stage1"}, **{f"{side}_exclusion": mask})
        for mask in (Volume(deep, scan.grid), ball(scan.grid, site_ras, 10))
    )
    assert large.match.excluded_share > 0.3 and verdict(large) != "good"
    assert 0 < small.match.excluded_share < 0.1 and verdict(small) == "good"
