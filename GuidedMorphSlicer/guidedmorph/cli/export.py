"""`guidedmorph export`."""

from guidedmorph.cli import console
from guidedmorph.delivery.api import export_dicom, open_result
from guidedmorph.errors import InputError
from guidedmorph.result import Result


def run(result: str, out: str, dicom: list[str] | None, only: list[str] | None, same_patient: bool) -> int:
    if dicom:
        lines = _as_dicom(result, out, dicom, only, same_patient)
    elif only or same_patient:
        raise InputError("The options --only and --same-patient belong to --dicom; give that too, or leave them out.")
    else:
        lines = _as_targets(result, out)
    console.say("\n".join(lines))
    return 0


def _as_targets(result: str, out: str) -> list[str]:
    from guidedmorph.deciding import export_targets  # SciPy is slow to load

    opened = open_result(result)
    if not (isinstance(opened, Result) and opened.fusion):
        raise InputError("The result holds no targets or gland; give --dicom FIXED MOVING to export it as DICOM.")
    count = len(export_targets(opened, out))
    lines = [*console.verdict(opened.report), f"Decision: {opened.report['decision']}"]
    return [*lines, f"{count} files, in LPS millimetres, written to {out}"]


def _as_dicom(result: str, out: str, scans: list[str], only: list[str] | None, same_patient: bool) -> list[str]:
    opened = open_result(result)
    done = export_dicom(opened, out, fixed=scans[0], moving=scans[1:] or None, only=only, same_patient=same_patient)
    decision = [f"Decision: {opened.report['decision']}"] if "decision" in opened.report else []
    return [*console.verdict(opened.report), *decision, *done.notes, f"{len(done.files)} DICOM files written to {out}"]
