"""Local correlation, which also finds the start and judges the result."""

from guidedmorph.geometry.space import Array
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.region import Region
from guidedmorph.registration.similarity import ImageTerm


def term(comparison: Comparison, voxel_mm: float, region: Region, affine_ras: Array) -> ImageTerm:
    return comparison.correlation(voxel_mm, region)
