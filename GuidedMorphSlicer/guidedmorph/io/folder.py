"""The folder that holds a result, and replacing that result so that no kill leaves half of each.

A new result is written into a hidden folder, which is renamed once it is whole. From then on the swap can be
finished by whoever opens the folder next. The earlier files all leave before any new one arrives, and the report
leaves first and arrives last: a folder with a report always holds one whole result. An earlier prostate result
is not discarded, but becomes a numbered subfolder.
"""

import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from guidedmorph.errors import InputError
from guidedmorph.io.dicom import check_outside
from guidedmorph.io.files import FilePath, check_format_version, check_writable, is_among, read_json, writing

REPORT = "report.json"
REGISTRATION = "result.npz"
TRANSFORM = "transform.h5"
INVERSE_TRANSFORM = "transform-inverse.h5"
DISPLACEMENT = "displacement.nrrd"
WARPED = "warped.nrrd"
LABELS = "warped-labels-"
UNMATCHED = "not-matched.seg.nrrd"
DOUBT = "doubt.nrrd"
LESIONS = "lesions.csv"
FUSION = "fusion.npz"
CORRECTED = "ultrasound-corrected.nrrd"
PAGE = "report.html"
EARLIER = "earlier-"
ALWAYS_WRITTEN = (REPORT, REGISTRATION)

REPORT_FORMAT = "guidedmorph-report"
REPORT_VERSION = 1

_NAMES = {*ALWAYS_WRITTEN, TRANSFORM, INVERSE_TRANSFORM, DISPLACEMENT, WARPED, PAGE}
_NAMES |= {UNMATCHED, DOUBT, LESIONS, FUSION, CORRECTED}
_PLAIN_NAME = re.compile(r"\w[\w.-]*")
_EXPORT = re.compile(r"(gland|targets|cores)\.(csv|seg\.nrrd)|(gland-(ultrasound|mri)|target-\d+(-margin)?)\.stl")
_PAGE_FOOTER = b"<footer>Page written by GuidedMorph"
_DRAFT = ".guidedmorph-draft-"
_READY = ".guidedmorph-ready"
_LEAVING = "leaving.json"


def read_report(folder: Path) -> dict[str, Any]:
    finish_swap(folder)
    if not os.path.isfile(folder / REPORT):
        raise InputError(f"The result folder holds no {REPORT}; give {_where_a_result_is(folder)}.")
    report = read_json(folder / REPORT, "result's report")
    if report.get("format") != REPORT_FORMAT or not isinstance(report.get("files"), list):
        raise InputError(
            f"The result folder's {REPORT} is not a registration's; give the folder that one was written to."
        )
    check_format_version(report.get("format_version"), REPORT_VERSION, "result's report")
    return report


def _where_a_result_is(folder: Path) -> str:
    """Any other name than a phase's is a file's or a row's, which may identify a patient."""
    within = sorted(path.parent.name for path in folder.glob(f"*/{REPORT}"))
    if phases := [name for name in within if re.fullmatch(r"phase-\d+", name)]:
        return f"the folder of one phase within it, such as {phases[0]}"
    return "the folder of one pair within it" if within else "the folder that a registration was written to"


def read_pair_report(folder: Path) -> dict[str, Any]:
    report = read_report(folder)
    if "holds" in report:
        raise InputError("The result folder holds a whole series or study; give the result of one phase or one prior.")
    return report


def write_report(folder: Path, report: dict[str, Any]) -> None:
    (folder / REPORT).write_text(json.dumps(report, indent=2, allow_nan=False) + "\n", "utf-8")


def listed_files(report: dict[str, Any]) -> list[str]:
    """The result's own files, the report first. A name that points elsewhere is never followed."""
    return [REPORT, *(name for name in report["files"] if name != REPORT and _PLAIN_NAME.fullmatch(str(name)))]


def export_names(target_count: int, has_cores: bool) -> list[str]:
    """Every file that a prostate result's export may hold."""
    names = ["gland.csv", "gland.seg.nrrd", "gland-ultrasound.stl", "gland-mri.stl", *["cores.csv"] * has_cores]
    names += ["targets.csv", "targets.seg.nrrd"] * bool(target_count)
    return names + [f"target-{n + 1}{part}.stl" for n in range(target_count) for part in ("", "-margin")]


def is_export(name: str) -> bool:
    """Whether the file is one of those that hold a prostate result's targets and glands for other programs."""
    return bool(_EXPORT.fullmatch(name))


def is_result_name(name: str) -> bool:
    """Whether a result may have a file of this name."""
    return name in _NAMES or name.startswith(LABELS) or is_export(name)


def has_page(folder: Path) -> bool:
    """One that was saved there later is not listed, but is just as much about this result and no other."""
    try:
        return _PAGE_FOOTER in (folder / PAGE).read_bytes()
    except OSError:
        return False


def checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())


def check_output_folder(folder: Path, names: Iterable[str], inputs: Sequence[FilePath], needed_bytes: int) -> None:
    """Refuse a folder that cannot take these files, or only at the cost of an input or of someone else's file."""
    check_outside(folder, inputs)
    nearest = check_writable(folder, "output folder")
    if shutil.disk_usage(nearest).free < needed_bytes:
        raise InputError(f"The output folder's disk lacks the {needed_bytes // 10**6 + 1} MB needed; free some space.")
    for name in _files_to_replace(folder, names):
        if is_among(folder / name, inputs):
            raise InputError(f"The output folder's {name} is an input and would be replaced; choose another folder.")


@contextmanager
def replacing_result(folder: Path) -> Iterator[Path]:
    """Give an empty folder, whose files take the earlier result's place once all have been written."""
    with _swapping(folder, lambda name: True) as draft:
        yield draft


@contextmanager
def amending_result(folder: Path, report: dict[str, Any]) -> Iterator[Path]:
    """Give an empty folder for a result's new exports, which replace the old ones together with this report."""
    with _swapping(folder, lambda name: name == REPORT or is_export(name)) as draft:
        yield draft
        exports = {name: checksum(draft / name) for name in sorted(os.listdir(draft))}
        report["files"] = [*(name for name in report["files"] if not is_export(name)), *exports]
        report["label_checksums"] = {n: c for n, c in report["label_checksums"].items() if not is_export(n)} | exports
        write_report(draft, report)


@contextmanager
def _swapping(folder: Path, leaves: Callable[[str], bool]) -> Iterator[Path]:
    with writing("output folder"):
        folder.mkdir(parents=True, exist_ok=True)
        remove_drafts(folder)
        draft = Path(tempfile.mkdtemp(prefix=_DRAFT, dir=folder))
        try:
            (draft / "old").mkdir()
            (draft / "new").mkdir()
            yield draft / "new"
            leaving = filter(leaves, _files_to_replace(folder, os.listdir(draft / "new")))
            (draft / _LEAVING).write_text(json.dumps(list(leaving)))
            draft.rename(folder / _READY)
            finish_swap(folder)
        except BaseException:
            _discard(draft)
            finish_swap(folder)  # an interrupt in the middle of the swap
            raise


def remove_drafts(folder: Path) -> None:
    """Of runs that were killed."""
    for abandoned in list(folder.glob(f"{_DRAFT}*")):
        _discard(abandoned)


def remove_probes(folder: Path) -> None:
    """The empty folders that a kill leaves of `check_writable`."""
    for probe in list(folder.glob(".guidedmorph-" + "[0-9a-f]" * 12)):
        with suppress(OSError):
            probe.rmdir()


def finish_swap(folder: Path) -> None:
    """Put a whole new result in place, if one is waiting. Safe to repeat from any point."""
    ready = folder / _READY
    if not os.path.isdir(ready):
        return
    with writing("result folder"):
        if (ready / _LEAVING).exists():
            for name in filter(_PLAIN_NAME.fullmatch, json.loads((ready / _LEAVING).read_text())):
                with suppress(FileNotFoundError):
                    (folder / name).rename(ready / "old" / name)
            (ready / _LEAVING).unlink()
        for name in sorted(os.listdir(ready / "new"), key=lambda name: name == REPORT):
            (ready / "new" / name).rename(folder / name)
        if (ready / "old" / FUSION).exists():  # it holds the user's targets and decision
            places = (folder / f"{EARLIER}{number}" for number in count(1))
            (ready / "old").rename(next(place for place in places if not os.path.lexists(place)))
        _discard(ready)


def _files_to_replace(folder: Path, new_names: Iterable[str]) -> list[str]:
    """The earlier result's files. Refuses if a new file would land on any other."""
    finish_swap(folder)
    try:
        report = read_report(folder)
        listed = [name for name in listed_files(report) if (folder / name).is_file()]
        listed += [PAGE] * (PAGE not in listed and has_page(folder))
    except InputError:
        report, listed = {}, []
    # Labels or a table that were corrected and saved in place are the user's work now.
    written = report.get("label_checksums", {})
    edited = [name for name in listed if name in written and checksum(folder / name) != written[name]]
    earlier = [name for name in listed if name not in edited]
    for name in new_names:
        if name in edited:
            raise InputError(f"The output folder's {name} has been edited; rename it or choose another folder.")
        if name not in earlier and os.path.lexists(folder / name):
            raise InputError(
                f"The output folder holds a {name} that no earlier result lists; move it or choose another folder."
            )
    return earlier


def _discard(hidden: Path) -> None:
    """Rename first, so that a run still writing there fails instead of publishing part of its files."""
    with suppress(OSError):
        shutil.rmtree(hidden.rename(hidden.with_name(_DRAFT + os.urandom(6).hex())))
