"""How well the two outlines of a gland agree within the ultrasound's view. They drove the fit, so it is no accuracy."""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from guidedmorph.geometry.lookup import warp_nearest
from guidedmorph.geometry.masks import box_of, thinned
from guidedmorph.geometry.sampling import unmoved
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.quality.figures import Figures, dice, figure

_QUERIES = 1500
_SURFACE_POINTS = 30_000


def gland_agreement(
    fixed: Volume, moving: Volume, view: Volume, rigid_ras: Array, forward: Transform, device: torch.device
) -> Figures:
    """Dice and HD95 with no fit, the rigid one and the final one, counted on the view's grid."""
    grid, seen = view.grid, view.values != 0
    own = warp_nearest(fixed, unmoved(grid), device).values != 0
    own_surface_ras = _surface_ras(own, view)
    figures: Figures = {"measures": "agreement of the outlines that drove the fit, not accuracy"}
    for name, transform in (
        ("none", unmoved(grid)),
        ("rigid", Transform(rigid_ras, None, grid)),
        ("deformable", replace(forward, grid=grid)),
    ):
        other = warp_nearest(moving, transform, device).values != 0
        figures[name] = {
            "dice": dice(own & seen, other & seen),
            "hd95_mm": _hd95_mm(own_surface_ras, _surface_ras(other, view)),
        }
    return figures


def _surface_ras(inside: Array, view: Volume) -> Array:
    """The visible voxels that touch a visible one outside the gland. Where the view cuts the gland is no surface."""
    seen = view.values != 0
    box = box_of(inside & seen)
    if not box:
        return np.empty((0, 3))
    around = tuple(slice(along.start, along.stop + 2) for along in box)
    touched = ndimage.binary_dilation(np.pad(seen & ~inside, 1)[around])[1:-1, 1:-1, 1:-1]
    return view.grid.block(box).to_ras(
        thinned(np.argwhere(touched & inside[box] & seen[box]), _SURFACE_POINTS)[:, ::-1]
    )


def _hd95_mm(a_ras: Array, b_ras: Array) -> float | None:
    """By brute force, which takes a tenth of the time that loading SciPy's trees does."""
    if not (len(a_ras) and len(b_ras)):
        return None
    a, b = ((points - a_ras[0]).astype(np.float32) for points in (a_ras, b_ras))
    percentiles = []
    for points, surface in ((a, b), (b, a)):
        lengths, towards = torch.from_numpy((surface**2).sum(1)), torch.from_numpy(surface.T.copy())
        squared = [
            torch.addmm(lengths, part, towards, alpha=-2).amin(1) + part.square().sum(1)
            for part in torch.from_numpy(thinned(points, _QUERIES)).split(64)
        ]
        percentiles.append(np.percentile(torch.cat(squared).clamp(min=0).sqrt().numpy(), 95))
    return figure(max(percentiles))
