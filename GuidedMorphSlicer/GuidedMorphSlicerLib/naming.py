"""What each preset calls its two scans. Sentences are written for two visits, and reworded from here."""

import re

from GuidedMorphSlicerLib.i18n import tr as _

_PHRASES = {
    "prostate": {
        _("current and the prior scan"): _("ultrasound and the MRI"),
        _("current and prior scan"): _("ultrasound and the MRI"),
        _("current scan"): _("ultrasound"),
        _("prior scan"): _("MRI"),
        _("Current points"): _("Ultrasound points"),
        _("Prior points"): _("MRI points"),
        _("Current, original"): _("Ultrasound, original"),
        _("Prior,"): _("MRI,"),
        _("larger now"): _("larger in the ultrasound"),
        _("smaller now"): _("smaller"),
        _("Swap them, unless you mean it."): _("Check that both are the right scans."),
        # The engine's sentences, which are in English only, and speak of the command line.
        **{
            f"give the names or values of the gland's own with --{side}-segments": _("choose the gland's own segment")
            for side in ("fixed", "moving")
        },
        "with guidedmorph outline or": _("from clicks or with"),
        "with guidedmorph outline or in": _("from clicks or in"),
    },
}


def reworded(text: str, preset: str) -> str:
    phrases = _PHRASES.get(preset)
    return (
        re.sub("|".join(map(re.escape, sorted(phrases, key=len, reverse=True))), lambda found: phrases[found[0]], text)
        if phrases
        else text
    )
