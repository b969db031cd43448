"""What the deformable stages compare. Each file here is a choice of the setting `similarity`.

A file's `term(comparison, voxel_mm, region, affine_ras)` gives two images whose squared difference is to be small.
"""

from importlib import import_module

from guidedmorph.geometry.space import Array
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.region import Region
from guidedmorph.registration.similarity import ImageTerm


def term(similarity: str, comparison: Comparison, voxel_mm: float, region: Region, affine_ras: Array) -> ImageTerm:
    chosen = import_module(f"{__name__}.{similarity.replace('-', '_')}")
    return chosen.term(comparison, voxel_mm, region, affine_ras)
