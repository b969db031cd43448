import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from Testing.geometry.awkward import bent, itk_mapped, itk_warped, oblique_grid, points_in
from Testing.series.test_phases import STILL, noise, shift

import guidedmorph
from guidedmorph import Visit
from guidedmorph.geometry.compose import composed
from guidedmorph.geometry.resampling import warp_volume
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume


@pytest.fixture(scope="module")
def a_study(a_series, an_earlier_series):
    now, before = a_series, an_earlier_series
    priors = [Visit(before.phases, [before.phases[0]], before.times_s, before.lesion), before.phases[0]]
    return guidedmorph.register_study(Visit(now.phases, times_s=now.times_s, lesions=now.lesion), priors, reference=0)


@pytest.mark.parametrize("seed", range(4))
def test_a_composed_transform_is_one_after_the_other(seed):
    rng = np.random.default_rng(seed)
    first, second = (bent(rng, oblique_grid(rng), 0.8) for _ in range(2))
    if seed == 3:
        first = Transform(first.affine_ras, None, first.grid)
    points_ras = points_in(rng, first.grid, 300)
    exact_ras = itk_mapped(second, itk_mapped(first, points_ras))
    assert np.abs(itk_mapped(composed(first, second), points_ras) - exact_ras).max() < 0.1


def test_one_resampling_is_nearer_the_truth_than_two():
    rng = np.random.default_rng(5)
    first = bent(rng, oblique_grid(rng, (16, 14, 8)))
    second, source = bent(rng, oblique_grid(rng, (50, 44, 22))), oblique_grid(rng, (60, 50, 24))

    def waves(points_ras):
        return np.sin(points_ras * 0.6).sum(-1)

    scan = Volume(waves(source.voxel_centres_ras()), source)
    truth = waves(second(first(first.grid.voxel_centres_ras().reshape(-1, 3)))).reshape(first.grid.shape)
    once, twice = warp_volume(scan, composed(first, second)), warp_volume(warp_volume(scan, second), first)
    assert np.std(once.values - truth) < 0.6 * np.std(twice.values - truth)


def test_two_half_voxel_moves_that_add_up_to_a_whole_one_blur_nothing(the_fits_are):
    now, *before = noise(3)
    half = shift(now.grid, (0.5, 0, 0))
    # In turn: the trial that picks a phase, the prior's correction, and the fit between the visits.
    the_fits_are(STILL, half, half)
    (prior,) = guidedmorph.register_study(now, Visit([before[0], now], others=[before[1]])).priors
    assert prior.report["drive"]["prior"] == 1
    assert_array_equal(prior.series.phases[0].values[..., :-1], before[0].values[..., 1:])
    assert_array_equal(prior.series.others[0].values[..., :-1], before[1].values[..., 1:])


@pytest.mark.slow
def test_every_prior_phase_lands_on_the_current_visit(a_study, a_series, an_earlier_series):
    series = a_study.priors[0].series
    assert a_study.verdict != "failed"
    for phase, original in enumerate(an_earlier_series.phases):
        registration, truth_ras = series.registrations[phase], an_earlier_series.landmarks_ras[phase]
        assert np.linalg.norm(registration.forward(a_series.landmarks_ras[0]) - truth_ras, axis=1).mean() < 1.5
        assert np.linalg.norm(registration.inverse(truth_ras) - a_series.landmarks_ras[0], axis=1).mean() < 1.5
        once = itk_warped(original.values.astype(float), original.grid, registration.forward)
        assert np.mean(np.abs(series.phases[phase].values - once) > 1) < 1e-3
    assert_array_equal(series.others[0].values, series.phases[0].values)


def test_phases_are_paired_by_time_and_the_driving_one_is_named(a_study):
    series, single = a_study.priors
    assert series.partners == {0: 0, 1: 2, 2: 3} and series.differences.keys() == {0, 1, 2}
    assert [series.report["drive"][side] for side in ("current", "prior")] == [1, 2]
    assert single.partners == {0: 0} and "most like" in single.report["drive"]["why"]
    (row,) = series.result.report["lesions"]
    assert row["volume_mm3"]["change_percent"] == pytest.approx(100 * (12 / 17) ** 3 - 100, abs=6)
    assert row["enhancement_against"] == "baseline"


def test_a_lesion_that_shrank_shows_in_the_difference_of_the_visits(a_study, a_series):
    inside = a_series.lesion.values > 0
    rim = ndimage.binary_dilation(inside) & ~inside
    assert a_study.priors[0].differences[2].values[rim].mean() < -150


@pytest.mark.parametrize("radius_mm", [2.5, 25])
@pytest.mark.parametrize("change", [0.5, 1.3, 2])
def test_matching_removes_coil_shading_and_keeps_a_lesions_change(radius_mm, change, the_fits_are):
    rng = np.random.default_rng(3)
    grid = oblique_grid(rng, (60, 56, 30), (2.2, 2.4, 4))
    at = grid.voxel_centres_ras() - grid.centre_ras
    body = np.linalg.norm(at, axis=-1) < 58
    lesion = np.linalg.norm(at - at[17, 30, 38], axis=-1) <= radius_mm
    tissue = body * (400 + 600 * ndimage.gaussian_filter(rng.normal(size=grid.shape), 2))
    coil = 0.3 + 1.5 * np.exp(-np.sum((at - (70, 40, 0)) ** 2, -1) / (2 * 90**2))
    now, before = (np.abs(v + rng.normal(0, 4, grid.shape)) for v in (tissue * change**lesion, 3 * tissue * coil))
    the_fits_are(STILL)
    (prior,) = guidedmorph.register_study(Volume(now, grid), Volume(before, grid)).priors
    found = prior.differences[0].values
    assert np.abs(found[body & ~lesion]).mean() < 6
    assert found[lesion].mean() == pytest.approx((change - 1) * tissue[lesion].mean(), rel=0.05)


def test_a_change_of_uptake_in_all_tissue_is_not_matched_away(the_fits_are):
    (pre,) = noise(1, "float32")
    pre.values[:, :, :5] = 0
    visits = [[Volume(gain * level * pre.values, pre.grid) for level in (1, rise)] for gain, rise in ((1, 1.5), (3, 2))]
    the_fits_are(STILL, STILL, STILL)
    (prior,) = guidedmorph.register_study(visits[0], visits[1:]).priors
    assert_allclose(prior.differences[0].values, 0, atol=0.01)
    assert_allclose(prior.differences[1].values, -0.5 * pre.values, atol=0.01)


def test_what_belongs_to_one_prior_is_refused_for_several():
    now, *priors = noise(3)
    with pytest.raises(guidedmorph.InputError, match="moving_mask belongs to one prior"):
        guidedmorph.register_study(now, priors, moving_mask=now)
    with pytest.raises(guidedmorph.InputError, match="no prior"):
        guidedmorph.register_study(now, [])
    with pytest.raises(TypeError, match="presett"):
        guidedmorph.register_study(now, priors, presett="general")


def test_series_that_did_not_enhance_are_not_said_to(the_fits_are):
    (scan,) = noise(1, "float32")
    phases = [Volume(scan.values * gain, scan.grid) for gain in (1, 1.002)]
    the_fits_are(STILL, STILL, STILL)
    drive = guidedmorph.register_study(phases, [phases]).priors[0].report["drive"]
    assert (drive["current"], drive["prior"]) == (0, 0) and drive["why"].startswith("No corresponding phases enhance")


@pytest.mark.parametrize("reference", [None, 0])
def test_a_wrong_previous_result_is_refused_before_any_phase_is_fitted(the_fits_are, reference, tmp_path):
    scan, other = noise(2, "float32")
    phases = [Volume(scan.values * gain, scan.grid) for gain in (1, 2)]
    points = [guidedmorph.Points.from_ras(scan.grid.centre_ras)] * 2
    the_fits_are(STILL)
    for previous, cause in ((tmp_path, "holds no report"), (guidedmorph.register(phases[1], other), "another moving")):
        steps = set()
        with pytest.raises(guidedmorph.InputError, match=cause):
            guidedmorph.register_study(
                phases,
                [phases],
                reference=reference,
                previous=previous,
                drive_points=points,
                on_progress=lambda step, _, steps=steps: steps.add(step),
            )
        assert steps == {"read"}
