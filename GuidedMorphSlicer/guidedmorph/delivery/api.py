"""The Python interface to DICOM export. Torch is imported only to warp a scan that the result does not hold."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guidedmorph import __version__, inputs
from guidedmorph.api import load
from guidedmorph.delivery import filing, segments
from guidedmorph.delivery.encoding import as_text
from guidedmorph.delivery.images import Derivation, Phase, write_images
from guidedmorph.delivery.originals import Originals, ScanSource
from guidedmorph.delivery.scans import Scan, reindexed
from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Segmentation
from guidedmorph.io import folder
from guidedmorph.io.files import FilePath, check_writable, is_among, writing
from guidedmorph.io.previous import scan_checksum
from guidedmorph.quality.conclusion import check_usable
from guidedmorph.result import Result
from guidedmorph.series import storage
from guidedmorph.series.types import Series

PARTS = ("images", "seg", "rtstruct")
FIXED, WARPED, LABELS, STRUCTURES = "fixed", "warped", "labels-{}.dcm", "structures.dcm"

_FIRST_NUMBER = 9000  # of our series: after any scanner's


@dataclass(frozen=True)
class Delivery:
    files: tuple[Path, ...]
    notes: tuple[str, ...]  # sentences on what was written and what was left out; they name nobody


def export_dicom(
    result: Result | Series | FilePath,
    out: FilePath,
    *,
    fixed: ScanSource,
    moving: ScanSource | None = None,
    only: Collection[str] | str | None = None,
    same_patient: bool = False,
) -> Delivery:
    """Write a result as DICOM to `out`, a new or empty folder that appears whole or not at all.

    `fixed` and `moving` are where the result's scans lie: a DICOM folder or file, or a list of them. Each is found
    there by its values, so a folder may hold other series and phases, and `moving` is looked for in `fixed` if it is
    left out. One of the two may be an image that is not DICOM. A corrected series needs `fixed` alone.
    `only` chooses among "images", "seg" and "rtstruct"; by default, all that the result holds are written.
    `same_patient` vouches for scans whose tags differ or cannot show it; all is then filed under the fixed scan's.
    """
    opened = open_result(result)
    _check_standing(opened.report)
    parts = _parts(opened, only)
    sources = [*inputs.listed(fixed), *inputs.listed(moving)]
    place = _checked_place(out, [source for source in sources if isinstance(source, str | os.PathLike)])
    with warnings.catch_warnings(action="ignore"):  # pydicom's and highdicom's quote the patient's tags
        fixed_scan, moving_scans = _scans(opened, fixed, moving)
        if not any(scan.instances for scan in (fixed_scan, *moving_scans)):
            raise InputError("No scan is DICOM, so there is no patient to file the result under; give their DICOM.")
        if not same_patient:
            filing.check_one_patient(fixed_scan, moving_scans)
        with _appearing(place) as draft:
            notes = _write(draft, opened, parts, fixed_scan, moving_scans)
            names = sorted(path.relative_to(draft) for path in draft.rglob("*.dcm"))
            if not any(name.parts[0] != FIXED for name in names):
                raise InputError("Nothing that was chosen meets the fixed scan's slices; export the images instead.")
    return Delivery(tuple(Path(out, name) for name in names), tuple(notes))


def why_no_seg() -> str | None:
    """Why this Python cannot write a SEG, and what to do; or None."""
    return segments.obstacle()


def open_result(source: Result | Series | FilePath) -> Result | Series:
    if isinstance(source, Result | Series):
        return source
    if isinstance(source, str | os.PathLike):
        place = Path(source)
        if not (place / folder.REPORT).exists() and (place / storage.SERIES).is_dir():
            place /= storage.SERIES
        if (holds := folder.read_report(place).get("holds")) != storage.STUDY:
            return storage.read_series(place) if holds else load(place)
    raise InputError("Only a pair's result or a corrected series can be exported as DICOM; give one of those.")


def _check_standing(report: dict[str, Any]) -> None:
    if "decision" in report:
        check_usable(report)
    if report.get("verdict") not in ("good", "review"):
        raise InputError("The registration failed or has no verdict, so it is not exported; register again.")


def _parts(result: Result | Series, only: Collection[str] | str | None) -> set[str]:
    held = {"images"}
    if isinstance(result, Result):
        held |= {part for part, content in (("seg", result.labels), ("rtstruct", result.fusion)) if content}
    parts = held if only is None else {only} if isinstance(only, str) else set(only)
    if not parts or not parts <= held:
        choices = ", ".join(part for part in PARTS if part in held)
        raise InputError(
            f"The result cannot be exported as {', '.join(sorted(parts - held)) or 'nothing'}; choose from {choices}."
        )
    if "seg" in parts and (reason := why_no_seg()):
        raise InputError(reason)
    return parts


def _checked_place(out: FilePath, sources: Sequence[FilePath]) -> Path:
    place = Path(os.path.realpath(out))
    if is_among(place, sources):
        raise InputError("The export folder is an input or lies within one; choose a folder elsewhere.")
    with writing("export folder"):
        if place.exists() and (not place.is_dir() or os.listdir(place) or place.samefile(".")):
            raise InputError("The export folder is in use; give a new one, so that no two exports are sent as one.")
    check_writable(place.parent, "export folder")
    return place


@contextmanager
def _appearing(place: Path) -> Iterator[Path]:
    """One rename publishes the folder, since a series that lacks slices would pass for a whole one."""
    with writing("export folder"):
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".guidedmorph-", dir=place.parent) as hidden:
            draft = Path(hidden, "draft")
            draft.mkdir()
            yield draft
            if place.exists():
                place.rmdir()
            draft.rename(place)


def _scans(result: Result | Series, fixed: ScanSource, moving: ScanSource | None) -> tuple[Scan, list[Scan]]:
    """The fixed scan, and the scan that each warped volume comes from."""
    if isinstance(result, Series):
        originals = Originals([*inputs.listed(fixed), *inputs.listed(moving)], "series")
        scans = []
        for phase, (registration, report) in enumerate(zip(result.registrations, result.report["phases"], strict=True)):
            checksum = _checksum(report, "moving") if report else scan_checksum(result.phases[phase])
            scans.append(originals.find(registration.inverse.grid, checksum, f"phase {phase}"))
        return scans[result.reference], scans
    forward, inverse = result.registration.forward, result.registration.inverse
    originals = Originals(inputs.listed(fixed), "fixed scan", is_ultrasound=bool(result.fusion))
    fixed_scan = originals.find(forward.grid, _checksum(result.report, "fixed"), "fixed scan")
    if moving is not None:
        originals = Originals(inputs.listed(moving), "moving scan")
    return fixed_scan, [originals.find(inverse.grid, _checksum(result.report, "moving"), "moving scan")]


def _checksum(report: dict[str, Any], side: str) -> int:
    if side not in report.get("scan_checksums", {}):
        raise InputError("The result does not record which scans it was made from; register them again, then export.")
    return int(report["scan_checksums"][side])


def _write(draft: Path, result: Result | Series, parts: set[str], fixed: Scan, moving: list[Scan]) -> list[str]:
    report, notes, base = result.report, [], fixed
    standing = ", ".join(filter(None, (report["verdict"], report.get("decision"))))
    caution = "" if standing in ("good", "good, accepted") else f" [{standing}]"
    about = " ".join(
        [f"GuidedMorph {__version__}, not validated for clinical use. Verdict: {standing}.", *report["reasons"]]
    )

    def derivation(number: int, title: str, what: str) -> Derivation:
        return Derivation(_FIRST_NUMBER + number, as_text(title, 64, caution), as_text(f"{what} {about}", 1024))

    if reason := filing.why_not_a_base(fixed):
        description = "The fixed scan of a registration, with the geometry that it was registered in."
        copy = Derivation(_FIRST_NUMBER, as_text(f"As registered{_named(fixed)}"), description, ())
        base = write_images(draft / FIXED, [Phase(fixed.volume, fixed)], filing.in_a_new_frame(fixed, moving[0]), copy)
        notes.append(f"The fixed scan {reason}. All lies on its copy in {FIXED}/, which must be sent too.")
    if "images" in parts:
        phases = _phases(result, moving)
        title = "Motion corrected" if isinstance(result, Series) else f"Warped{_dated(moving[0])}"
        what = "Deformed and resampled: do not measure sizes or volumes on it."
        write_images(draft / WARPED, phases, base, derivation(1, title + _named(moving[0]), what))
        notes.append(f"{WARPED}/ holds a derived series of {len(phases) * base.grid.shape[0]} images.")
    if isinstance(result, Series):
        return notes
    if "rtstruct" in parts and result.fusion:
        from guidedmorph.delivery.structures import structures_of, write_structures  # SciPy is slow to load

        structures, left_out = structures_of(result.registration.forward.grid, result.fusion, report)
        what = "Targets of the MRI on the ultrasound, with error margins."
        notes += left_out + write_structures(draft / STRUCTURES, structures, base, derivation(2, "MRI targets", what))
    for number, labels in enumerate(result.labels if "seg" in parts else (), 1):
        _check_on_scan(labels, base)
        what = "Carried from another scan by a deformation: do not measure sizes or volumes on it."
        made = derivation(2 + number, f"Warped labels {number}{_dated(moving[0])}", what)
        if segments.write_segments(draft / LABELS.format(number), labels, base, made):
            notes.append(f"{LABELS.format(number)} is a SEG of {len(labels.segments)} segments.")
        else:
            notes.append(f"Label map {number} is empty on the fixed scan, and is left out.")
    return notes


def _phases(result: Result | Series, scans: list[Scan]) -> list[Phase]:
    if isinstance(result, Series):
        times_s = result.times_s or [None] * len(scans)
        forwards = [registration.forward for registration in result.registrations]
        phases = list(map(Phase, result.phases, scans, forwards, times_s))
        return sorted(phases, key=lambda phase: phase.time_s or 0)
    forward, warped = result.registration.forward, result.warped
    if warped is None or not warped.grid.matches(forward.grid):
        from guidedmorph.geometry.sampling import warp_volume

        warped = warp_volume(reindexed(scans[0].volume, result.registration.inverse.grid), forward)
    return [Phase(warped, scans[0], forward)]


def _check_on_scan(labels: Segmentation, base: Scan) -> None:
    if not all(layer.grid.lies_on(base.grid) for layer in labels.layers):
        raise InputError("A label map of the result is not on the fixed scan's voxels; save it on that scan's grid.")


def _dated(scan: Scan) -> str:
    """A prior that is filed in today's study must not pass for today's scan."""
    day = str(scan.tags.get("StudyDate") or "")
    return f" from {day[:4]}-{day[4:6]}-{day[6:]}" if len(day) == 8 else ""


def _named(scan: Scan) -> str:
    return f": {name}" if (name := scan.tags.get("SeriesDescription")) else ""
