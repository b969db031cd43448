"""From the figures to one word, with the reasons for it."""

from collections.abc import Iterator
from typing import NamedTuple

from guidedmorph.quality.figures import Figures
from guidedmorph.quality.gland_fit import GlandFit

VERDICTS = ("good", "review", "failed")


class Limits(NamedTuple):
    """A figure past `review` asks for a look, and past `failed` rejects the result."""

    review: float
    failed: float | None = None


LEAST_CORRELATION = Limits(review=0.45, failed=0.3)
LEAST_CORRELATION_INSIDE = Limits(review=0.6)
MOST_DOUBTFUL_SHARE = Limits(review=0.25)
MOST_EXCLUDED_SHARE = Limits(review=0.3)
LEAST_OVERLAP = Limits(review=0.5, failed=0.15)
LEAST_SCAN_VOXELS = Limits(review=4000)  # unrelated crops of 500 voxels can pass every other check
LEAST_JACOBIAN = Limits(review=0.2)
MOST_JACOBIAN = Limits(review=5.0)
MOST_INVERSE_ERROR_MM = Limits(review=1.0)
MOST_MEAN_TRE_MM = Limits(review=5.0, failed=15.0)
MOST_TRE_GROWTH_MM = Limits(review=1.0)
MOST_LESION_CHANGE_PERCENT = Limits(review=10.0)
MOST_LESION_CHANGE_WITH_SURROUNDINGS_PERCENT = Limits(review=25.0)
MOST_GLAND_VOLUME_RATIO = Limits(review=1.25, failed=1.7)
MOST_GLAND_STRETCH = Limits(review=1.25, failed=1.6)
MOST_GLAND_MISFIT_MM = Limits(review=3.0, failed=6.0)
MOST_GLAND_DISCORD = Limits(review=0.5)
MOST_GLAND_TURN_DEGREES = Limits(review=35.0)
MOST_GLAND_DEPARTURE_MM = Limits(review=3.0, failed=8.0)
LEAST_GLAND_VISIBLE = Limits(review=0.85, failed=0.4)

type Finding = tuple[str, str]

_UNCHECKED = (
    "review",
    "With no outlines nothing checks the model's answer, and targets have no margin; outline the gland on both scans.",
)
_UNREFINED = (
    "review",
    "The model's answer is not refined, so it may hide a lesion's change in size; "
    "judge lesions on the original scans, or register anew with refining.",
)


def judge(figures: Figures) -> tuple[str, list[str]]:
    """The worst verdict that any figure earns, and a sentence for each finding, worst first. `good` has none."""
    findings = [_UNCHECKED]
    if "gland" in figures or "match" in figures:
        findings = list(_gland(GlandFit(**figures["gland"])) if "gland" in figures else _match(figures["match"]))
    findings += [*_deformation(figures), *_landmarks(figures.get("tre_mm"))]
    findings += [*_lesions(figures.get("lesions", [])), *[_UNREFINED] * ("unrefined" in figures)]
    findings = sorted((found for found in findings if found[0] != "good"), key=lambda found: -VERDICTS.index(found[0]))
    return (findings[0][0] if findings else "good"), [reason for _, reason in findings]


def _grade(value: float, limits: Limits, sign: int) -> str:
    if limits.failed is not None and sign * value > sign * limits.failed:
        return "failed"
    return "review" if sign * value > sign * limits.review else "good"


def _at_least(value: float, limits: Limits) -> str:
    return _grade(value, limits, -1)


def _at_most(value: float, limits: Limits) -> str:
    return _grade(value, limits, 1)


def _match(match: Figures) -> Iterator[Finding]:
    overlap, correlation = match["overlap"], match["correlation_after"]
    if overlap is None or correlation is None:
        yield "failed", "The scans could not be compared after alignment; check that they show the same anatomy."
        return
    yield (
        _at_least(correlation, LEAST_CORRELATION),
        f"The aligned scans agree poorly (correlation {correlation:.2f}); check that anatomy and sequence match.",
    )
    inside = _at_least(match["correlation_inside"] or 0, LEAST_CORRELATION_INSIDE)
    if correlation >= LEAST_CORRELATION.review and inside != "good":
        yield (
            inside,
            "The outlines agree but the tissue inside them does not; check the patient, the side and the sequence.",
        )
    elif correlation >= LEAST_CORRELATION.review:
        yield (
            _at_most(match["doubtful_share"], MOST_DOUBTFUL_SHARE),
            f"The match is doubtful in about {match['doubtful_share']:.0%} of the tissue; look at the images there.",
        )
    yield (
        _at_most(match["excluded_share"], MOST_EXCLUDED_SHARE),
        f"Exclusions and lesions hide {match['excluded_share']:.0%} of the tissue; check the alignment inside them.",
    )
    yield (
        _at_least(overlap, LEAST_OVERLAP),
        f"The scans share only {overlap:.0%} of the smaller one's region; trust the result only where both scans are.",
    )
    if (voxels := match["scan_voxels"]) is not None:
        yield (
            _at_least(voxels, LEAST_SCAN_VOXELS),
            f"One scan has only {voxels:.0f} voxels, and so few can agree by chance; crop it less tightly.",
        )


def _gland(gland: GlandFit) -> Iterator[Finding]:
    fixed_ml, moving_ml, visible = gland.fixed_ml, gland.moving_ml, gland.visible_share
    # An outline may stop at the edge of the view, or be continued past it.
    scanned = gland.scanned_share
    expected_ml = min(max(fixed_ml, visible * moving_ml), moving_ml / max(scanned, 1e-6))
    volumes = _at_most(max(fixed_ml, expected_ml) / max(min(fixed_ml, expected_ml), 1e-6), MOST_GLAND_VOLUME_RATIO)
    yield (
        volumes,
        f"The gland is {fixed_ml:.0f} ml on the ultrasound and {moving_ml:.0f} ml on the MRI; "
        "check both outlines, and the ultrasound's spacing.",
    )
    if gland.rigid_misfit_mm is None or None in gland.stretch:
        yield "failed", "The scans show too little of both outlines to compare them; check that each lies on its scan."
        return
    axis, stretch = max(enumerate(gland.stretch), key=lambda item: max(item[1], 1 / max(item[1], 1e-6)))
    if volumes != "failed":
        yield (
            _at_most(max(stretch, 1 / max(stretch, 1e-6)), MOST_GLAND_STRETCH),
            f"Along the ultrasound's {('first', 'second', 'third')[axis]} axis the gland is {stretch:.0%} of its size "
            "on the MRI; check the ultrasound's spacing and orientation, and the outlines' ends.",
        )
        yield (
            _at_most(gland.rigid_misfit_mm, MOST_GLAND_MISFIT_MM),
            f"The outlines differ in shape by {gland.rigid_misfit_mm:.1f} mm, which is more than a probe explains; "
            "check them, the patient and the ultrasound's orientation.",
        )
        yield (
            _at_most(gland.discord, MOST_GLAND_DISCORD),
            "The outlines fit only by stretching the gland further than a probe does; check both at base and apex.",
        )
    if gland.is_reoriented:
        yield (
            "review",
            "The outlines fit far better with the ultrasound turned or flipped, so its orientation is probably wrong; "
            "correct it and register again, since outlines cannot tell left from right.",
        )
    elif gland.is_ambiguous:
        yield (
            "review",
            "The outlines fit as well with the ultrasound turned or flipped, so they cannot confirm its orientation; "
            "check on the overlay that base, apex and the probe's side agree.",
        )
    else:
        yield (
            _at_most(gland.turn_degrees, MOST_GLAND_TURN_DEGREES),
            f"The gland had to turn by {gland.turn_degrees:.0f} degrees; check the ultrasound's orientation.",
        )
    yield (
        _at_least(visible, LEAST_GLAND_VISIBLE),
        f"The ultrasound shows only {visible:.0%} of the gland; trust the result only inside its view.",
    )
    yield (
        _at_least(scanned, LEAST_GLAND_VISIBLE),
        f"The MRI shows only {scanned:.0%} of the gland; trust the result only inside its slab.",
    )
    yield (
        _at_most(gland.departure_mm, MOST_GLAND_DEPARTURE_MM),
        f"The result is {gland.departure_mm:.1f} mm from where the outlines put the gland; "
        "run every stage, and refine.",
    )


def _deformation(figures: Figures) -> Iterator[Finding]:
    whole, inverse = figures["jacobian"], figures["inverse_error_mm"]
    region = whole["region"] or whole
    if region["folded_share"]:
        yield "failed", "The transform folds tissue over itself; raise the smoothness and register again."
        return
    if whole["folded_share"]:
        yield "review", "The transform folds outside the fitted region; do not use it there."
    yield (
        _at_least(region["min"], LEAST_JACOBIAN),
        f"Some tissue has only {region['min']:.0%} of its volume in the moving scan; look for distortion.",
    )
    yield (
        _at_most(region["max"], MOST_JACOBIAN),
        f"Some tissue has {region['max']:.1f} times its volume in the moving scan; look for distortion.",
    )
    if inverse is None or inverse["worst"] is None:
        yield "review", "The inverse transform could not be measured; check what is carried back with it."
    else:
        yield (
            _at_most(inverse["worst"], MOST_INVERSE_ERROR_MM),
            f"The inverse transform is off by up to {inverse['worst']:.1f} mm; check what is carried back with it.",
        )


def _lesions(rows: list[Figures]) -> Iterator[Finding]:
    for row in rows:
        warps = [warp for warp in row["warp_volume_change_percent"].values() if warp and warp["lesion"] is not None]
        for warp in sorted(warps, key=lambda warp: -abs(warp["lesion"])):
            change, relative = warp["lesion"], warp["against_surroundings"]
            alone = relative is None or abs(relative) > MOST_LESION_CHANGE_PERCENT.review
            limits = MOST_LESION_CHANGE_PERCENT if alone else MOST_LESION_CHANGE_WITH_SURROUNDINGS_PERCENT
            if (grade := _at_most(abs(change), limits)) != "good":
                yield (
                    grade,
                    f"The alignment makes lesion {row['number']} look {abs(change):.0f}% "
                    f"{'larger' if change > 0 else 'smaller'} in volume; judge its size on the original scans.",
                )
                break


def _landmarks(tre: Figures | None) -> Iterator[Finding]:
    if tre is None:
        return
    if not tre["used"]:
        yield (
            "review",
            "No landmark pair lies inside both scans; check the points' order and whether they are RAS or LPS.",
        )
        return
    before, after = tre["before"]["mean"], tre["after"]["mean"]
    if after is None:
        return  # only a transform that is not finite does this, and it has failed as folded
    yield (
        _at_most(after, MOST_MEAN_TRE_MM),
        f"The landmarks are still {after:.1f} mm apart on average; check their pairing, and the alignment near them.",
    )
    yield (
        _at_most(after - before, MOST_TRE_GROWTH_MM),
        f"The landmarks are further apart than before ({before:.1f} mm, now {after:.1f} mm); check the alignment.",
    )
