"""start -> rigid -> affine -> deformable, from the outlines of a gland on ultrasound (fixed) and MRI (moving)."""

import numpy as np
import torch

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.separable import along, tensor
from guidedmorph.geometry.space import Array, apply_matrix
from guidedmorph.geometry.spline import SplineField
from guidedmorph.geometry.volume import Volume
from guidedmorph.progress import Steps
from guidedmorph.quality.gland_fit import GlandFit
from guidedmorph.registration.field import Field, interpolating
from guidedmorph.registration.gland.fit import OutlineFit
from guidedmorph.registration.gland.outline import Outline
from guidedmorph.registration.gland.pose import Pose
from guidedmorph.registration.gland.ties import joined, point_ties, structure_ties
from guidedmorph.registration.inverse import both_ways
from guidedmorph.registration.pair import Pair, Solution
from guidedmorph.registration.points import start_from
from guidedmorph.registration.view import field_of_view
from guidedmorph.settings import Settings

_ITERATIONS = 10
_KNOT_MM, _MARGIN_VOXEL_MM, _AROUND_MM = 5.0, 7.0, 14.0
_CLEARLY_BETTER = 0.6  # of the misfit, 1 - Dice


def solve_outlines(pair: Pair, settings: Settings, steps: Steps, device: torch.device) -> Solution:
    assert pair.fixed_mask
    assert pair.moving_mask
    with steps("mask"):
        view = field_of_view(pair.fixed)
        fixed = Outline(pair.fixed_mask, view, pair.fixed_exclusion, device)
        moving = Outline(pair.moving_mask, _whole(pair.moving.grid), pair.moving_exclusion, device)
    with steps("start"):
        pose = Pose(fixed, moving)
        given_ras = pair.initial_ras
        if given_ras is None:
            given_ras = start_from(*pair.drive_points) if pair.drive_points else np.eye(4)
        start_ras = pose.refined(pose.centred(given_ras[:3, :3]), "shift")
    with steps("rigid"):
        rigid_ras, other_ras = pose.refined(start_ras, "rigid"), pose.refined(pose.turned(start_ras), "rigid")
        is_reoriented = 1 - pose.dice(other_ras) < _CLEARLY_BETTER * (1 - pose.dice(rigid_ras))
        if is_reoriented and pair.initial_ras is None and not pair.drive_points:
            start_ras = rigid_ras = other_ras
    with steps("affine"):
        affine_ras = pose.refined(rigid_ras, "affine") if settings.runs("affine") else rigid_ras
    with steps("stage1"):
        fit = OutlineFit(fixed, moving, start_ras, settings.smoothness)
        fit.shifted(affine_ras)
        ties = [point_ties(*pair.drive_points)] if pair.drive_points else []
        fit.improve(_ITERATIONS, joined(ties))
    if pair.fixed_guidance and pair.moving_guidance and settings.runs("stage2"):
        with steps("stage2"):
            ties += structure_ties(pair.fixed_guidance, pair.moving_guidance, fit)
            fit.improve(_ITERATIONS // 2, joined(ties))

    with steps("inverse"):
        around_ras = np.vstack([fixed.interior_ras(), apply_matrix(np.linalg.inv(rigid_ras), moving.interior_ras())])
        scale = max(fixed.scale, moving.scale)
        knots, coarse = (
            pair.fixed.grid.covering(around_ras, mm * scale, beyond=round(_AROUND_MM / mm))
            for mm in (_KNOT_MM, _MARGIN_VOXEL_MM)
        )
        field = _field(fit, knots) if settings.runs("stage1") else None
        registration = both_ways(fit.affine_ras if field else affine_ras, field, pair.fixed.grid, pair.moving.grid)
    with steps("compare"):
        places_ras = coarse.voxel_centres_ras().reshape(-1, 3)
        # What a simpler transform leaves out of the likeliest motion is part of its error.
        left_out_mm = np.linalg.norm(fit(places_ras) - registration.forward(places_ras), axis=1)
        margin_mm = (fit.margins_mm(places_ras).cpu().numpy() + left_out_mm).astype(np.float32).reshape(coarse.shape)
        match = _figures(fixed, moving, rigid_ras, fit.affine_ras, given_ras, pair.fixed.grid, is_reoriented)
    region_grid = pair.fixed.grid.covering(fixed.interior_ras(), 2 * fixed.scale)
    region = fixed.at(tensor(region_grid.voxel_centres_ras(), device))[0] < 0
    return Solution(
        registration,
        Volume(region.cpu().numpy(), region_grid),
        match,
        str(device),
        rigid_ras=rigid_ras,
        view=view,
        margin_mm=Volume(margin_mm, coarse),
    )


def _whole(scan: Grid) -> Volume:
    grid = scan.coarsened(2.0)
    return Volume(np.ones(grid.shape, bool), grid)


def _field(fit: OutlineFit, knots: Grid) -> Field:
    shifts = fit.shifts_ras(knots.voxel_centres_ras().reshape(-1, 3))
    matrices = [tensor(interpolating(count), shifts.device) for count in knots.shape]
    coefficients_mm = along(shifts.T.reshape(3, *knots.shape), matrices)
    return Field.from_ras(SplineField(coefficients_mm.cpu().numpy(), knots), shifts.device)


def _figures(
    fixed: Outline, moving: Outline, rigid_ras: Array, affine_ras: Array, given_ras: Array, scan: Grid, turned: bool
) -> GlandFit:
    device = fixed.inside.device
    ours, theirs = fixed.interior_ras(), apply_matrix(np.linalg.inv(rigid_ras), moving.interior_ras())
    is_visible = fixed.shows(theirs)
    both = ours[fixed.shows(ours) & moving.shows(apply_matrix(rigid_ras, ours))], theirs[is_visible]
    sizes = [scan.to_ijk(points).std(0) if len(points) > 1 else np.full(3, np.nan) for points in both]
    surface = apply_matrix(rigid_ras, fixed.surface(3 * fixed.scale).cpu().numpy())
    left, _, right = np.linalg.svd(affine_ras[:3, :3] @ np.linalg.inv(given_ras[:3, :3]))
    return GlandFit(
        fixed.volume_ml,
        moving.volume_ml,
        float(is_visible.mean()),
        float(moving.at(tensor(surface, device))[0].square().mean().sqrt()),
        float(np.degrees(np.arccos(np.clip((np.trace(left @ right) - 1) / 2, -1, 1)))),
        tuple((sizes[0] / sizes[1]).tolist()),
        turned,
    )
