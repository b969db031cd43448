"""Every feature runs on a GPU, simulated or real, and gives the CPU's answer."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from Testing.registration.test_hard_pairs import with_bright_fat
from Testing.training.test_breast import TINY

import guidedmorph
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.volume import Volume
from guidedmorph.mammogram_phantom import mammogram_pair
from guidedmorph.phantom import breast_series, scan_grid
from guidedmorph.presets import PRESETS
from guidedmorph.prostate_phantom import prostate_pair
from guidedmorph.training.purposes import PURPOSES

STORED = Path(__file__).parents[1] / "training" / "stored"
TOLERANCE_MM = 0.05


def assert_same_places(found, expected, points_ras):
    assert np.linalg.norm(found.forward(points_ras) - expected.forward(points_ras), axis=1).max() < TOLERANCE_MM
    there = expected.forward(points_ras)
    assert np.linalg.norm(found.inverse(there) - expected.inverse(there), axis=1).max() < TOLERANCE_MM


def assert_same_scan(found, expected):
    assert np.abs(found.values.astype(float) - expected.values).mean() < 1e-3 * np.ptp(expected.values)


def assert_same_labels(found, expected):
    for ours, theirs in zip(found.layers, expected.layers, strict=True):
        assert (ours.values != theirs.values).sum() <= 0.01 * np.count_nonzero(theirs.values)


def compared(on_a_gpu, pair, **options):
    """The GPU's result, once it is known to be the CPU's."""
    options = {"fixed": pair.fixed, "moving": pair.moving} | options
    if "drive_points" not in options:
        options |= {"fixed_points": pair.fixed_points, "moving_points": pair.moving_points}
    expected = guidedmorph.register(**options, device="cpu")
    found = on_a_gpu(lambda device: guidedmorph.register(**options, device=device))
    assert (found.report["device"], found.verdict) == ("cuda", expected.verdict)
    assert_same_places(found.registration, expected.registration, pair.fixed_points.ras)
    assert_same_scan(found.warped, expected.warped)
    for ours, theirs in zip(found.labels, expected.labels, strict=True):
        assert_same_labels(ours, theirs)
    return found


def ball(grid, centre_ras, radius_mm):
    return Volume((np.linalg.norm(grid.voxel_centres_ras() - centre_ras, axis=-1) < radius_mm).astype(np.uint8), grid)


@pytest.fixture
def short_levels(monkeypatch):
    """Two steps a level pass through the same code as ten."""
    for name, preset in PRESETS.items():
        one, two = (tuple(replace(level, iterations=2) for level in stage) for stage in (preset.stage1, preset.stage2))
        monkeypatch.setitem(PRESETS, name, replace(preset, stage1=one, stage2=two))


@pytest.fixture(scope="module")
def a_result(a_small_pair):
    return guidedmorph.register(a_small_pair.fixed, a_small_pair.moving, device="cpu")


@pytest.fixture(scope="module")
def a_prostate():
    return prostate_pair(small=True)


def test_a_whole_run_with_labels_checks_and_files(on_a_gpu, a_small_pair, tmp_path):
    labels = {"labels": [a_small_pair.moving_dense], "fixed_labels": [a_small_pair.fixed_dense]}
    outputs = ("warped", "displacement", "transforms", "labels", "maps", "html")
    compared(on_a_gpu, a_small_pair, out=tmp_path / "result", outputs=outputs, **labels)


@pytest.mark.usefixtures("short_levels")
@pytest.mark.parametrize("preset", [name for name in PRESETS if name not in ("breast-visits", "prostate")])
@pytest.mark.slow
def test_each_other_preset(on_a_gpu, a_small_pair, preset):
    compared(on_a_gpu, a_small_pair, preset=preset)


@pytest.mark.usefixtures("short_levels")
def test_masks_guidance_and_lesions(on_a_gpu, a_small_pair):
    options = {}
    for side in ("fixed", "moving"):
        scan, points = getattr(a_small_pair, side), getattr(a_small_pair, f"{side}_points")
        options[f"{side}_mask"] = Volume((scan.values > 100).astype(np.uint8), scan.grid)
        options[f"{side}_guidance"] = getattr(a_small_pair, f"{side}_dense")
        options[f"{side}_lesions"] = ball(scan.grid, points.ras[0], 12)
        options[f"{side}_exclusion"] = ball(scan.grid, points.ras[1], 12)
        options[f"{side}_baseline"] = Volume(scan.values // 2, scan.grid)
    assert compared(on_a_gpu, a_small_pair, **options).report["lesions"]


@pytest.mark.usefixtures("short_levels")
def test_driving_points_squared_error_missing_voxels_and_masks_of_the_moving_scan_alone(on_a_gpu, a_small_pair):
    values = a_small_pair.moving.values.astype(np.float32)
    values[:2] = np.nan
    compared(
        on_a_gpu,
        a_small_pair,
        moving=Volume(values, a_small_pair.moving.grid),
        settings=guidedmorph.Settings(similarity="squared-error"),
        moving_mask=Volume((values > 100).astype(np.uint8), a_small_pair.moving.grid),
        moving_guidance=a_small_pair.moving_dense,
        drive_points=[Points(points.ras[:5]) for points in (a_small_pair.fixed_points, a_small_pair.moving_points)],
    )


def test_a_correction(on_a_gpu, a_small_pair, a_result):
    clicked = a_small_pair.fixed_points.ras[:1]
    wanted = a_result.registration.forward(clicked) + np.array([4, 0, 0])
    found = compared(on_a_gpu, a_small_pair, previous=a_result, drive_points=[Points(clicked), Points(wanted)])
    assert np.linalg.norm(found.registration.forward(clicked) - wanted) < 2


@pytest.mark.usefixtures("short_levels")
def test_inverted_contrast(on_a_gpu, a_small_pair):
    found = compared(on_a_gpu, a_small_pair, moving=with_bright_fat(a_small_pair.moving), stop_after="stage1")
    assert found.report["match"]["inverted_contrast"]


@pytest.mark.slow
def test_a_network_with_a_segmenter(on_a_gpu, a_small_pair):
    models = [STORED / "breast-v1.safetensors", STORED / "breast-segmentation-v1.safetensors"]
    found = compared(on_a_gpu, a_small_pair, model=models, refine=False)
    assert len(found.report["models"]) == 2


@pytest.mark.parametrize("inverse", [False, True])
def test_applying_a_result_to_labels(on_a_gpu, a_small_pair, a_result, inverse):
    side = "fixed" if inverse else "moving"
    scan, dense = getattr(a_small_pair, side), getattr(a_small_pair, f"{side}_dense")
    for labels in (dense, Volume((scan.values // 100).astype(np.uint16), scan.grid)):

        def work(device, labels=labels):
            return guidedmorph.apply(a_result, labels, kind="labels", inverse=inverse, device=device)

        assert_same_labels(on_a_gpu(work), work("cpu"))


@pytest.mark.usefixtures("short_levels")
@pytest.mark.slow
def test_a_study_of_two_series(on_a_gpu):
    grids = [scan_grid((48, 36, 18), tilt_degrees=(8, 0, 4))] * 2
    made = [breast_series(1, grids=grids, times_s=(0, 90), visit=visit, lesion_radius_mm=12) for visit in (0, 1)]
    current, prior = (guidedmorph.Visit(each.phases, times_s=each.times_s, lesions=each.lesion) for each in made)

    def work(device):
        return guidedmorph.register_study(current, [prior], device=device, stop_after="stage1")

    found, expected = on_a_gpu(work), work("cpu")
    assert found.verdict == expected.verdict
    for ours, theirs in ((found.current, expected.current), (found.priors[0].series, expected.priors[0].series)):
        assert_same_places(ours.registrations[0], theirs.registrations[0], made[0].landmarks_ras[0])
        assert_same_places(ours.registrations[1], theirs.registrations[1], made[0].landmarks_ras[0])
        assert_same_scan(ours.subtractions[1], theirs.subtractions[1])


@pytest.mark.parametrize("model", [None, STORED / "prostate-v1.safetensors"], ids=["optimiser", "network"])
def test_prostate_fusion(on_a_gpu, a_prostate, model):
    glands = {"fixed_mask": a_prostate.fixed_gland, "moving_mask": a_prostate.moving_gland}
    glands |= {"fixed_guidance": a_prostate.fixed_urethra, "moving_guidance": a_prostate.moving_urethra}
    found = compared(on_a_gpu, a_prostate, preset="prostate", targets=a_prostate.moving_lesions, model=model, **glands)
    assert len(found.report["targets"]) == 2


def test_matching_mammograms(on_a_gpu):
    films = mammogram_pair(512)

    def work(device):
        views = guidedmorph.Mammograms(films.cc, films.mlo, device=device)
        views.pairs()
        best = views.match(films.cc_mass_xy)["candidates"][0]
        return best["x"], best["y"]

    assert_allclose(on_a_gpu(work), work("cpu"), rtol=0, atol=TOLERANCE_MM / films.spacing_mm)


def test_warping_mammograms(on_a_gpu):
    films = mammogram_pair(512)

    def work(device):
        return guidedmorph.warp_views(films.cc, films.mlo, refine=True, device=device).to_mlo(films.cc_mass_xy)

    assert_allclose(on_a_gpu(work), work("cpu"), rtol=0, atol=TOLERANCE_MM / films.spacing_mm)


_LETTERS = {"preprocessing.images": "letters"}
_TINY = {
    "breast": TINY | {"architecture.backbone": "transmorph"},
    "breast-segmentation": {"preprocessing.voxel_mm": 9.0, "preprocessing.patch": [16, 16, 16]},
    "prostate": {"preprocessing.voxels": 16, "preprocessing.voxel_mm": 5.5, "architecture.vit_voxels": 16},
    "mammography": _LETTERS | {"training.pretrained": "", "training.bfloat16": False, "architecture.channels": 4},
    "mammography-dense": _LETTERS | {"preprocessing.pixels": 64, "architecture.channels": [8, 8]},
}


@pytest.fixture(scope="module")
def a_manifest_for(tmp_path_factory):
    @cache
    def made(generator):
        purpose = next(name for name, each in PURPOSES.items() if each.synthetic == generator)
        return guidedmorph.generate(out=tmp_path_factory.mktemp(generator), purpose=purpose, pairs=2)

    return lambda purpose: made(PURPOSES[purpose].synthetic)


@pytest.mark.parametrize("purpose", PURPOSES)
@pytest.mark.slow
def test_a_training_step_in_mixed_precision(on_a_gpu, a_manifest_for, purpose, tmp_path):
    changes = _TINY[purpose] | {"training.batch": 1, "training.test_share": 0.0, "training.validation_share": 0.5}

    def work(device):
        news = []
        options = {"purpose": purpose, "changes": changes, "cache": tmp_path / "cache", "on_progress": news.append}
        guidedmorph.train(a_manifest_for(purpose), out=tmp_path / device, steps=1, device=device, **options)
        return next(each.figures["loss"] for each in news if each.kind == "step")

    assert on_a_gpu(work) == pytest.approx(work("cpu"), rel=0.02)
