"""Images and what is done with them around a registration: files, masks, carrying, checks, pages and series."""

# ruff: noqa: B023
from functools import cache
from types import SimpleNamespace

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.filters import frangi, threshold_otsu
from Testing.benchmarks.features.measuring import Row, command, script

import guidedmorph
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.sampling import CPU, displacement_lps
from guidedmorph.geometry.volume import Volume
from guidedmorph.inputs import as_scan
from guidedmorph.io.images import write_volume
from guidedmorph.io.itk import image_on, to_itk
from guidedmorph.io.points import write_points
from guidedmorph.io.segmentations import from_label_map
from guidedmorph.io.transforms import to_itk_transform
from guidedmorph.phantom import breast_pair, breast_points, breast_series, scan_grid
from guidedmorph.quality.deformation import jacobian_figures
from guidedmorph.quality.lesion_table import lesion_table
from guidedmorph.quality.overlap import overlaps
from guidedmorph.quality.tre import target_errors
from guidedmorph.quality.visit import Visit
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.field import Field
from guidedmorph.registration.guidance import ridge_mask
from guidedmorph.registration.inverse import both_ways
from guidedmorph.registration.pair import Pair
from guidedmorph.registration.scan import Scan

SEED = 91
GRIDS = {"small": scan_grid((112, 96, 44)), "usual": scan_grid((256, 192, 96)), "large": scan_grid((552, 414, 207))}
POINTS = {"small": 10, "usual": 1000, "large": 10_000}
LABELS = 50

_READ_FIELD = """
import sys, SimpleITK as sitk
field = sitk.ReadImage(sys.argv[1] + "/displacement.nrrd", sitk.sitkVectorFloat64)
grid = field.GetOrigin(), field.GetSpacing(), field.GetDirection()
size, transform = field.GetSize(), sitk.DisplacementFieldTransform(field)
"""
_RESAMPLE = """
warped = sitk.Resample(sitk.ReadImage(sys.argv[2]), size, transform, getattr(sitk, sys.argv[4]), *grid)
sitk.WriteImage(warped, sys.argv[3])
"""
_MOVE_POINTS = """
import csv, sys, SimpleITK as sitk
transform = sitk.ReadTransform(sys.argv[1] + "/transform-inverse.h5")
rows = [row for row in csv.reader(open(sys.argv[2])) if row[0][0] != "#"]
csv.writer(open(sys.argv[3], "w")).writerows(transform.TransformPoint([float(x) for x in row[1:4]]) for row in rows)
"""


def scanned_on(grid, volume):
    """A phantom in other voxels, with noise of their own: drawing a large one afresh would take minutes."""
    values = sitk.GetArrayFromImage(sitk.Resample(to_itk(volume), to_itk(Volume(np.zeros(grid.shape, "u1"), grid))))
    return Volume(values.astype(np.int16) + np.random.default_rng(SEED).integers(0, 9, grid.shape, np.int16), grid)


def balls(grid, centres_ras, radius_mm=7):
    values = np.zeros(grid.shape, np.uint8)
    for value, centre_ras in enumerate(centres_ras, 1):
        box = grid.cropped_around(centre_ras + 2 * radius_mm * np.array([[-1] * 3, [1] * 3]))
        within = tuple(slice(round(at[0]), round(at[-1]) + 1) for at in box.indices_in(grid))
        values[within][np.linalg.norm(box.voxel_centres_ras() - centre_ras, axis=-1) < radius_mm] = value
    return Volume(values, grid)


@cache
def case(size):
    """A pair with 50 round labels in each scan, and its result."""
    pair, grid = breast_pair(SEED), GRIDS[size]
    fixed, moving = scanned_on(grid, pair.fixed), scanned_on(grid, pair.moving)
    sites_ras = breast_points(np.random.default_rng(SEED), 3 * POINTS["large"])
    fixed_ras, moving_ras = sites_ras[: POINTS[size]], pair.fixed_to_moving(sites_ras[: POINTS[size]])
    result = guidedmorph.register(fixed, moving, warp=False)
    return SimpleNamespace(
        fixed=fixed,
        moving=moving,
        fixed_labels=balls(grid, sites_ras[:LABELS]),
        moving_labels=balls(grid, pair.fixed_to_moving(sites_ras[:LABELS])),
        fixed_points=Points(fixed_ras),
        moving_points=Points(moving_ras),
        result=result,
        forward=result.registration.forward,
    )


def itk_field(transform):
    return image_on(transform.grid, displacement_lps(transform).astype(float))


def files(size, folder):
    scan = case(size).moving
    image = to_itk(scan)
    for suffix in (".nrrd", ".nii.gz"):
        path = folder / f"scan{suffix}"
        yield Row(
            f"Write {suffix}",
            "API",
            lambda: write_volume(path, scan),
            "SimpleITK",
            lambda: sitk.WriteImage(image, path),
        )
        yield Row(
            f"Read {suffix}",
            "API",
            lambda: as_scan(path, "scan"),
            "SimpleITK, to an array",
            lambda: sitk.GetArrayFromImage(sitk.ReadImage(path)),
        )


def masks(size, folder):
    found = case(size)

    def otsu():
        for scan in (found.fixed, found.moving):
            ndimage.binary_fill_holes(scan.values > threshold_otsu(scan.values))

    pair = Pair(found.fixed, found.moving)
    yield Row("Scaling and breast mask", "API", lambda: Comparison(pair, True, CPU).region(3), "Otsu, filled", otsu)
    if size != "usual":  # Frangi's cost follows the anatomy, not the matrix
        return
    image = Scan(found.fixed, CPU).level(2)
    yield Row(
        "Frangi at 2 mm",
        "API",
        lambda: ridge_mask(image, image.known_share().values, 1, 95),
        "scikit-image",
        lambda: frangi(image.values.numpy(), sigmas=[1], black_ridges=False),
    )


def labels(size, folder):
    """SciPy is timed on one side of one label, of the 50 that it would have to do."""
    found = case(size)
    layer, grid = found.moving_labels, found.moving_labels.grid
    segmentation = from_label_map(layer, "labels")
    yield Row(
        f"{LABELS} labels by signed distance",
        "API",
        lambda: guidedmorph.carry(found.result.registration, segmentation),
        "SciPy's distance transform, for one label",
        lambda: ndimage.distance_transform_edt(layer.values != 1, grid.spacing_mm[::-1]),
    )


def inverse(size, folder):
    found = case(size)
    forward, field = found.forward, Field.from_ras(found.forward.field, CPU)
    dense = itk_field(forward) if size == "small" else None
    yield Row(
        "Inverse, with the proof of no folds",
        "API",
        lambda: both_ways(forward.affine_ras, field, forward.grid, found.moving.grid),
        "SimpleITK" if dense else "",
        (lambda: sitk.InvertDisplacementField(dense)) if dense else None,
    )


def apply(size, folder):
    """SimpleITK gets the dense field, through which it resamples several times as fast as through the spline."""
    found, place = case(size), folder / "result"
    result = guidedmorph.register(found.fixed, found.moving, outputs="displacement transforms", out=place)
    dense = sitk.DisplacementFieldTransform(itk_field(result.registration.forward))
    given, out = folder / "in.nrrd", folder / "out.nrrd"
    for name, item, rule in (
        ("a scan", found.moving, "sitkLinear"),
        ("labels", found.moving_labels, "sitkLabelLinear"),
    ):
        image, peer = to_itk(item), f"SimpleITK, {rule}"
        write_volume(given, item)
        has_peer = size != "large" or rule == "sitkLinear"  # the other would take half a minute
        yield Row(
            f"apply to {name}",
            "API",
            lambda: guidedmorph.apply(result, image),
            peer * has_peer,
            (lambda: sitk.Resample(image, dense, getattr(sitk, rule))) if has_peer else None,
        )
        yield Row(
            f"apply to {name}",
            "command",
            command("apply", place, given, "--out", out),
            peer * has_peer,
            script(_READ_FIELD + _RESAMPLE, place, given, out, rule) if has_peer else None,
        )
    points, back = found.moving_points, to_itk_transform(result.registration.inverse)
    name, given, out = f"apply to {len(points.ras)} points", folder / "in.fcsv", folder / "out.fcsv"
    write_points(given, points)
    yield Row(
        name,
        "API",
        lambda: guidedmorph.apply(result, points),
        "SimpleITK, approximate inverse",
        lambda: [back.TransformPoint(point) for point in (points.ras * (-1, -1, 1)).tolist()],
    )
    yield Row(
        name,
        "command",
        command("apply", place, given, "--out", out),
        "SimpleITK, approximate inverse",
        script(_MOVE_POINTS, place, given, out),
    )


def checks(size, folder):
    found = case(size)
    registration, grid = found.result.registration, found.fixed.grid
    fixed, moving = (from_label_map(layer, "labels") for layer in (found.fixed_labels, found.moving_labels))
    warped = guidedmorph.carry(registration, moving)

    def one_overlap():
        a, b = (labels.layers[0].values == 1 for labels in (fixed, warped))
        a_mm, b_mm = (np.argwhere(mask & ~ndimage.binary_erosion(mask)) * grid.spacing_mm[::-1] for mask in (a, b))
        return (a & b).sum() / (a.sum() + b.sum()), KDTree(a_mm).query(b_mm), KDTree(b_mm).query(a_mm)

    yield Row(
        f"Dice and HD95 of {LABELS} labels, before and after",
        "API",
        lambda: overlaps(fixed, moving, warped, grid),
        "SciPy, for one label after",
        one_overlap,
    )
    forward, points = to_itk_transform(found.forward), (found.fixed_points.ras * (-1, -1, 1)).tolist()
    yield Row(
        f"TRE of {len(points)} pairs",
        "API",
        lambda: target_errors(registration, found.fixed_points, found.moving_points),
        "SimpleITK, moving the points",
        lambda: [forward.TransformPoint(point) for point in points],
    )
    dense, region = itk_field(found.forward), Volume(np.ones((8, 8, 8), bool), grid.coarsened(np.inf, at_least=8))
    yield Row(
        "Jacobian",
        "API",
        lambda: jacobian_figures(found.forward, region),
        "SimpleITK",
        lambda: sitk.DisplacementFieldJacobianDeterminant(dense),
    )
    visits = Visit(found.fixed, fixed), Visit(found.moving, moving)

    def shapes():
        for layer in (found.fixed_labels, found.moving_labels):
            statistics = sitk.LabelShapeStatisticsImageFilter()
            statistics.ComputeFeretDiameterOn()
            statistics.Execute(to_itk(layer))

    yield Row(
        f"Table of {LABELS} lesions", "API", lambda: lesion_table(registration, *visits), "SimpleITK, sizes", shapes
    )


def page(size, folder):
    found, out = case(size), folder / "page.html"
    yield Row("HTML report", "API", lambda: guidedmorph.write_page(found.result, found.fixed, found.moving, out))
    paths = _written(folder, "scan", (found.fixed, found.moving))
    guidedmorph.register(*paths, outputs="none", out=folder / "result")
    yield Row("HTML report", "command", command("report", folder / "result", *paths, "--out", out))


@cache
def _visits():
    return [breast_series(SEED, visit=visit) for visit in range(2)]


def series(size, folder):
    """A series stands beside the registrations that it cannot do without."""
    current, prior = ([scanned_on(GRIDS[size], phase) for phase in visit.phases] for visit in _visits())

    def pairs():
        for phase in current[1:]:
            guidedmorph.register(current[0], phase, preset="breast-phases")

    yield Row("DCE series of 3", "API", lambda: guidedmorph.correct_phases(current), "2 pairs", pairs)
    paths = _written(folder, "phase", current)
    yield Row(
        "DCE series of 3", "command", command("register", *paths, "--preset", "breast-phases", "--out", folder / "s")
    )
    yield Row("Study of 2 series", "API", lambda: guidedmorph.register_study(current, [prior]))
    earlier = _written(folder, "prior", prior)
    later = ("--fixed-phases", *paths[1:], "--moving-phases", *earlier[1:])
    if size != "large":  # it writes several gigabytes
        yield Row(
            "Study of 2 series", "command", command("register", paths[0], earlier[0], *later, "--out", folder / "t")
        )


def refusals(size, folder):
    """A refusal should not wait for the other scan to be read."""
    (fixed,), out = _written(folder, "scan", [case(size).fixed], ".nii.gz"), ("--out", folder / "result")
    (folder / "broken.nrrd").write_bytes(b"NRRD0004\ntype:")
    if size == "small":
        yield Row("--help", "command", command("--help"), "Starting Python", script(""))
    yield Row("Refusing a missing file", "command", command("register", fixed, folder / "none.nrrd", *out, status=2))
    yield Row(
        "Refusing a damaged file",
        "command",
        command("register", fixed, folder / "broken.nrrd", *out, status=2),
        "Importing SimpleITK",
        script("import SimpleITK"),
    )


def _written(folder, stem, scans, suffix=".nrrd"):
    paths = [folder / f"{stem}{number}{suffix}" for number in range(len(scans))]
    for path, scan in zip(paths, scans, strict=True):
        write_volume(path, scan)
    return paths


FEATURES = (files, masks, labels, inverse, apply, checks, page, series, refusals)
