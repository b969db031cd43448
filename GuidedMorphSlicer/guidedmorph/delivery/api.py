"""The Python interface to DICOM export. Torch is imported only to warp a scan that the result does not hold."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from guidedmorph import inputs
from guidedmorph.api import load
from guidedmorph.delivery import filing
from guidedmorph.delivery.contents import Exportable, contents, has_labels
from guidedmorph.delivery.originals import ScanSource
from guidedmorph.delivery.segments import why_no_seg
from guidedmorph.delivery.writing import FIXED, write_all
from guidedmorph.errors import InputError
from guidedmorph.io import folder
from guidedmorph.io.dicom import check_outside
from guidedmorph.io.files import FilePath, check_writable, replacing, writing
from guidedmorph.quality.conclusion import check_usable
from guidedmorph.series import storage

__all__ = ["Delivery", "export_dicom", "open_result", "why_no_seg"]


@dataclass(frozen=True)
class Delivery:
    files: tuple[Path, ...]
    notes: tuple[str, ...]  # sentences on what was written and what was left out; they name nobody


def export_dicom(
    result: Exportable | FilePath,
    out: FilePath,
    *,
    fixed: ScanSource,
    moving: ScanSource | None = None,
    only: Collection[str] | str | None = None,
    same_patient: bool = False,
) -> Delivery:
    """Write a pair's result, a series or a study as DICOM to `out`, a new folder that appears whole or not at all.

    `fixed` and `moving` are where the result's scans lie: a DICOM folder or file, or a list of them. Each is found
    there by its values, so a folder may hold other series and phases, and `moving` is looked for in `fixed` if it is
    left out. One of a pair may be an image that is not DICOM.
    `only` chooses among "images", "seg" and "rtstruct"; by default, all that the result holds are written.
    `same_patient` vouches for scans whose tags differ or cannot show it; all is then filed under the fixed scan's.
    """
    opened = open_result(result)
    if "decision" in opened.report:
        check_usable(opened.report)
    if opened.report.get("verdict") not in ("good", "review"):
        raise InputError("The registration failed or has no verdict, so it is not exported; register again.")
    parts = _parts(opened, only)
    sides = inputs.listed(fixed), inputs.listed(moving)
    place = _checked_place(out, [source for side in sides for source in side])
    with warnings.catch_warnings(action="ignore"):  # pydicom's and highdicom's quote the patient's tags
        fixed_scan, visits = contents(opened, *sides)
        scans = [scan for visit in visits for scan in visit.scans]
        if not any(scan.instances for scan in (fixed_scan, *scans)):
            raise InputError("No scan is DICOM, so there is no patient to file the result under; give their DICOM.")
        if not same_patient:
            filing.check_one_patient(fixed_scan, scans)
        with replacing(place, "export folder") as draft:  # a series that lacks slices would pass for a whole one
            draft.mkdir()
            notes = tuple(write_all(draft, opened, parts, fixed_scan, visits))
            names = sorted(path.relative_to(draft) for path in draft.rglob("*.dcm"))
            if all(name.parts[0] == FIXED for name in names):
                raise InputError("Nothing that was chosen meets the fixed scan's slices; export the images instead.")
            if place.exists():  # Windows renames nothing over a folder, however empty
                place.rmdir()
    return Delivery(tuple(Path(out, name) for name in names), notes)


def open_result(source: Exportable | FilePath) -> Exportable:
    """A folder that the command line wrote may have its series or study as a subfolder."""
    if isinstance(source, Exportable):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A {type(source).__name__} cannot be exported; give a Result, Series, Study or its folder.")
    places = (Path(source, name) for name in ("", storage.STUDY, storage.SERIES))
    place = next((place for place in places if os.path.isfile(place / folder.REPORT)), Path(source))
    if holds := folder.read_report(place).get("holds"):
        return storage.read_study(place) if holds == storage.STUDY else storage.read_series(place)
    return load(place)


def _parts(result: Exportable, only: Collection[str] | str | None) -> set[str]:
    held = ["images", *["seg"] * has_labels(result), *["rtstruct"] * bool(getattr(result, "fusion", None))]
    parts = set(held if only is None else [only] if isinstance(only, str) else only)
    if not parts or not parts.issubset(held):
        lacking = ", ".join(sorted(parts.difference(held))) or "nothing"
        raise InputError(f"The result cannot be exported as {lacking}; choose from {', '.join(held)}.")
    if "seg" in parts and (reason := why_no_seg()):
        raise InputError(reason)
    return parts


def _checked_place(out: FilePath, sources: Sequence[object]) -> Path:
    place = Path(os.path.realpath(out))
    paths = [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
    one_of_each_folder = {os.path.dirname(path): path for path in paths if os.path.isfile(path)}
    check_outside(place, [*one_of_each_folder.values(), *(path for path in paths if not os.path.isfile(path))])
    with writing("export folder"):
        if place.exists() and (not place.is_dir() or os.listdir(place) or place.samefile(".")):
            raise InputError("The export folder is in use; give a new one, so that no two exports are sent as one.")
    check_writable(place.parent, "export folder")
    return place
