"""Whether two views can be the CC and the MLO of one breast."""

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.mammography.breast import Breast
from guidedmorph.mammography.muscle import mlo_log_odds
from guidedmorph.mammography.view import View

_SAME_IMAGE = 0.03  # mean difference; a resampled copy has under 0.02, and a real pair over 0.1
_SURELY = 5.0  # log odds that no view of 475 real pairs reaches on the wrong side


def check_tags(cc: View, mlo: View) -> None:
    if cc.patient and mlo.patient and cc.patient != mlo.patient:
        raise InputError("The two views belong to different patients; give the CC and MLO of one breast.")
    if cc.side and mlo.side and cc.side != mlo.side:
        raise InputError(
            f"The CC shows the {cc.side} breast and the MLO the {mlo.side}; give two views of the same side."
        )
    if cc.kind and cc.kind == mlo.kind:
        raise InputError(f"Both images are {cc.kind.upper()} views; give one CC and one MLO of the same breast.")
    if cc.kind == "mlo" or mlo.kind == "cc":
        raise InputError("The image given as the CC is an MLO view, or the MLO is a CC view; give the CC first.")
    for view, kind in ((cc, "cc"), (mlo, "mlo")):
        if view.kind not in (None, kind):
            raise InputError(
                f"The image given as the {kind.upper()} is another view ({str(view.kind).upper()}); "
                "give a standard CC and MLO."
            )


def check_looks(cc: Breast, mlo: Breast, is_vouched_for: bool) -> list[str]:
    """Refuse what is certainly no pair, and return any doubts. A tag or the user can vouch for the MLO."""
    if np.abs(cc.image - mlo.image)[cc.mask | mlo.mask].mean() < _SAME_IMAGE:
        raise InputError("The CC and the MLO are the same image; give one CC and one MLO of the same breast.")
    doubts = []
    if not is_vouched_for:
        first, second = mlo_log_odds(cc), mlo_log_odds(mlo)
        if first > 3 and second < -1:
            raise InputError("The image given as the CC looks like an MLO, and the MLO like a CC; give the CC first.")
        if first > _SURELY or second < -_SURELY:
            raise InputError(
                f"Both images look like {'MLO' if first > _SURELY else 'CC'} views; give one CC and one MLO, "
                "or, if they are that, correct the MLO's pectoral line."
            )
        if first > 2.5 or second < -1.5:
            doubts.append(f"Both images may be {'MLO' if first > 2.5 else 'CC'} views; check that one is of each kind.")
    return doubts
