import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation
from Testing.geometry.awkward import CENTRE_RAS, about_centre, bent, itk_mapped, oblique_grid

from guidedmorph.geometry import masks
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.quality import lesions
from guidedmorph.quality.lesion_table import lesion_table
from guidedmorph.quality.visit import Visit


def a_grid(seed):
    return oblique_grid(np.random.default_rng(seed), (100, 84, 36), (0.7, 0.9, 2.0))


def ellipsoid(grid, radii_mm, offset_mm=(0, 0, 0)):
    along = (grid.voxel_centres_ras() - CENTRE_RAS - offset_mm) @ Rotation.from_rotvec((0.4, 0.9, -0.3)).as_matrix()
    return ((along / radii_mm) ** 2).sum(-1) <= 1


def a_visit(seed, *balls):
    """Each ball is a value, a name, a radius and an offset. Lesions are three times as bright as the rest."""
    grid = a_grid(seed)
    labels = sum(value * ellipsoid(grid, radius, offset) for value, _, radius, offset in balls)
    outlines = Segmentation((Volume(labels, grid),), tuple(Segment(0, value, name) for value, name, *_ in balls))
    return Visit(Volume(np.where(labels, 300.0, 100.0), grid), outlines)


def table(current, prior, affine=None):
    affine = np.eye(4) if affine is None else affine
    forward, back = Transform(affine, None, current.scan.grid), Transform(np.linalg.inv(affine), None, prior.scan.grid)
    return lesion_table(Registration(forward, back), current, prior)


def pairs(rows):
    return [(row["current_value"], row["prior_value"], row["paired_by"]) for row in rows]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("radii_mm", [(25, 25, 25), (20, 9, 7), (5, 5, 5)])
def test_an_ellipsoid_has_its_analytic_diameter_and_volume(seed, radii_mm):
    mask = Volume(ellipsoid(a_grid(seed), radii_mm), a_grid(seed))
    slice_mm, share = 2.0, 0.06 if radii_mm[0] == 5 else 0.02  # what voxels lose of a shape only four slices thick
    assert 2 * radii_mm[0] - slice_mm < lesions.longest_diameter_mm(mask) < 2 * radii_mm[0] + 0.1
    assert masks.volume_mm3(mask) == pytest.approx(4 / 3 * np.pi * np.prod(radii_mm), rel=share)


@pytest.mark.parametrize("shape", [(8, 25, 25), (1, 70, 70), (1, 1, 3000)])
def test_the_diameter_of_a_ragged_flat_or_thin_outline_is_that_of_its_furthest_voxels(shape):
    rng = np.random.default_rng(0)
    mask = Volume(rng.random(shape) < 0.4, oblique_grid(rng, shape[::-1]))
    assert lesions.longest_diameter_mm(mask) == pytest.approx(pdist(mask.grid.voxel_centres_ras()[mask.values]).max())


def test_one_voxel_has_a_diameter_and_an_empty_mask_has_no_figures():
    grid = a_grid(0)
    mask = Volume(np.zeros(grid.shape, bool), grid)
    assert (lesions.longest_diameter_mm(mask), np.isnan(lesions.mean_intensity(mask, mask))) == (0, True)
    mask.values[3, 4, 5] = True
    assert np.pi / 6 * lesions.longest_diameter_mm(mask) ** 3 == pytest.approx(0.7 * 0.9 * 2)


def test_the_surroundings_are_a_shell_that_keeps_clear_of_the_lesion():
    (mask,) = masks.lesion_masks(a_visit(0, (1, None, 10, (0, 0, 0))).lesions).values()
    offsets = lesions.surroundings_ras(mask) - CENTRE_RAS
    assert np.quantile(np.linalg.norm(offsets, axis=1), (0, 1)) == pytest.approx((13.5, 22.3), abs=1)
    assert np.linalg.norm(offsets.mean(0)) < 0.4


@pytest.mark.parametrize("gain", [1, 7.3])
def test_enhancement_is_known_and_ignores_the_scanners_gain(gain):
    current, prior = (a_visit(seed, (1, None, 10, (0, 0, 0))) for seed in (0, 1))
    current.scan.values[...] *= gain
    (row,) = table(current, prior)
    assert row["enhancement_percent"] == pytest.approx({"prior": 200, "current": 200, "change": 0}, abs=1e-3)
    assert row["enhancement_against"] == "surroundings"

    def with_baseline(visit, lesion, gain):
        before = np.where(ellipsoid(a_grid(2), 13), lesion, 90.0) * gain
        return Visit(visit.scan, visit.lesions, Volume(before, a_grid(2)))

    (row,) = table(with_baseline(current, 200, gain), with_baseline(prior, 120, 1))
    assert row["enhancement_percent"] == pytest.approx({"prior": 150, "current": 50, "change": -100}, abs=1e-3)
    assert row["enhancement_against"] == "baseline"

    (row,) = table(with_baseline(current, 200, gain * 1.5), with_baseline(prior, 120, 0.5))
    assert set(row["enhancement_percent"].values()) == {None}
    assert ["intensity scale" in note for note in row["notes"]] == [True, True]


def test_a_subtraction_has_no_enhancement():
    visit = a_visit(0, (1, None, 10, (0, 0, 0)))
    visit.scan.values[...] += np.random.default_rng(0).normal(-98, 10, visit.scan.grid.shape)
    assert table(visit, visit)[0]["enhancement_percent"]["current"] is None


def test_growth_is_measured_on_the_originals_whatever_the_transform_does():
    current, prior = a_visit(0, (1, None, 12, (0, 0, 0))), a_visit(1, (1, None, 8, (0, 0, 0)))
    (row,) = table(current, prior, about_centre(np.eye(3) * 8 / 12))
    assert row["diameter_mm"]["change"] == pytest.approx(8, abs=0.3)
    assert row["volume_mm3"]["change_percent"] == pytest.approx(237.5, abs=6)
    for warp in row["warp_volume_change_percent"].values():
        assert warp == pytest.approx({"lesion": 237.5, "against_surroundings": 0}, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_warps_volume_change_is_what_counting_voxels_through_itk_gives(seed):
    prior = a_visit(seed, (1, None, 7, (0, 0, 0)))
    grid = oblique_grid(np.random.default_rng(9), (40, 40, 40), (0.7, 0.7, 0.7))
    forward = bent(np.random.default_rng(seed), a_grid(5), strength_mm=1.5)
    registration = Registration(forward, Transform(np.linalg.inv(forward.affine_ras), None, prior.scan.grid))
    landed = np.linalg.norm(itk_mapped(forward, grid.voxel_centres_ras().reshape(-1, 3)) - CENTRE_RAS, axis=1) <= 7
    counted = 100 * (landed.sum() * 0.7**3 / (4 / 3 * np.pi * 7**3) - 1)
    (row,) = lesion_table(registration, None, prior)
    assert row["warp_volume_change_percent"]["prior"]["lesion"] == pytest.approx(counted, abs=1.5)


def test_lesions_numbered_in_another_order_pair_by_where_the_transform_puts_them():
    current = a_visit(0, (1, "Segment_1", 4, (-10, 0, 0)), (2, "Segment_2", 4, (10, 0, 0)))
    prior = a_visit(1, (1, "Segment_1", 4, (10, 14, 0)), (2, "Segment_2", 4, (-10, 14, 0)))
    rows = table(current, prior, about_centre(np.eye(3), (0, 14, 0)))
    assert pairs(rows) == [(1, 2, "position"), (2, 1, "position")]


def test_a_new_lesion_is_not_paired_with_a_vanished_one_for_sharing_its_value():
    current = a_visit(0, (1, None, 4, (-20, 0, 0)), (2, None, 4, (0, 20, 0)))
    prior = a_visit(1, (1, None, 4, (20, 0, 0)), (2, None, 6, (0, 20, 0)))
    rows = table(current, prior)
    assert pairs(rows) == [(1, None, None), (2, 2, "value"), (None, 1, None)]
    assert [row["outlined_in"] for row in rows] == ["current", "both", "prior"]
    assert rows[0]["volume_mm3"]["change"] is None


def test_a_chosen_name_pairs_at_any_distance_with_a_note():
    (row,) = table(a_visit(0, (1, "Index mass", 4, (-20, 0, 0))), a_visit(1, (5, "index  MASS", 4, (20, 0, 0))))
    assert pairs([row]) == [(1, 5, "name")]
    assert "40 mm apart" in row["notes"][0]


def test_a_stray_voxel_and_a_cut_off_outline_are_noted():
    visit = a_visit(0, (1, None, 4, (0, 0, 0)))
    assert table(visit, visit)[0]["notes"] == []
    visit.lesions.layers[0].values[0, 40, 50] = 1
    parts, edge, *_ = table(visit, visit)[0]["notes"]
    assert "2 separate parts" in parts and "edge of its scan" in edge


def test_the_manuals_way_to_measure_a_segment_without_registering():
    grid, segment = oblique_grid(np.random.default_rng(0)), Segment(0, 3, "mass")
    values = np.zeros(grid.shape, np.uint8)
    values[1:3, 2:5, 1:5] = 3
    mask = lesions.lesion_masks(Segmentation((Volume(values, grid),), (segment,)))[segment]
    assert lesions.volume_mm3(mask) == pytest.approx(24 * grid.spacing_mm.prod())
