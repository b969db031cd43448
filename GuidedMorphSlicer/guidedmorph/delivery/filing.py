"""Under which patient, study and frame of reference an export is filed."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from pydicom.dataset import Dataset

from guidedmorph.delivery import tags
from guidedmorph.delivery.scans import Scan
from guidedmorph.errors import PatientUnsureError

_IDENTIFIERS = {
    "PatientID": "ID",
    "IssuerOfPatientID": "issuer of the ID",
    "PatientName": "name",
    "PatientBirthDate": "date of birth",
}


def check_one_patient(fixed: Scan, others: Sequence[Scan]) -> None:
    """The sentences name nobody."""
    for other in (other for other in others if other is not fixed):
        pairs = {word: (_said(fixed.tags, name), _said(other.tags, name)) for name, word in _IDENTIFIERS.items()}
        if differing := [word for word, (first, second) in pairs.items() if first and second and first != second]:
            raise PatientUnsureError(
                f"The scans may be of different patients, since they differ in {' and '.join(differing)}; "
                "export only if you are sure that it is one patient, and confirm that with --same-patient."
            )
        study = fixed.tags.get("StudyInstanceUID")
        if not all(pairs["ID"]) and not (study and study == other.tags.get("StudyInstanceUID")):
            raise PatientUnsureError(
                "One scan is not DICOM or has no patient ID, so nothing shows that both are of one patient; "
                "check that they are, and confirm it with --same-patient."
            )


def why_not_a_base(fixed: Scan) -> str | None:
    """Why nothing may claim to lie in the fixed scan's own frame of reference; or None."""
    if not fixed.instances:
        return "is not DICOM"
    if fixed.positions_lps is None:
        return "does not lie where its files say, or they do not say"
    if not all(fixed.tags.get(name) for name in ("FrameOfReferenceUID", "StudyInstanceUID", "SeriesInstanceUID")):
        return "has no frame of reference"
    return None


def in_a_new_frame(fixed: Scan, others: Sequence[Scan]) -> Scan:
    """Where a copy of the fixed scan is filed: in its own study, or else in a new one of the patient's."""
    filed = tags.copied(next(scan for scan in (fixed, *others) if scan.instances).tags, tags.PATIENT)
    if fixed.tags.get("StudyInstanceUID"):
        filed.update(tags.copied(fixed.tags, tags.STUDY))
    else:
        filed.StudyInstanceUID, filed.StudyID, filed.StudyDescription = tags.new_uid(), "1", f"{tags.MAKER} export"
        filed.StudyDate, filed.StudyTime = datetime.now().strftime("%Y%m%d %H%M%S").split()
    filed.FrameOfReferenceUID = tags.new_uid()
    return replace(fixed, tags=filed, instances=())


def _said(dataset: Dataset, name: str) -> str:
    text = str(dataset.get(name) or "").strip()
    if name != "PatientName":
        return text
    return " ".join(text.strip("=").split("=")[0].casefold().replace("^", " ").split())  # the first of its scripts
