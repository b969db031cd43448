"""`outline_gland`, and its checks. Nothing here imports torch."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from guidedmorph import inputs
from guidedmorph.carrying import check_output_file, write_item
from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.space import Array
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io.files import FilePath
from guidedmorph.outlining.proposal import propose
from guidedmorph.registration.view import field_of_view

MODALITIES = ("mri", "ultrasound")
FEWEST_CLICKS, MOST_CLICKS = 6, 100

_GLAND = Segment(0, 1, "Prostate", (0.95, 0.8, 0.25))
_SAME_PLACE_MM, _BEYOND_SCAN_MM = 2.0, 5.0
_NARROWEST_MM, _WIDEST_MM = 15.0, 130.0
_FLATTEST = 0.15  # the clicks' thickness over their width
_PROTOCOL = "click the gland's apex, base, left, right, front and back"


def outline_gland(
    scan: inputs.ImageSource,
    clicks: inputs.PointSource,
    *,
    modality: str = "mri",
    out: FilePath | None = None,
    point_space: str | None = None,
) -> Segmentation:
    """Propose the prostate's outline, on the scan's grid, from six or more clicks on its edge in any order.

    Click its apex, base, left, right, front and back, then twice more where the proposal is furthest off. With
    `modality="ultrasound"` the outline stops at the field of view.
    """
    if modality not in MODALITIES:
        raise InputError(f"The modality cannot be {modality!r}; choose one of {', '.join(MODALITIES)}.")
    volume = inputs.as_scan(scan, "scan")
    clicks_ras = _checked(inputs.as_points(clicks, "list of clicks", volume.grid, point_space).ras, volume.grid)
    if out is not None:
        kept = [path for path in (scan, clicks) if isinstance(path, str | os.PathLike)]
        check_output_file(Path(out), Segmentation((volume,), (_GLAND,)), kept)
    whole = Volume(np.broadcast_to(True, volume.grid.shape), volume.grid)
    view = field_of_view(volume) if modality == "ultrasound" else whole
    outline = Segmentation((propose(volume, view, clicks_ras),), (_GLAND,))
    if out is not None:
        write_item(Path(out), outline)
    return outline


def _checked(clicks_ras: Array, grid: Grid) -> Array:
    """The placed clicks, sorted so that their order cannot matter."""
    beyond_mm = (np.abs(grid.to_ijk(clicks_ras) - (grid.size - 1) / 2) - grid.size / 2) * grid.spacing_mm
    if (outside := np.flatnonzero((beyond_mm > _BEYOND_SCAN_MM).any(1))).size:
        raise InputError(f"Click {outside[0] + 1} lies outside the scan; move it on to the gland's edge or delete it.")
    clicks_ras = np.unique(clicks_ras[np.isfinite(clicks_ras).all(1)], axis=0)
    if len(clicks_ras) > MOST_CLICKS:
        raise InputError(f"There are over {MOST_CLICKS} clicks; eight are enough, so {_PROTOCOL}.")
    apart_mm = np.linalg.norm(clicks_ras[:, None] - clicks_ras, axis=-1)
    if len(clicks_ras) >= FEWEST_CLICKS and not _NARROWEST_MM <= apart_mm.max() <= _WIDEST_MM:
        raise InputError(
            f"The clicks span {apart_mm.max():.0f} mm, where a prostate spans {_NARROWEST_MM:.0f} to {_WIDEST_MM:.0f}; "
            "check the scan's spacing, and that each click is on the gland's edge."
        )
    places = np.count_nonzero(~np.tril(apart_mm < _SAME_PLACE_MM, -1).any(1))
    if places < FEWEST_CLICKS:
        raise InputError(f"An outline needs clicks in {FEWEST_CLICKS} places, not {places}; {_PROTOCOL}.")
    spread = np.linalg.svd(clicks_ras - clicks_ras.mean(0), compute_uv=False)
    if spread[2] < _FLATTEST * spread[0]:
        raise InputError(f"The clicks lie nearly in one plane; use other slices too, and {_PROTOCOL}.")
    return clicks_ras
