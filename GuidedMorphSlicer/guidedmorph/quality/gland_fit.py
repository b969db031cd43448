"""How two outlines of a gland fit, as the solver saw them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GlandFit:
    """A stored report that lacks one of the later figures is judged with its default."""

    fixed_ml: float  # the ultrasound outline's volume
    moving_ml: float  # the whole MRI outline's
    visible_share: float  # of the MRI's gland, which lands in the ultrasound's view
    rigid_misfit_mm: float  # the root mean square distance between the visible surfaces, after the rigid fit
    turn_degrees: float  # from the start's orientation to the result's
    stretch: tuple[float, ...]  # the ultrasound outline's size over the MRI's, along the ultrasound's axes (i, j, k)
    is_reoriented: bool = False  # the outlines fit far better in another orientation than the headers give
    is_ambiguous: bool = False  # they fit loosely, and about as well in another orientation
    scanned_share: float = 1.0  # of the ultrasound's gland, which lands in the MRI's slab
    departure_mm: float = 0.0  # of a rigid, affine or unrefined result from the outlines' own, inside the gland
    discord: float = 0.0  # from 0, where a probe explains how the outlines differ, to 1, where it cannot
