"""Prostate fusion, and the outlines from clicks that it starts from."""

# ruff: noqa: B023

from dataclasses import replace
from functools import cache

import numpy as np
import SimpleITK as sitk
from Testing.benchmarks.features.measuring import Row, command
from Testing.benchmarks.outlines import extremes, surface_ras

import guidedmorph
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.volume import Volume, nearest_on
from guidedmorph.io.images import write_volume
from guidedmorph.io.itk import to_itk
from guidedmorph.io.points import write_points
from guidedmorph.prostate_phantom import prostate_pair

SEED = 92


def finer(volume):
    """In ten times the voxels: drawing a phantom of 15 million afresh would take minutes."""
    size = np.round(volume.grid.size * np.cbrt(10))
    step = volume.grid.size / size
    grid = volume.grid.parallel((step - 1) / 2, size, step)
    return Volume(np.ascontiguousarray(nearest_on(grid, volume)), grid)


@cache
def case(size):
    if size != "large":
        return prostate_pair(SEED, small=size == "small")
    usual = case("usual")
    return replace(usual, **{name: finer(item) for name, item in vars(usual).items() if isinstance(item, Volume)})


def on_distance_maps(fixed_gland, moving_gland):
    """The affine step of Slicer's SegmentRegistration, which goes on to a B-spline."""
    glands = [to_itk(gland) for gland in (fixed_gland, moving_gland)]
    start = sitk.CenteredTransformInitializer(*glands, sitk.AffineTransform(3))
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMeanSquares()
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(1, 50_000 / fixed_gland.values.size), SEED)
    method.SetOptimizerAsRegularStepGradientDescent(1.0, 1e-3, 100)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInitialTransform(start)
    return method.Execute(*(sitk.SignedMaurerDistanceMap(gland, False, False, True) for gland in glands))


def fusion(size, folder):
    pair = case(size)
    given = {"fixed_mask": pair.fixed_gland, "moving_mask": pair.moving_gland, "targets": pair.moving_lesions}
    yield Row(
        "Prostate fusion, with two lesions",
        "API",
        lambda: guidedmorph.register(pair.fixed, pair.moving, preset="prostate", **given),
        "SimpleITK, an affine on distance maps",
        lambda: on_distance_maps(pair.fixed_gland, pair.moving_gland),
    )
    for name, volume in (given | {"fixed": pair.fixed, "moving": pair.moving}).items():
        write_volume(folder / f"{name}.nrrd", volume)
    options = [part for name in given for part in (f"--{name.replace('_', '-')}", folder / f"{name}.nrrd")]
    scans, out = (folder / "fixed.nrrd", folder / "moving.nrrd"), ("--out", folder / "result")
    yield Row(
        "Prostate fusion, with two lesions",
        "command",
        command("register", *scans, "--preset", "prostate", *options, *out),
    )


def level_set(scan, centre_ras):
    image = sitk.Cast(to_itk(scan), sitk.sitkFloat32)
    ball = np.linalg.norm(scan.grid.voxel_centres_ras() - centre_ras, axis=-1) - 15
    speed = sitk.Cast(sitk.BoundedReciprocal(sitk.GradientMagnitudeRecursiveGaussian(image, 1.0)), sitk.sitkFloat32)
    return sitk.GeodesicActiveContourLevelSet(
        to_itk(Volume(ball.astype(np.float32), scan.grid)), speed, 0.0, numberOfIterations=100
    )


def outline(size, folder):
    pair, paths = case(size), (folder / "scan.nrrd", folder / "clicks.mrk.json")
    for modality, side in (("mri", "moving"), ("ultrasound", "fixed")):
        scan, name = getattr(pair, side), f"Outline from six clicks, {modality}"
        clicks = Points(extremes(surface_ras(getattr(pair, f"{side}_gland")), np.eye(3)))
        peer = ("SimpleITK, a level set", lambda: level_set(scan, clicks.ras.mean(0))) if size != "large" else ()
        yield Row(name, "API", lambda: guidedmorph.outline_gland(scan, clicks, modality=modality), *peer)
        write_volume(paths[0], scan)
        write_points(paths[1], clicks)
        yield Row(name, "command", command("outline", *paths, "--modality", modality, "--out", folder / "g.seg.nrrd"))


FEATURES = (fusion, outline)
