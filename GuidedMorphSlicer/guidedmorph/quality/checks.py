"""Every check of a registration, as the report holds them."""

from collections.abc import Sequence
from dataclasses import asdict

import torch

from guidedmorph.geometry.points import Points
from guidedmorph.geometry.sampling import CPU
from guidedmorph.geometry.transform import Registration
from guidedmorph.geometry.volume import Segmentation, Volume
from guidedmorph.quality import driving
from guidedmorph.quality.deformation import inverse_error, jacobian_figures
from guidedmorph.quality.figures import Figures, figure
from guidedmorph.quality.match import Match
from guidedmorph.quality.tre import target_errors
from guidedmorph.quality.verdict import judge
from guidedmorph.quality.visit import Visit


def measure(
    registration: Registration,
    region: Volume,
    match: Match,
    *,
    fixed_points: Points | None = None,
    moving_points: Points | None = None,
    label_pairs: Sequence[tuple[Segmentation, Segmentation, Segmentation]] = (),
    drive_points: tuple[Points, Points] | None = None,
    doubt: Volume | None = None,
    current: Visit | None = None,
    prior: Visit | None = None,
    device: torch.device = CPU,
) -> Figures:
    """`region` is what drove the fit, on a grid parallel to the fixed scan. A label pair is (fixed, moving, warped)."""
    figures: Figures = {
        "match": {name: value if isinstance(value, bool) else figure(value) for name, value in asdict(match).items()},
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
    verdict, reasons = judge(figures)
    if drive_points and (reason := driving.unmet(figures["drive_points_mm"])):
        verdict, reasons = "review" if verdict == "good" else verdict, [*reasons, reason]
    return {"verdict": verdict, "reasons": reasons} | figures
