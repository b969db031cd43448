"""What can be amiss with a biopsy target, and which of those call for a review."""

from collections.abc import Sequence

from guidedmorph.quality.figures import Figures

NOT_MAPPABLE = "not mappable"
OUTSIDE_VIEW = "outside the view"
PARTLY_OUTSIDE_VIEW = "partly outside the view"
OUTSIDE_GLAND = "outside the gland"
FAR_FROM_GLAND = "far from the gland"
NO_MARGIN = "no margin"

_REASONS = {
    NOT_MAPPABLE: "{} cannot be mapped on to the ultrasound; place each again, inside the gland on the MRI.",
    OUTSIDE_VIEW: "{} would lie outside the ultrasound's view; scan again so that the view holds the whole gland.",
    PARTLY_OUTSIDE_VIEW: "{} would lie partly outside the ultrasound's view; only the visible part can be sampled.",
    FAR_FROM_GLAND: "{} would lie far from the gland, which alone was aligned; check that each was placed on the MRI.",
    NO_MARGIN: "{} cannot be given an error margin, which needs an outlined gland nearby; check each against the MRI.",
}


def target_reasons(rows: Sequence[Figures]) -> list[str]:
    reasons = []
    for flag, sentence in _REASONS.items():
        if numbers := [str(row["number"]) for row in rows if flag in row["flags"]]:
            reasons.append(sentence.format(f"Target{'s' * (len(numbers) > 1)} {', '.join(numbers)}"))
    return reasons
