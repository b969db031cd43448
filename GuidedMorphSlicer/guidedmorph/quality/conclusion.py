"""The verdict on all of a report's figures. It loads no torch, so a moved target can be judged in Slicer."""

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
