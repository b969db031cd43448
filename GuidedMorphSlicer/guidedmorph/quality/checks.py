"""Every check of a registration, as the report holds them."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch

from guidedmorph.geometry.points import Points
from guidedmorph.geometry.sampling import CPU
from guidedmorph.geometry.transform import Registration
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.quality import driving
from guidedmorph.quality.conclusion import conclusion
from guidedmorph.quality.deformation import inverse_error, jacobian_figures
from guidedmorph.quality.figures import Figures, figure
from guidedmorph.quality.gland_fit import GlandFit
from guidedmorph.quality.match import Match
from guidedmorph.quality.tre import target_errors
from guidedmorph.quality.visit import Visit


def measure(
    registration: Registration,
    region: Volume,
    match: Match | GlandFit | None,
    *,
    fixed_points: Points | None = None,
    moving_points: Points | None = None,
    label_pairs: Sequence[tuple[Segmentation, Segmentation, Segmentation]] = (),
    drive_points: tuple[Points, Points] | None = None,
    doubt: Volume | None = None,
    current: Visit | None = None,
    prior: Visit | None = None,
    is_unrefined: bool = False,
    device: torch.device = CPU,
    **more: Any,
) -> Figures:
    """`region` is what drove the fit, on a grid parallel to the fixed scan. A label pair is (fixed, moving, warped).

    `more` are figures that were measured elsewhere.
    """
    kind = "gland" if isinstance(match, GlandFit) else "match"
    figures: Figures = {
        **({kind: {name: _rounded(value) for name, value in asdict(match).items()}} if match else {}),
        "jacobian": jacobian_figures(registration.forward, region, device),
        "inverse_error_mm": inverse_error(registration, region),
    }
    if fixed_points and moving_points:
        figures["tre_mm"] = target_errors(registration, fixed_points, moving_points)
    if label_pairs:
        from guidedmorph.quality.overlap import overlaps  # SciPy takes a quarter of a second to load

        figures["labels"] = [
            {"pair": number} | row
            for number, pair in enumerate(label_pairs, 1)
            for row in overlaps(*pair, registration.forward.grid, device)
        ]
    if current or prior:
        from guidedmorph.quality.lesion_table import lesion_table

        figures["lesions"] = lesion_table(registration, current, prior)
    if drive_points:
        figures["drive_points_mm"] = driving.residuals(registration, *drive_points, doubt)
    if is_unrefined:
        figures["unrefined"] = True
    figures |= more
    return conclusion(figures) | figures


def _rounded(value: Any) -> Any:
    if isinstance(value, tuple):
        return [figure(item) for item in value]
    return value if isinstance(value, bool) else figure(value)
