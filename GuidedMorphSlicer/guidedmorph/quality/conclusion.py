"""The verdict on all of a report's figures. It loads no torch, so a moved target can be judged in Slicer."""

from guidedmorph.errors import InputError
from guidedmorph.quality import driving
from guidedmorph.quality.figures import Figures
from guidedmorph.quality.target_flags import target_reasons
from guidedmorph.quality.verdict import judge


def conclusion(figures: Figures) -> Figures:
    """The report's `verdict` and `reasons`."""
    verdict, reasons = judge(figures)
    doubts = target_reasons(figures.get("targets", []))
    if "drive_points_mm" in figures and (reason := driving.unmet(figures["drive_points_mm"])):
        doubts.append(reason)
    return {"verdict": "review" if doubts and verdict == "good" else verdict, "reasons": [*reasons, *doubts]}


def check_usable(report: Figures) -> None:
    """Nothing that could guide a needle leaves a prostate result that failed or was rejected."""
    if report["verdict"] == "failed":
        raise InputError("The registration failed, so it cannot be used; correct the outlines and register again.")
    if report["decision"] == "rejected":
        raise InputError("The result was rejected, so it cannot be used; register again, or accept it after all.")
