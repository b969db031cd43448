"""Where each target lands in the ultrasound and each core in the MRI, and how far to trust that."""

import numpy as np

from guidedmorph.geometry.masks import values_at, volume_mm3, voxels_ras
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Registration
from guidedmorph.geometry.volume import Volume
from guidedmorph.quality import target_flags as flag
from guidedmorph.quality.figures import Figures, figure
from guidedmorph.targets.types import Fusion, Target

_LESION_SAMPLES, _GLAND_SAMPLES = 400, 10_000
_NOTABLE_SHARE = 0.05
_MOST_ROUND_TRIP_MM = 2.0
_MOST_GAP_MM = 7.0


def target_rows(registration: Registration, fusion: Fusion) -> list[Figures]:
    """Numbered from 1 and not named, since a name may identify a patient."""
    return [
        {"number": number} | _target_row(registration, fusion, target)
        for number, target in enumerate(fusion.targets, 1)
    ]


def core_rows(registration: Registration, fusion: Fusion) -> list[Figures]:
    rows = []
    for number, core_ras in enumerate(fusion.cores.ras if fusion.cores else (), 1):
        row = {"number": number, "kind": "core", "fixed_ras": _position(core_ras), "moving_ras": None}
        if np.isfinite(core_ras).all():
            moving_ras = registration.fixed_to_moving(core_ras[None])
            row["moving_ras"] = _position(moving_ras[0])
            rows.append(row | _trust(registration, fusion, core_ras[None], moving_ras))
        else:
            rows.append(row | _unmapped())
    return rows


def _target_row(registration: Registration, fusion: Fusion, target: Target) -> Figures:
    lesion = target.moving_lesion
    row = {
        "kind": "lesion" if lesion else "point",
        "moving_ras": _position(target.moving_ras),
        "moving_volume_mm3": figure(volume_mm3(lesion)) if lesion else None,
    }
    moving_ras = voxels_ras(lesion, _LESION_SAMPLES) if lesion else target.moving_ras[None]
    if np.isfinite(moving_ras).all():
        centre_ras, *_ = found = registration.moving_to_fixed(np.vstack([target.moving_ras, moving_ras]))
        if np.isfinite(found).all():
            return row | {"fixed_ras": _position(centre_ras)} | _trust(registration, fusion, found[1:], moving_ras)
    return row | {"fixed_ras": None} | _unmapped()


def _trust(registration: Registration, fusion: Fusion, fixed_ras: Array, moving_ras: Array) -> Figures:
    """From the same points (N, 3) in both scans. A lesion is given the worst margin and round trip of any part."""
    determinants = np.linalg.det(registration.forward.linearised(fixed_ras)[1])
    round_trip_mm = np.linalg.norm(registration.forward(registration.inverse(moving_ras)) - moving_ras, axis=1).max()
    margin_mm = values_at(fusion.margin_mm, fixed_ras).max() if fusion.margin_mm else np.nan
    gland, unseen = fusion.moving_gland, _share_outside(fusion.view, fixed_ras)
    beyond = _share_outside(gland, moving_ras) if gland else 0.0
    flags = {
        flag.NOT_MAPPABLE: determinants.min() <= 0 or round_trip_mm > _MOST_ROUND_TRIP_MM,
        flag.OUTSIDE_VIEW: unseen > 1 - _NOTABLE_SHARE,
        flag.PARTLY_OUTSIDE_VIEW: _NOTABLE_SHARE <= unseen <= 1 - _NOTABLE_SHARE,
        flag.OUTSIDE_GLAND: beyond > 0.5,
        flag.FAR_FROM_GLAND: gland and beyond == 1 and _gap_mm(gland, moving_ras) > _MOST_GAP_MM,
        flag.NO_MARGIN: not np.isfinite(margin_mm),
    }
    return {
        "volume_change_percent": figure(100 * (np.mean(1 / determinants) - 1)) if determinants.min() > 0 else None,
        "margin_mm": figure(margin_mm),
        "round_trip_mm": figure(round_trip_mm),
        "flags": [name for name, holds in flags.items() if holds],
    }


def _unmapped() -> Figures:
    return {"volume_change_percent": None, "margin_mm": None, "round_trip_mm": None, "flags": [flag.NOT_MAPPABLE]}


def _share_outside(mask: Volume, points_ras: Array) -> float:
    return float(1 - np.mean(values_at(mask, points_ras) > 0))


def _gap_mm(mask: Volume, points_ras: Array) -> float:
    inside_ras = voxels_ras(mask, _GLAND_SAMPLES)
    return min(float(np.linalg.norm(inside_ras - point_ras, axis=1).min()) for point_ras in points_ras)


def _position(point_ras: Array) -> list[float | None] | None:
    return [figure(value) for value in point_ras] if np.isfinite(point_ras).all() else None
