"""What a review calls the pictures in its views."""

import numpy as np

from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.naming import reworded
from GuidedMorphSlicerLib.review.layers import Layers
from GuidedMorphSlicerLib.review.scans import Scans

CURRENT, PRIOR = _("Current, original"), _("Prior, original")
_PRIOR_AT = {
    "unregistered": PRIOR,
    "centred": _("Prior, not aligned (glands centred)"),
    "affine": _("Prior, warped (affine)"),
    "deformable": _("Prior, warped (deformable)"),
}
_RIGID = _("Prior, shifted and turned (rigid)")


def prior_name(scans: Scans, stage: str) -> str:
    has_field = scans.registration.forward.field is not None
    stage = "affine" if stage == "deformable" and not has_field else stage
    axes = scans.registration.forward.affine_ras[:3, :3]
    is_rigid = np.allclose(axes.T @ axes, np.eye(3), rtol=0, atol=1e-4)
    return reworded(_RIGID if stage == "rigid" or (stage == "affine" and is_rigid) else _PRIOR_AT[stage], scans.preset)


def of_left_view(scans: Scans, mode: str, stage: str, share: float) -> str:
    """`share` is the opacity of the prior scan."""
    prior = prior_name(scans, stage)
    blended = {0.0: CURRENT, 1.0: prior}.get(share, f"{CURRENT} ({1 - share:.0%})\n{prior} ({share:.0%})")
    minus = _("minus {prior}, brightness matched") if scans.is_matched else _("minus {prior}")
    doubt = _("Purple: the match is doubtful") if scans.doubt else _("This result has no map of doubt")
    left = {
        "side-by-side": CURRENT,
        "fade": blended,
        "flicker": blended,
        "checkerboard": _("Alternate squares: {current}\nand {prior}").format(current=CURRENT, prior=prior),
        "fusion": _("Green: {current}\nMagenta: {prior}").format(current=CURRENT, prior=prior),
        "subtraction": f"{CURRENT}\n{minus.format(prior=prior)}\n" + _("Orange: brighter now. Blue: darker now"),
        "jacobian": f"{CURRENT}\n"
        + _("Volume change against {prior}").format(prior=prior)
        + "\n"
        + _("Red: larger now. Blue: smaller now. Yellow: folded"),
        "grid": f"{CURRENT}\n" + _("Grid: {prior}").format(prior=prior),
        "doubt": f"{CURRENT}\n{doubt}",
    }[mode]
    if mode in ("jacobian", "grid") and stage in ("unregistered", "centred"):
        left = f"{CURRENT}\n" + _("Unregistered, so no deformation to show")
    return left


def name_layers(layers: Layers, scans: Scans, stage: str) -> None:
    """Slicer writes these names in the corner of each view."""
    prior = prior_name(scans, stage)
    fixed_name, moving_name = scans.fixed.node.GetName(), scans.moving.node.GetName()
    layers.fixed.SetName(f"{reworded(CURRENT, scans.preset)}: {fixed_name}")
    layers.original.SetName(f"{reworded(PRIOR, scans.preset)}: {moving_name}")
    layers.staged.SetName(f"{prior}: {moving_name}")
    layers.matched.SetName(f"{prior}: {moving_name}")
    layers.difference.SetName(_("Minus {prior}").format(prior=prior))
    layers.volume_change.SetName(_("Jacobian of {prior}").format(prior=prior))
    layers.doubt.SetName(_("Doubt"))
