"""Squared error of the intensities."""

from guidedmorph.geometry.space import Array
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.region import Region
from guidedmorph.registration.scan import Image
from guidedmorph.registration.shading import broad_gain
from guidedmorph.registration.similarity import ImageTerm

INTENSITY_GAIN = 5.0  # makes an edge's intensity about as large as its texture, so both suit the same penalties


def term(comparison: Comparison, voxel_mm: float, region: Region, affine_ras: Array) -> ImageTerm:
    """MR intensities have no unit and follow the coil, so the fixed scan takes the moving one's broad shading."""
    fixed = comparison.fixed.level(voxel_mm, region.block)
    moving = comparison.moving.level(voxel_mm, comparison.within_reach(region))
    carried = fixed.grid.moved(affine_ras)
    both_known = fixed.known_share().values * moving.known_share().on_any(carried)
    gain = broad_gain(fixed, moving.on_any(carried), both_known, comparison.scale).clamp_(0.2, 5)
    return comparison.term(
        Image(fixed.values * gain * INTENSITY_GAIN, fixed.grid, fixed.known),
        Image(moving.values * INTENSITY_GAIN, moving.grid, moving.known),
        region,
    )
