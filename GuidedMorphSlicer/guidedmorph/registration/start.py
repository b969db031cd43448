"""The rigid and affine fit, from a start that needs no help: every translation is tried at once, by FFT."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from guidedmorph.geometry.space import Array, apply_matrix, rotation, translation
from guidedmorph.presets import PRESETS
from guidedmorph.progress import Steps
from guidedmorph.registration.affine import AffineFit, Model
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.pair import Pair
from guidedmorph.registration.points import start_from
from guidedmorph.registration.similarity import ImageTerm, is_as_good
from guidedmorph.settings import Settings

_TURN_MM, _SEARCH_MM, _CHOICE_MM, FINE_MM = 16.0, 9.0, 4.5, 2.1
_CANDIDATES = 3
_STILL = 0.8  # a phase of this merit as it lies needs no search
_DEFORMS_MM = 20.0
_CLOSE_CALL = 0.06  # in correlation
_DEFORMED = 0.2  # past this misfit, no matrix aligns the fine detail that could tell them apart
_LEAST_OVERLAP = 0.25  # of the most that any translation gives
_CONVINCING = 0.5  # a fit of less merit is tried again with the patient turned
_TURNS_DEGREES = (-60, -30, 30, 60)


def fit_affine(comparison: Comparison, pair: Pair, settings: Settings, steps: Steps) -> Array:
    """Fixed point -> moving point. Several starts are fitted before one is chosen, since a wrong one can lead."""
    is_one_sitting = PRESETS[settings.preset].is_one_sitting
    may_scale = settings.runs("affine") and not is_one_sitting
    models: list[Model] = ["shift", "rigid", "affine"] if may_scale else ["shift", "rigid"]
    with steps("start"):
        search = _term(comparison, _SEARCH_MM)
        coarse, choice = AffineFit(search), AffineFit(_term(comparison, _CHOICE_MM))
        given = [] if pair.initial_ras is None else [pair.initial_ras]
        lay_still = is_one_sitting and _merit(*coarse.agreement(np.eye(4))) > _STILL
        starts = given or ([np.eye(4)] if lay_still else _starts(comparison, search))
        if pair.drive_points:
            starts = [*starts, start_from(*pair.drive_points)]

    def fitted(start: Array) -> tuple[float, list[Array]]:
        """The merit of a start, and the start followed by its fit with each model but the shift."""
        fits = [start]
        for model in models[1:]:
            fits.append(coarse.refined(fits[-1], 9, model))
        return _merit(*choice.agreement(fits[-1])) - _defiance(fits[-1], pair), fits

    with steps(models[-1]):
        tried = [fitted(start) for start in starts]
        if max(merit for merit, _ in tried) < _CONVINCING and not given:
            tried += [fitted(start) for start in _turned_starts(comparison)]
        _, fits = max(tried, key=lambda found: found[0])
        # The shift starts where the best fit put the region's centre, and keeps the start's own turn.
        centre_ras = search.fixed.grid.centre_ras
        fits[0] = coarse.refined(translation(apply_matrix(fits[-1] - fits[0], centre_ras)) @ fits[0], 5, "shift")
        return _simplest(comparison, choice, dict(zip(models, fits, strict=True)), is_final=not settings.runs("stage1"))


def _defiance(fit_ras: Array, pair: Pair) -> float:
    """What a fit's merit loses by missing the user's points further than tissue deforms."""
    if not pair.drive_points:
        return 0.0
    fixed, moving = pair.drive_points
    return max(
        0.0, float(np.linalg.norm(apply_matrix(fit_ras, fixed.ras) - moving.ras, axis=1).mean()) / _DEFORMS_MM - 1
    )


def _simplest(comparison: Comparison, choice: AffineFit, fits: dict[Model, Array], *, is_final: bool) -> Array:
    """A round or featureless body matches itself turned or sheared, so each freedom must earn its place."""
    misfits = {model: 1 - choice.agreement(fit)[0] for model, fit in fits.items()}
    close = {model: fit for model, fit in fits.items() if misfits[model] < min(misfits.values()) + _CLOSE_CALL}
    if not is_final and (len(close) == 1 or "affine" not in fits):
        return close.popitem()[1]
    judge, refined = choice, [choice.refined(fit, 8, model) for model, fit in close.items()]
    if is_final or min(misfits.values()) < _DEFORMED:
        judge = AffineFit(_term(comparison, FINE_MM))
        refined = [judge.refined(fit, 8 if is_final else 2, model) for model, fit in zip(close, refined, strict=True)]
    left = [1 - judge.agreement(fit)[0] for fit in refined]
    return next(fit for fit, misfit in zip(refined, left, strict=True) if is_as_good(misfit, min(left)))


def _term(comparison: Comparison, preset_mm: float) -> ImageTerm:
    voxel_mm = comparison.voxel_mm(preset_mm)
    return comparison.correlation(voxel_mm, comparison.region(voxel_mm))


def _starts(comparison: Comparison, search: ImageTerm) -> list[Array]:
    starts = [np.eye(4), *_likely_shifts(search, np.eye(4), _CANDIDATES)]
    voxel_mm = comparison.voxel_mm(_SEARCH_MM)
    if comparison.region(voxel_mm) is not comparison.automatic:
        # A mask may match in many places, so the scans without it propose a start too.
        whole = comparison.correlation(voxel_mm, comparison.automatic)
        starts += [AffineFit(whole).refined(start, 8, "rigid") for start in _likely_shifts(whole, np.eye(4), 1)]
    return starts


def _turned_starts(comparison: Comparison) -> list[Array]:
    """Fitted on larger voxels, where each turn reaches the angles between it and the next."""
    term = _term(comparison, _TURN_MM)
    fit = AffineFit(term)
    turns = (rotation(axis * degrees) for axis, degrees in product(np.eye(3), _TURNS_DEGREES))
    starts = [fit.refined(start, 10, "rigid") for turn in turns for start in _likely_shifts(term, turn, 2)]
    return sorted(starts, key=lambda start: -_merit(*fit.agreement(start)))[:_CANDIDATES]


def _likely_shifts(term: ImageTerm, turn_ras: Array, count: int) -> list[Array]:
    """The matrices `turn_ras @ translation` under which the images correlate best, the best first."""
    fixed, moving = term.fixed.grid, term.moving
    grid = fixed.covering(moving.grid.moved(np.linalg.inv(turn_ras)).corners_ras, fixed.spacing_mm)
    values, known = (image.on_any(grid.moved(turn_ras)) for image in (moving, moving.known_share()))
    score = _masked_correlation(term.fixed.values, term.weight, values, known)
    starts = []
    for _ in range(count):
        kji = np.array(np.unravel_index(int(score.argmax()), score.shape))
        # Index 0 lays the fixed image's last voxel on the moving image's first.
        starts.append(turn_ras @ translation(grid.to_ras(kji[::-1]) - fixed.to_ras(fixed.size - 1)))
        score[tuple(slice(max(index - 3, 0), index + 4) for index in kji)] = -1  # a fit from here would find the same
    return starts


def _masked_correlation(a: Tensor, a_weight: Tensor, b: Tensor, b_weight: Tensor) -> Tensor:
    """The correlation over the overlap at every shift, discounted where the overlap is small."""
    shape = [-((m + n - 1) // -8) * 8 for m, n in zip(a.shape, b.shape, strict=True)]
    a, a_weight = a.flip(0, 1, 2), a_weight.flip(0, 1, 2)
    a_sums, b_sums = (
        torch.fft.rfftn(torch.stack([weight, weight * values, weight * values * values]), shape)
        for values, weight in ((a, a_weight), (b, b_weight))
    )
    count, sum_a, sum_b, sum_ab, sum_aa, sum_bb = (
        torch.fft.irfftn(a_sums[m] * b_sums[n], shape) for m, n in ((0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (0, 2))
    )
    overlap = (count / count.max()).clamp(min=1e-6)
    count = count.clamp(min=1e-3)
    spread_a, spread_b = sum_aa - sum_a * sum_a / count, sum_bb - sum_b * sum_b / count
    floor = 0.01 * spread_a.max() * spread_b.max() + 1e-12  # empty air correlates with anything
    correlation = (sum_ab - sum_a * sum_b / count) / (spread_a * spread_b).clamp(min=floor).sqrt()
    return torch.where(overlap > _LEAST_OVERLAP, _merit(correlation, overlap), -1)


def _merit[Number: (float, Tensor)](correlation: Number, overlap: Number) -> Number:
    """A small overlap correlates well by chance."""
    return correlation * overlap**0.25
