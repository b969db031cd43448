"""An export's files, and what each says of itself."""

from collections.abc import Collection, Iterator, Sequence
from itertools import count
from pathlib import Path

from guidedmorph import __version__
from guidedmorph.delivery import filing
from guidedmorph.delivery.contents import Exportable, Visit
from guidedmorph.delivery.encoding import as_text
from guidedmorph.delivery.images import Derivation, Phase, write_images
from guidedmorph.delivery.scans import Scan
from guidedmorph.delivery.segments import write_segments
from guidedmorph.io.dicom.identifiers import masked
from guidedmorph.result import Result

FIXED = "fixed"

_FIRST_NUMBER = 9000  # of our series: after a scanner's
_NOT_TO_MEASURE = "do not measure sizes or volumes on it."


def write_all(
    draft: Path, result: Exportable, parts: Collection[str], fixed: Scan, visits: Sequence[Visit]
) -> Iterator[str]:
    """Gives a sentence on each thing written or left out."""
    report, base, numbers = result.report, fixed, count(_FIRST_NUMBER + 1)
    standing = ", ".join(filter(None, (report["verdict"], report.get("decision"))))
    caution = "" if standing in ("good", "good, accepted") else f" [{standing}]"
    about = " ".join([f"GuidedMorph {__version__}, for research. Verdict: {standing}.", *report["reasons"]])

    def derivation(title: str, what: str) -> Derivation:
        return Derivation(next(numbers), as_text(title, 64, caution), as_text(f"{what} {about}", 1024))

    if reason := filing.why_not_a_base(fixed):
        what = "The fixed scan of a registration, with the geometry that it was registered in."
        copy = Derivation(_FIRST_NUMBER, as_text(f"As registered{_named(fixed, fixed)}"), what, ())
        place = filing.in_a_new_frame(fixed, [scan for visit in visits for scan in visit.scans])
        base = write_images(draft / FIXED, [Phase(fixed.volume, fixed)], place, copy)
        yield f"The fixed scan {reason}. All lies on its copy in {FIXED}/, which must be sent too."
    for visit in visits:
        source, when = visit.scans[0], _dated(visit.scans[0], base)
        if "images" in parts:
            name = f"{visit.prefix}warped"
            made = derivation(visit.title + when + _named(source, base), f"Deformed and resampled: {_NOT_TO_MEASURE}")
            write_images(draft / name, visit.phases(), base, made)
            yield f"{name}/ is a derived series of {len(visit.scans) * base.grid.shape[0]} images."
        for number, labels in enumerate(visit.labels if "seg" in parts else (), 1):
            name = f"{visit.prefix}labels-{number}.dcm"
            made = derivation(f"Warped labels {number}{when}", f"Carried from another scan: {_NOT_TO_MEASURE}")
            is_written = write_segments(draft / name, labels, base, made)
            yield f"{name} is a SEG." if is_written else f"{name} would be empty on the fixed scan, and is left out."
    if "rtstruct" in parts and isinstance(result, Result) and result.fusion:
        from guidedmorph.delivery.structures import structures_of, write_structures  # SciPy is slow to load

        structures, left_out = structures_of(result.registration.forward.grid, result.fusion, report)
        made = derivation("MRI targets", "Targets of the MRI on the ultrasound, with error margins.")
        yield from write_structures(draft / "structures.dcm", structures, base, made)
        yield from left_out


def _dated(scan: Scan, base: Scan) -> str:
    """A prior that is filed in today's study must not pass for today's scan."""
    if scan.tags.get("StudyInstanceUID") == base.tags.StudyInstanceUID:
        return ""
    day = str(scan.tags.get("StudyDate") or "")
    return f" from {day[:4]}-{day[4:6]}-{day[6:]}" if len(day) == 8 else " from another study"


def _named(scan: Scan, base: Scan) -> str:
    """A scan that is filed under a pseudonym must not bring the real name along in its description."""
    name = str(scan.tags.get("SeriesDescription") or "")
    if any(scan.tags.get(keyword) != base.tags.get(keyword) for keyword in ("PatientName", "PatientID")):
        name = masked(name, scan.tags)
    return f": {name}" if name else ""
