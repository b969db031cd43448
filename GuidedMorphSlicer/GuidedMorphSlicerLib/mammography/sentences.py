"""What the panel says about two mammograms."""

from collections.abc import Mapping, Sequence

from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.mammography import rows
from GuidedMorphSlicerLib.mammography.rows import Row

GEOMETRY = _("The blue and pink lines were found automatically. The band, the scores and the locations rest on them.")
DRAGGING = _("Drag a handle: the nipple, either end of a line, or a point of the outline. The answer follows.")
OWN_WANTED = _("Click the same finding in the other view.")
OWN_PLACED = _("Accept keeps your own point. Click again to move it.")
LIMITS = _(
    "The matcher was trained on digitised films with masses, and is untested on calcifications and on digital "
    "mammograms. A score is no diagnosis."
)


def scale(views: Mapping[str, Row]) -> str:
    cc, mlo = (rows.scale(view["nipple_line"]) for view in views.values())
    return f"{cc[0].upper()}{cc[1:]}." if cc == mlo else _("In the CC, {cc}; in the MLO, {mlo}.").format(cc=cc, mlo=mlo)


def unlocated(cc: Row) -> str:
    if cc["side"] and cc["top"] in ("lateral", "medial"):
        return ""
    return _("For quadrant, clock position and depth, give the breast and what lies at the top of the CC.")


def answer(found: Row, count: int) -> tuple[str, str]:
    """With its tone. `count` rows are listed below it."""
    if "at" not in found:
        first = _("Likely pairs are listed below.") if count else _("There is no likely pair left to list.")
        return f"{first} " + _("Click a finding in either view to look for it in the other."), "info"
    view, away = found["to"].upper(), rows.distance(found["band"]["nipple_distance"])
    band = _("Your point is {away} from the nipple; the yellow band shows where it can lie.").format(away=away)
    if found["convincing"]:
        best = _("Best match in the {view}: candidate 1, with a score of {score}.")
        return f"{best.format(view=view, score=rows.score(found['candidates'][0]['score']))}\n{band}", "good"
    weak = " " + _("Click a row to see a weak candidate.") if count else ""
    return _("No convincing match in the {view}.").format(view=view) + f"\n{band}{weak}", "review"


def kept(pairs: Sequence[Row]) -> str:
    if location := next(filter(None, (pair.get("location") for pair in pairs)), None):
        text = _("Accepted pairs of the {side} breast. Locations are estimates, for an MLO at {angle:g}°{assumed}.")
        assumed = " " + _("(assumed)") if location["angle_assumed"] else ""
        return text.format(side=location["side"], angle=location["angle_deg"], assumed=assumed)
    return _("Accepted pairs:")
