"""Whether two views can be the CC and the MLO of one breast."""

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.mammography.breast import Breast
from guidedmorph.mammography.view import View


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


def check_distinct(cc: Breast, mlo: Breast) -> None:
    both = cc.mask | mlo.mask
    if np.abs(cc.image - mlo.image)[both].mean() < 0.015:
        raise InputError("The CC and the MLO are the same image; give one CC and one MLO of the same breast.")
