"""start -> rigid -> affine -> deformable, from the outlines of a gland on ultrasound (fixed) and MRI (moving)."""

from typing import NamedTuple

import numpy as np
import torch

from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.masks import centre_ras
from guidedmorph.geometry.separable import tensor
from guidedmorph.geometry.space import Array, apply_matrix
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.progress import Steps
from guidedmorph.quality.gland_fit import GlandFit
from guidedmorph.registration.device import one_thread
from guidedmorph.registration.field import Field
from guidedmorph.registration.gland.fit import OutlineFit, Ties
from guidedmorph.registration.gland.outline import Outline
from guidedmorph.registration.gland.pose import Pose, closest, degrees_between
from guidedmorph.registration.gland.ties import joined, model_ties, point_ties, structure_ties
from guidedmorph.registration.inverse import both_ways
from guidedmorph.registration.pair import Pair, Solution
from guidedmorph.registration.points import start_from
from guidedmorph.registration.view import field_of_view
from guidedmorph.settings import Settings

_TRIAL_ITERATIONS, _ITERATIONS = 3, 6
_KNOT_MM, _MARGIN_VOXEL_MM, _AROUND_MM = 5.0, 7.0, 14.0
_ANOTHER_POSE_DEGREES, _ANOTHER_TIP_DEGREES = 25.0, 20.0
_USUAL_RADIUS_MM = 22.0
_USUAL_SURPRISE = 25.0
_TIP_SURPRISE = 8.0  # what a far tip must gain, since it is the less likely
_FAR_WORSE = 1.7  # times the misfit, 1 - Dice
# Real outlines can fit a wrong orientation better than the right one, so another must fit far better, and well.
_CLEAR_SURPRISE = 70.0


class _Begun(NamedTuple):
    fit: OutlineFit
    given_ras: Array  # the orientation that the headers or the user gave
    is_reoriented: bool = False
    is_ambiguous: bool = False


def solve_outlines(pair: Pair, settings: Settings, steps: Steps, device: torch.device) -> Solution:
    with steps("mask"):
        view = field_of_view(pair.fixed)
    raw = None
    if pair.model:
        from guidedmorph.registration.gland.learned import answer  # it loads MONAI

        with steps("start"):
            raw = answer(pair, pair.model, view, settings, device)
    if not (pair.fixed_mask and pair.moving_mask):
        assert raw
        with steps("inverse"):
            return _unchecked(pair, raw, view, settings, device)
    return _fitted(pair, raw, view, settings, steps, device)


@one_thread()
def _fitted(
    pair: Pair, raw: Transform | None, view: Volume, settings: Settings, steps: Steps, device: torch.device
) -> Solution:
    assert pair.fixed_mask and pair.moving_mask
    with steps("mask"):
        fixed = Outline(pair.fixed_mask, view, pair.fixed_exclusion, device)
        moving = Outline(pair.moving_mask, _whole(pair.moving.grid), pair.moving_exclusion, device)
    ties = [point_ties(*pair.drive_points)] if pair.drive_points else []
    begun = _begun(pair, fixed, moving, joined(ties), settings, steps)
    fit = begun.fit
    with steps("stage1"):
        if raw and pair.model and settings.refine:
            ties += model_ties(fixed.interior_ras, raw, pair.model.validation, fit)
        fit.allow_for_discord()
        fit.improve(_ITERATIONS, joined(ties))
    if pair.fixed_guidance and pair.moving_guidance and settings.runs("stage2"):
        with steps("stage2"):
            ties += structure_ties(pair.fixed_guidance, pair.moving_guidance, fit)
            fit.improve(_ITERATIONS // 2, joined(ties))

    with steps("inverse"):
        # Overlap alone would spin a round gland, so the simpler results are those closest to the likeliest motion.
        inside_ras = fixed.interior_ras[::7]
        landed_ras = fit(inside_ras)
        rigid_ras = closest(inside_ras, landed_ras, like_ras=begun.given_ras)
        around_ras = np.vstack([inside_ras, apply_matrix(np.linalg.inv(rigid_ras), moving.interior_ras[::7])])
        scale = max(fixed.scale, moving.scale)
        knots, coarse = (
            pair.fixed.grid.covering(around_ras, mm * scale, beyond=round(_AROUND_MM / mm))
            for mm in (_KNOT_MM, _MARGIN_VOXEL_MM)
        )
        if raw and not settings.refine and settings.runs("affine"):
            affine_ras, field = raw.affine_ras, Field.from_ras(raw.field, device) if raw.field else None
        elif settings.runs("stage1"):
            affine_ras, field = fit.affine_ras, Field.through(fit.shifts_ras, knots, device)
        else:
            affine_ras, field = closest(inside_ras, landed_ras) if settings.runs("affine") else rigid_ras, None
        registration = both_ways(affine_ras, field, pair.fixed.grid, pair.moving.grid)
    with steps("compare"):
        places_ras = coarse.voxel_centres_ras().reshape(-1, 3)
        # What a simpler transform leaves out of the likeliest motion is part of its error.
        left_out_mm = np.linalg.norm(fit(places_ras) - registration.forward(places_ras), axis=1)
        margin_mm = (fit.margins_mm(places_ras) + left_out_mm).astype(np.float32).reshape(coarse.shape)
        departure_mm = np.linalg.norm(registration.forward(inside_ras) - landed_ras, axis=1).mean()
        region = pair.fixed.grid.covering(inside_ras, 2 * fixed.scale, beyond=1)
        is_gland = fixed.at(tensor(region.voxel_centres_ras(), device))[0] < 0
        return Solution(
            registration,
            Volume(is_gland.cpu().numpy(), region),
            _figures(fixed, moving, rigid_ras, begun, pair.fixed.grid, float(departure_mm)),
            str(device),
            rigid_ras=rigid_ras,
            view=view,
            margin_mm=Volume(margin_mm, coarse),
            raw=raw,
        )


def _unchecked(pair: Pair, raw: Transform, view: Volume, settings: Settings, device: torch.device) -> Solution:
    """A network's answer, freed of folds. With no outline, a ball in the middle of the view stands for the gland."""
    middle_ras = centre_ras(view)
    region = pair.fixed.grid.covering([middle_ras], _USUAL_RADIUS_MM / 8, beyond=8)
    is_near = np.linalg.norm(region.voxel_centres_ras() - middle_ras, axis=-1) < _USUAL_RADIUS_MM
    near_ras = region.voxel_centres_ras()[is_near]
    rigid_ras = closest(near_ras, raw(near_ras), like_ras=np.eye(4) if pair.initial_ras is None else pair.initial_ras)
    affine_ras = raw.affine_ras if settings.runs("affine") else rigid_ras
    field = Field.from_ras(raw.field, device) if raw.field else None
    registration = both_ways(affine_ras, field, pair.fixed.grid, pair.moving.grid)
    return Solution(registration, Volume(is_near, region), None, str(device), rigid_ras=rigid_ras, view=view, raw=raw)


def _begun(pair: Pair, fixed: Outline, moving: Outline, ties: Ties | None, settings: Settings, steps: Steps) -> _Begun:
    """The first steps in the given orientation, or in another where the outlines leave no doubt that it is wrong."""

    def tried(start_ras: Array, affine_ras: Array) -> OutlineFit:
        fit = OutlineFit(fixed, moving, start_ras, affine_ras, settings.smoothness)
        fit.improve(_TRIAL_ITERATIONS, ties)
        return fit

    with steps("start"):
        pose = Pose(fixed, moving)
        given_ras = _orientation(pair)
        start_ras = pose.refined(pose.centred(given_ras[:3, :3]), "shift")
        if pair.initial_ras is not None:
            placed_ras = pose.refined(pair.initial_ras, "shift")
            if 1 - pose.dice(placed_ras) < _FAR_WORSE * (1 - pose.dice(start_ras)):
                start_ras = placed_ras
    with steps("rigid"):
        rigid_ras = pose.refined(start_ras, "rigid")
    with steps("affine"):
        fit = tried(start_ras, pose.refined(rigid_ras, "affine"))
        if fit.surprise >= _USUAL_SURPRISE:
            fit = min(fit, tried(start_ras, start_ras), key=lambda found: found.surprise)
        fit, hides_tip = _likeliest(fit, [tried(tip_ras, tip_ras) for tip_ras in pose.tipped(start_ras)])
        is_usual = fit.surprise < _USUAL_SURPRISE
        poses = [rigid_ras, *pose.turned(start_ras)]
        others = [found for found in poses if degrees_between(found, start_ras) > _ANOTHER_POSE_DEGREES]
        other_ras = max(others, key=pose.dice, default=None)
        if other_ras is None or (is_usual and 1 - pose.dice(other_ras) > _FAR_WORSE * (1 - pose.dice(rigid_ras))):
            return _Begun(fit, given_ras, is_ambiguous=hides_tip)
        other_ras = pose.refined(other_ras, "rigid")
        other = tried(other_ras, other_ras)
    is_reoriented = other.surprise < min(fit.surprise - _CLEAR_SURPRISE, _CLEAR_SURPRISE)
    is_turned = degrees_between(other.affine_ras, fit.affine_ras) > 2 * _ANOTHER_POSE_DEGREES
    # An orientation that fits as usual keeps the benefit of the doubt.
    is_rival = other.surprise < fit.surprise + (-_USUAL_SURPRISE / 2 if is_usual else _USUAL_SURPRISE)
    is_ambiguous = (hides_tip or (is_turned and is_rival)) and not is_reoriented
    return _Begun(other if is_reoriented and pair.initial_ras is None else fit, given_ras, is_reoriented, is_ambiguous)


def _likeliest(upright: OutlineFit, tipped: list[OutlineFit]) -> tuple[OutlineFit, bool]:
    """With whether another, which is tipped far from it, fits about as well."""
    handicap = _TIP_SURPRISE * max(1.0, upright.surprise / _USUAL_SURPRISE)  # a loose fit's surprise says less
    costs = {upright: upright.surprise} | {fit: fit.surprise + handicap for fit in tipped}
    best = min(costs, key=costs.__getitem__)
    rivals = [fit for fit in costs if degrees_between(fit.affine_ras, best.affine_ras) > _ANOTHER_TIP_DEGREES]
    return best, any(fit.surprise < best.surprise + _TIP_SURPRISE / 2 for fit in rivals)


def _orientation(pair: Pair) -> Array:
    """The headers', unless the user's start or points say otherwise."""
    if pair.initial_ras is not None:
        return pair.initial_ras
    pointed_ras = start_from(*pair.drive_points) if pair.drive_points else np.eye(4)
    return pointed_ras if degrees_between(pointed_ras, np.eye(4)) > _ANOTHER_POSE_DEGREES else np.eye(4)


def _whole(scan: Grid) -> Volume:
    grid = scan.coarsened(2.0)
    return Volume(np.ones(grid.shape, bool), grid)


def _figures(
    fixed: Outline, moving: Outline, rigid_ras: Array, begun: _Begun, scan: Grid, departure_mm: float
) -> GlandFit:
    ours, theirs = fixed.interior_ras, apply_matrix(np.linalg.inv(rigid_ras), moving.interior_ras)
    is_visible = fixed.shows(theirs)
    is_scanned = moving.shows(apply_matrix(rigid_ras, ours))
    both = ours[fixed.shows(ours) & is_scanned], theirs[is_visible]
    sizes = [scan.to_ijk(points).std(0) + 1e-9 if len(points) else np.full(3, np.nan) for points in both]
    surface_ras = apply_matrix(rigid_ras, fixed.surface(3 * fixed.scale).cpu().numpy())
    return GlandFit(
        fixed.volume_ml,
        moving.volume_ml,
        float(is_visible.mean()),
        float(moving.at(tensor(surface_ras, fixed.inside.device))[0].square().mean().sqrt()),
        degrees_between(rigid_ras, begun.given_ras),
        tuple((sizes[0] / sizes[1]).tolist()),
        begun.is_reoriented,
        begun.is_ambiguous,
        float(is_scanned.mean()),
        departure_mm,
        begun.fit.discord,
    )
