"""One judge for every tool: it reads an ITK displacement field with SimpleITK and NumPy, and none of the engine."""

import numpy as np
import SimpleITK as sitk
from Testing.benchmarks.cases import Case


def as_transform(field: sitk.Image) -> sitk.Transform:
    return sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))


def scores(case: Case, field: sitk.Image | None, drove_the_fit: str = "") -> dict[str, str]:
    """Without a field, the scans as they lie. Masks are carried by nearest neighbour."""
    transform = sitk.Transform() if field is None else as_transform(field)
    row = {"Mean TRE, mm": "", "95th percentile, mm": ""}
    if (points := case.points_lps) is not None:
        errors = np.linalg.norm([transform.TransformPoint(point) for point in points[:, :3]] - points[:, 3:], axis=1)
        row = dict(zip(row, (f"{errors.mean():.2f}", f"{np.percentile(errors, 95):.2f}"), strict=True))
    overlaps = []
    for name, paths in case.masks.items():
        if name != drove_the_fit:
            fixed, moving = (sitk.ReadImage(path) != 0 for path in paths)
            warped = sitk.Resample(moving, fixed, transform, sitk.sitkNearestNeighbor)
            overlaps.append(f"{name} {dice(sitk.GetArrayFromImage(fixed), sitk.GetArrayFromImage(warped)):.3f}")
    return row | {"Dice": ", ".join(overlaps), "Folded, %": "" if field is None else f"{100 * folded_share(field):.2g}"}


def dice(a: np.ndarray, b: np.ndarray) -> float:
    return 2 * np.count_nonzero(np.logical_and(a, b)) / max(1, np.count_nonzero(a) + np.count_nonzero(b))


def folded_share(field: sitk.Image) -> float:
    """Over the whole field, by central differences."""
    lps_to_ijk = np.linalg.inv(np.reshape(field.GetDirection(), (3, 3)) * field.GetSpacing())
    vectors = sitk.GetArrayViewFromImage(field)
    folded = 0
    for k in range(len(vectors)):
        below, above = max(k - 1, 0), min(k + 1, len(vectors) - 1)
        slopes = *np.gradient(vectors[k], axis=(1, 0)), (vectors[above] - vectors[below]) / (above - below)
        a, b, c = (slope @ lps_to_ijk.T + axis for slope, axis in zip(slopes, np.eye(3), strict=True))
        folded += np.count_nonzero(np.einsum("...c,...c", a, np.cross(b, c)) <= 0)
    return folded / vectors[..., 0].size
