"""Did it grow? The outlined lesions of two visits, paired and measured. The fixed scan is the current visit."""

import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from guidedmorph.geometry import masks
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Registration
from guidedmorph.geometry.volume import Segment, Volume
from guidedmorph.quality import lesions
from guidedmorph.quality.figures import Figures, figure
from guidedmorph.quality.visit import Visit

REACH_MM = 5.0  # how far beyond the larger lesion's radius its partner's centre may land
REACH_OF_SAME_VALUE_MM = 15.0
SAME_GAIN_SIGNAL_RATIO = (0.9, 2.0)  # contrast alone gave 1.2 to 1.4 in three patients
_JACOBIAN_SAMPLES = 1000
_UNCHOSEN_NAME = re.compile(r"((segment|label)[ _]*)?[\d_]*")  # Slicer numbers segments in the order they were drawn


@dataclass(frozen=True, eq=False)
class _Lesion:
    segment: Segment
    centre_ras: Array  # in the fixed scan
    diameter_mm: float
    volume_mm3: float
    enhancement_percent: float
    warp: Figures
    notes: list[str]

    @property
    def chosen_name(self) -> str:
        name = " ".join((self.segment.name or "").casefold().split())
        return "" if _UNCHOSEN_NAME.fullmatch(name) else name


def lesion_table(registration: Registration, current: Visit | None, prior: Visit | None) -> list[Figures]:
    """A row for each current lesion, with its prior partner if it has one, then for each other prior lesion."""
    now = _measured(current, registration, "current") if current else []
    before = _measured(prior, registration, "prior") if prior else []
    partners = _partners(now, before)
    taken = {partner for partner, _ in partners.values()}
    against = "baseline" if any(visit and visit.baseline for visit in (current, prior)) else "surroundings"
    rows = [_row(a, *partners[a], against) if a in partners else _row(a, None, None, against) for a in now]
    rows += [_row(None, b, None, against) for b in before if b not in taken]
    return [{"number": number} | row for number, row in enumerate(rows, 1)]


def _measured(visit: Visit, registration: Registration, which: str) -> list[_Lesion]:
    found = []
    least, most = SAME_GAIN_SIGNAL_RATIO
    same_gain = visit.baseline and least <= lesions.signal_ratio(visit.scan, visit.baseline) <= most
    for segment, mask in masks.lesion_masks(visit.lesions).items():
        inside_ras, around_ras = masks.voxels_ras(mask, _JACOBIAN_SAMPLES), _healthy_surroundings_ras(mask, visit)
        ratio = _warped_over_original(registration, inside_ras, which)
        around = _warped_over_original(registration, masks.thinned(around_ras, _JACOBIAN_SAMPLES), which)
        centre_ras = inside_ras.mean(0, keepdims=True)
        notes = []
        if (parts := lesions.count_parts(mask)) > 1:
            notes.append(f"The {which} outline has {parts} separate parts, and its diameter spans them all.")
        if _is_cut_off(mask, visit.scan):
            notes.append(f"The {which} outline reaches the edge of its scan, so the lesion may be larger.")
        if not visit.baseline:
            enhancement = lesions.contrast_percent(visit.scan, mask, around_ras)
        elif same_gain:
            enhancement = lesions.enhancement_percent(visit.scan, visit.baseline, mask)
        else:
            enhancement = math.nan
            notes.append(f"The {which} baseline is not on its scan's intensity scale, so enhancement is left out.")
        found.append(
            _Lesion(
                segment,
                (centre_ras if which == "current" else registration.inverse(centre_ras))[0],
                lesions.longest_diameter_mm(mask),
                masks.volume_mm3(mask),
                enhancement,
                {"lesion": figure(100 * (ratio - 1)), "against_surroundings": figure(100 * (ratio / around - 1))},
                notes,
            )
        )
    return found


def _healthy_surroundings_ras(mask: Volume, visit: Visit) -> Array:
    around_ras = lesions.surroundings_ras(mask)
    kept = visit.scan.grid.contains(around_ras)
    for layer in visit.lesions.layers:
        kept &= np.nan_to_num(masks.values_at(layer, around_ras)) == 0
    return np.asarray(around_ras[kept])


def _is_cut_off(mask: Volume, scan: Volume) -> bool:
    ijk = scan.grid.to_ijk(masks.voxels_ras(mask, 50_000))
    return bool((ijk < 0.5).any() or (ijk > scan.grid.size - 1.5).any())


def _warped_over_original(registration: Registration, points_ras: Array, which: str) -> float:
    """The volume of some tissue in the warped scan over its volume in the moving scan. The points fill it evenly."""
    if which == "prior" and len(points_ras):
        points_ras = registration.moving_to_fixed(points_ras)
        points_ras = points_ras[np.isfinite(points_ras).all(1)]
    if not len(points_ras):
        return math.nan
    determinants = np.linalg.det(registration.forward.linearised(points_ras)[1])
    if not (determinants > 0).all():
        return math.nan
    return float(np.mean(1 / determinants) if which == "prior" else 1 / determinants.mean())


def _partners(now: list[_Lesion], before: list[_Lesion]) -> dict[_Lesion, tuple[_Lesion, str]]:
    """A name that someone chose is believed anywhere. A value may be a mere order of drawing, so only nearby."""
    names_now, names_before = (Counter(lesion.chosen_name for lesion in side) for side in (now, before))
    candidates = []
    for a in now:
        for b in before:
            name, same_value = a.chosen_name, a.segment.value == b.segment.value
            renamed = name and b.chosen_name and name != b.chosen_name
            if name and name == b.chosen_name and names_now[name] == names_before[name] == 1:
                candidates.append((-1.0, a, b, "name"))
            elif _gap_mm(a, b) <= (REACH_OF_SAME_VALUE_MM if same_value and not renamed else REACH_MM):
                candidates.append((math.dist(a.centre_ras, b.centre_ras), a, b, "value" if same_value else "position"))
    partners: dict[_Lesion, tuple[_Lesion, str]] = {}
    taken = set()
    for _, a, b, how in sorted(candidates, key=lambda candidate: candidate[0]):
        if a not in partners and b not in taken:
            partners[a] = b, how
            taken.add(b)
    return partners


def _gap_mm(a: _Lesion, b: _Lesion) -> float:
    return math.dist(a.centre_ras, b.centre_ras) - max(a.diameter_mm, b.diameter_mm) / 2


def _row(now: _Lesion | None, before: _Lesion | None, paired_by: str | None, against: str) -> Figures:
    present = [lesion for lesion in (now, before) if lesion]
    notes = [note for lesion in present for note in lesion.notes]
    apart_mm = math.dist(now.centre_ras, before.centre_ras) if now and before else math.nan
    if now and before and _gap_mm(now, before) > REACH_MM:
        notes.append(f"The outlines lie {apart_mm:.0f} mm apart after alignment; check that they are one lesion.")

    def compared(measure: str, *, with_percent: bool = True) -> Figures:
        prior, current = (getattr(lesion, measure) if lesion else math.nan for lesion in (before, now))
        figures = {"prior": figure(prior), "current": figure(current), "change": figure(current - prior)}
        return figures | {"change_percent": figure(100 * (current / prior - 1))} if with_percent else figures

    return {
        "name": next((lesion.segment.name for lesion in present if lesion.segment.name), None),
        "outlined_in": "both" if now and before else "current" if now else "prior",
        "paired_by": paired_by,
        "prior_value": int(before.segment.value) if before else None,
        "current_value": int(now.segment.value) if now else None,
        "centres_apart_mm": figure(apart_mm),
        "diameter_mm": compared("diameter_mm"),
        "volume_mm3": compared("volume_mm3"),
        "enhancement_percent": compared("enhancement_percent", with_percent=False),
        "enhancement_against": against,
        "warp_volume_change_percent": {"prior": before.warp if before else None, "current": now.warp if now else None},
        "notes": notes,
    }
