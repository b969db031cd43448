import os
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from Testing.geometry.awkward import itk_warped, oblique_grid

import guidedmorph
from guidedmorph.geometry.space import translation
from guidedmorph.geometry.volume import Volume
from guidedmorph.phantom import breast_series, scan_grid

STILL = np.eye(4)


def shift(grid, voxels_ijk):
    return translation(grid.ijk_to_ras[:3, :3] @ voxels_ijk)


def noise(count, dtype="int16", size=(30, 26, 12)):
    rng = np.random.default_rng(0)
    grid = oblique_grid(rng, size)
    return [Volume(rng.uniform(50, 250, grid.shape).astype(dtype), grid) for _ in range(count)]


def test_known_motion_is_removed_and_the_lesion_keeps_its_size(a_series):
    shares = []
    series = guidedmorph.correct_phases(
        a_series.phases,
        times_s=a_series.times_s,
        lesions=a_series.lesion,
        on_progress=lambda _, done: shares.append(done),
    )
    assert (series.verdict, series.times_s) == ("good", a_series.times_s)
    assert shares == sorted(shares) and shares[-1] > 0.9
    start = a_series.landmarks_ras[0]
    for phase in (1, 2):
        original, forward = a_series.phases[phase], series.registrations[phase].forward
        before, after = (np.linalg.norm(at - a_series.landmarks_ras[phase], axis=1) for at in (start, forward(start)))
        assert after.mean() < min(1.2, before.mean() / 3)
        assert series.phases[phase].values.dtype == np.int16
        independent = itk_warped(original.values.astype(float), original.grid, forward)
        assert np.mean(np.abs(series.phases[phase].values - independent) > 1) < 1e-3
    (curve,) = series.report["curves"]
    assert np.abs(curve["volume_change_percent"]).max() < 3
    assert curve["after"]["enhancement_percent"][2] > curve["before"]["enhancement_percent"][2]


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32", "float64"])
def test_a_phase_that_did_not_move_comes_back_bit_for_bit(dtype, the_fits_are, tmp_path):
    phases = noise(2, dtype)
    if "float" in dtype:
        phases[1].values[3, 4, 5] = np.nan
    the_fits_are(STILL)
    written = guidedmorph.correct_phases(phases, out=tmp_path)
    for series in (written, guidedmorph.load_series(tmp_path)):
        assert [scan.values.tobytes() for scan in series.phases] == [scan.values.tobytes() for scan in phases]
        exact = np.nan_to_num(phases[1].values.astype(float) - phases[0].values)
        assert_allclose(series.subtractions[1].values, exact, rtol=1e-6)


def test_subtractions_never_wrap_round(the_fits_are):
    first, second = noise(2, "uint16")
    first.values[0, 0, 0], second.values[0, 0, 1] = 65535, 65535
    the_fits_are(STILL)
    found = guidedmorph.correct_phases([first, second]).subtractions[1].values
    assert_array_equal(found, second.values.astype(int) - first.values)


def test_where_a_phase_has_no_data_the_subtraction_is_zero(the_fits_are):
    grid = noise(1)[0].grid
    flat = np.full(grid.shape, 500, np.float32)
    flat[0, 0, 0] = 500.001
    holed = flat + 20
    holed[5:7, 10:13, 10:13] = np.nan
    # The baseline is resampled too, and has an edge of its own.
    the_fits_are(shift(grid, (-2.5, 0.3, 1.5)), shift(grid, (4.25, 0, 0.4)))
    series = guidedmorph.correct_phases([Volume(values, grid) for values in (flat, flat, holed)], reference=1)
    found = series.subtractions[2].values
    assert set(np.round(found, 2).ravel()) == {0, 20}
    assert not found[:, :, -4:].any() and not found[:, :, :2].any() and not found[5, 11, 7]


def test_half_voxel_motion_leaves_no_difference_of_blur_in_the_subtraction(the_fits_are, monkeypatch):
    monkeypatch.setattr("guidedmorph.geometry.sampling._THREAD_SLAB_VOXELS", 48 * 44 * 5)
    rng = np.random.default_rng(1)
    grid = oblique_grid(rng, (48, 44, 24))
    spectrum = ndimage.fourier_gaussian(np.fft.fftn(rng.normal(0, 2000, grid.shape)), 1.5)
    moves_ijk = [(0, 0, 0), (0.5, 0.5, 0.5), (-0.5, 0.5, 0)]
    clean = [np.fft.ifftn(ndimage.fourier_shift(spectrum, move[::-1])).real for move in moves_ijk]
    the_fits_are(*(shift(grid, move) for move in moves_ijk[1:]))
    series = guidedmorph.correct_phases([Volume(1000 + v + rng.normal(0, 5, grid.shape), grid) for v in clean])
    inner = (slice(2, -2),) * 3
    laplacian = ndimage.laplace(clean[0])[inner]

    def blur_voxels2(difference):
        """A blur of variance v along each axis adds v / 2 times the Laplacian."""
        return 2 * np.sum(difference[inner] * laplacian) / np.sum(laplacian**2)

    for phase, expected in ((1, 1 / 4), (2, 1 / 6)):
        plain = series.phases[phase].values - series.phases[0].values
        assert blur_voxels2(plain) == pytest.approx(expected, rel=0.1)
        assert abs(blur_voxels2(series.subtractions[phase].values)) < 0.02
        assert series.subtractions[phase].values[inner].std() < 0.5 * plain[inner].std()


def test_the_earliest_phase_is_subtracted_whichever_is_the_reference(the_fits_are):
    phases = noise(3)
    the_fits_are(STILL, STILL)
    series = guidedmorph.correct_phases(phases, reference=2, times_s=(90, 0, 200))
    differences = {phase: phases[phase].values - phases[1].values for phase in (0, 2)}
    assert series.subtractions.keys() == series.mips.keys() == {0, 2}
    assert_array_equal(series.mips[0].values[0], differences[0].max(0))
    assert_array_equal(series.mip.values[0], np.max(list(differences.values()), (0, 1)))
    assert_allclose(series.mip.grid.centre_ras, phases[0].grid.centre_ras)


@pytest.mark.parametrize("drawn_on", [0, 2])
def test_a_lesion_that_moved_gets_its_true_curve_back(drawn_on, the_fits_are):
    grid = noise(1)[0].grid
    balls = [np.zeros(grid.shape, np.uint8) for _ in range(3)]
    for ball, i in zip(balls, (10, 11, 13), strict=True):
        ball[4:8, 10:16, i : i + 6] = 1
    phases = [Volume(50 + ball * level, grid) for ball, level in zip(balls, (50.0, 200.0, 150.0), strict=True)]
    the_fits_are(shift(grid, (1, 0, 0)), shift(grid, (3, 0, 0)))
    series = guidedmorph.correct_phases(phases, lesions=Volume(balls[drawn_on], grid), lesions_phase=drawn_on)
    (curve,) = series.report["curves"]
    assert curve["after"]["enhancement_percent"] == pytest.approx([0, 150, 100], abs=0.1)
    assert curve["before"]["mean"][2 - drawn_on] == pytest.approx(75 if drawn_on else 125)


def test_one_failed_phase_fails_the_series_and_is_named(the_fits_are):
    the_fits_are(STILL, (STILL, 0.0))
    series = guidedmorph.correct_phases(noise(3))
    assert series.verdict == "failed" and series.report["reasons"][0].startswith("Phase 2: ")
    assert [report and report["verdict"] for report in series.report["phases"]] == [None, "good", "failed"]


def test_a_series_from_a_file_is_held_once_beside_its_subtractions(the_fits_are, tmp_path):
    phases = noise(24, size=(64, 64, 32))
    paths = [tmp_path / f"{number}.nrrd" for number in range(len(phases))]
    for path, phase in zip(paths, phases, strict=True):
        guidedmorph.io.images.write_volume(path, phase)
    the_fits_are(*[shift(phases[0].grid, (0.5, 0, 0))] * 24)
    guidedmorph.correct_phases(paths[:2])  # imports
    tracemalloc.start()
    guidedmorph.correct_phases(paths, out=tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * sum(phase.values.nbytes for phase in phases)


@pytest.mark.parametrize(
    ("count", "options", "cause"),
    [
        (1, {}, "only one phase"),
        (0, {}, "empty list"),
        (2, {"reference": 2}, "from 0 to 1"),
        (2, {"reference": -1}, "from 0 to 1"),
        (2, {"lesions_phase": 1.5}, "whole number"),
        (2, {"times_s": (5, 5)}, "2 different numbers"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(count, options, cause, tmp_path):
    with pytest.raises(guidedmorph.InputError, match=cause):
        guidedmorph.correct_phases(noise(count), out=tmp_path / "out", **options)
    assert not os.listdir(tmp_path)


def test_a_write_that_fails_leaves_the_earlier_series_whole(the_fits_are, monkeypatch, tmp_path):
    the_fits_are(STILL, STILL, STILL, STILL)
    guidedmorph.correct_phases(noise(3), out=tmp_path)
    with pytest.raises(guidedmorph.InputError, match="is an input"):
        guidedmorph.correct_phases(tmp_path / "phases.seq.nrrd", out=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("guidedmorph.series.storage.write_volume", lambda *_: 1 / 0)
        guidedmorph.correct_phases(noise(2), out=tmp_path)
    assert len(guidedmorph.load_series(tmp_path).phases) == 3
    guidedmorph.correct_phases(noise(2), out=tmp_path)
    assert not list(tmp_path.glob("*-2.*"))


def test_a_series_that_enhances_without_moving_comes_back_unharmed():
    still = breast_series(4, grids=[scan_grid((110, 80, 40), None, (4, -6, 3))] * 3, motion_mm=0)
    series = guidedmorph.correct_phases(still.phases, lesions=still.lesion)
    for corrected, original in zip(series.phases, still.phases, strict=True):
        assert_array_equal(corrected.values, original.values)
    (curve,) = series.report["curves"]
    assert series.verdict == "good" and curve["after"] == curve["before"]
