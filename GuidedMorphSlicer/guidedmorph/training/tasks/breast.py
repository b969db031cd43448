"""Training GuidedMorph: similarity(whole) + alpha x similarity(under the guidance) + lambda x roughness."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool3d

from guidedmorph.errors import InputError
from guidedmorph.geometry.sampling import CPU, ras_to_sampler, sample
from guidedmorph.geometry.separable import tensor
from guidedmorph.geometry.space import apply_matrix
from guidedmorph.io.manifest import Row
from guidedmorph.networks.flows import fused, roughness, warped
from guidedmorph.networks.guidedmorph import BACKBONES, STAGES, GuidedMorph
from guidedmorph.progress import Steps
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.guidance import doubled
from guidedmorph.registration.learned.checking import check_views
from guidedmorph.registration.learned.views import GUIDANCE, GUIDANCES, INTENSITY, KNOWN, TEXTURE, views
from guidedmorph.registration.start import fit_affine
from guidedmorph.training.recipe import Recipe
from guidedmorph.training.task import Sample, Task, read_pair

_SIDES = ("fixed", "moving")
_PUSHES = (4, 4, 6)  # the random deformation's vectors along k, j and i


class BreastTask(Task):
    best_figure = "misfit"

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        recipe.choice("architecture.backbone", BACKBONES)
        recipe.choice("architecture.stages", STAGES)
        recipe.choice("preprocessing.guidance", GUIDANCES)
        recipe.choice("objective.similarity", ("correlation", "squared-error"))
        recipe.choice("objective.resamplings", (1, 2))
        for key in ("objective.alpha", "objective.lambda", "objective.lambda_correlation", "objective.first_stage"):
            recipe.within(key, 0, 1000)
        recipe.within("training.deformation", 0, 0.2)
        check_views(recipe.preprocessing, side_multiple(GuidedMorph, recipe))
        recipe.within("architecture.hint_poolings", 1, recipe.architecture["cell"])

    @property
    def columns(self) -> tuple[str, ...]:
        kind = {"breast": "mask", "dense": "guidance"}.get(self.recipe.preprocessing["guidance"])
        return (*_SIDES, *(f"{side}_{kind}" for side in _SIDES if kind))

    @torch.no_grad()
    def prepare(self, row: Row) -> Sample:
        job = read_pair(row, "breast-visits")
        comparison = Comparison(job.pair, True, CPU)
        affine_ras = fit_affine(comparison, job.pair, job.settings, Steps())
        comparison.narrow(affine_ras)
        seen = views(job.pair, comparison, affine_ras, self.recipe.preprocessing, for_training=True)
        found = {"fixed": seen.fixed.half().numpy(), "moving": seen.moving.half().numpy()}
        if job.fixed_points and job.moving_points:  # they are only reported, and pick no checkpoint
            points_ras = np.stack([job.fixed_points.ras, job.moving_points.ras])
            fixed_ras, moving_ras = points_ras[:, np.isfinite(points_ras).all((0, 2))]
            found["landmarks"] = apply_matrix(ras_to_sampler(seen.grid), fixed_ras)
            found["misses_mm"] = apply_matrix(affine_ras, fixed_ras) - moving_ras
            found["flow_to_mm"] = affine_ras[:3, :3] @ seen.grid.ijk_to_ras[:3, 2::-1]
        return found

    def build(self) -> nn.Module:
        return GuidedMorph(self.recipe.architecture)

    def augment(self, sample: Sample, random: np.random.Generator) -> Sample:
        """Flips, either scan as the fixed one, and a fresh deformation of the moving one."""
        flipped = [axis for axis in (1, 2, 3) if random.random() < 0.5]
        fixed, moving = (torch.tensor(sample[side]).flip(flipped).float() for side in random.permutation(_SIDES))
        reach = self.recipe.training["deformation"] * random.random() * min(fixed.shape[1:])
        if reach:
            moving = warped(moving[None], tensor(random.normal(0, reach, (1, 3, *_PUSHES)), CPU))[0]
        return {"fixed": fixed.numpy(), "moving": moving.numpy()}

    def loss(self, network: nn.Module, batch: dict[str, Tensor], done: float) -> dict[str, Tensor]:
        objective, shape = self.recipe.objective, batch["fixed"].shape[2:]
        flows = network(batch["fixed"][:, :KNOWN], batch["moving"][:, :KNOWN])
        flow = fused(flows, shape)
        correlates = objective["similarity"] == "correlation"
        # Half the squared difference of two textures is one minus their local correlation.
        compared, share = (TEXTURE, 0.5) if correlates else (INTENSITY, 1.0)
        stiffness = objective["lambda_correlation" if correlates else "lambda"]
        alpha = 0 if self.recipe.preprocessing["guidance"] == "none" else doubled(objective["alpha"], done)
        fixed, moving = (batch[side][:, [compared, GUIDANCE, KNOWN]] for side in _SIDES)
        moved = moving
        for step in flows if objective["resamplings"] == 2 else [flow]:
            moved = warped(moved, step)
        whole, guided = share * _squared_errors(fixed, moved)
        rough = roughness(flow, shape)
        loss = whole + alpha * guided + stiffness * rough
        if len(flows) == 2 and objective["first_stage"]:
            # Stage 2 hides stage 1's errors from the loss until they outgrow its reach, and then the training lurches.
            first = _squared_errors(avg_pool3d(fixed, 2), warped(avg_pool3d(moving, 2), flows[0], shape))[0]
            loss = loss + objective["first_stage"] * (share * first + stiffness * roughness(flows[0], shape))
        return {"loss": loss, "whole": whole, "guided": guided, "roughness": rough}

    def figures(self, network: nn.Module, sample: Sample) -> dict[str, float]:
        device = next(network.parameters()).device
        fixed, moving = (tensor(sample[side], device)[None] for side in _SIDES)
        flow = fused(network(fixed[:, :KNOWN], moving[:, :KNOWN]), fixed.shape[2:])
        found = {"misfit": _misfit(fixed, warped(moving, flow)), "affine_misfit": _misfit(fixed, moving)}
        if len(sample.get("landmarks", ())):
            misses_mm = sample["misses_mm"] + _at(flow[0], sample["landmarks"]) @ sample["flow_to_mm"].T
            for name, misses in (("tre_mm", misses_mm), ("affine_tre_mm", sample["misses_mm"])):
                found[name] = float(np.linalg.norm(misses, axis=1).mean())
        return found


def side_multiple(build: type[nn.Module], recipe: Recipe) -> int:
    """What the network needs its input's sides to be multiples of. Sizes that do not fit together are refused."""
    for name, value in recipe.architecture.items():
        if not isinstance(value, str):
            recipe.within(f"architecture.{name}", 1, 1024)
    try:
        with torch.device("meta"):
            return int(build(recipe.architecture).side_multiple)  # type: ignore[arg-type]
    except (ArithmeticError, LookupError, RuntimeError, ValueError) as error:
        raise InputError(f"The architecture's sizes do not fit together ({error}); correct them.") from None


def _squared_errors(fixed: Tensor, moved: Tensor) -> Tensor:
    """The means over the whole region and under the masks. The channels are the image, its mask and where it counts."""
    (a, a_mask, a_known), (b, b_mask, b_known) = fixed.unbind(1), moved.unbind(1)
    weight = a_known * b_known.detach()
    sums = [(weight * difference.square()).sum() for difference in (a - b, a * a_mask - b * b_mask)]
    return torch.stack(sums) / (weight.sum() + 1e-6)


def _at(flow: Tensor, places: np.ndarray) -> np.ndarray:
    return sample(flow, tensor(places, flow.device)).T.cpu().numpy()


def _misfit(fixed: Tensor, moving: Tensor) -> float:
    """One minus the correlation of the textures."""
    weight, a, b = fixed[:, KNOWN] * moving[:, KNOWN], fixed[:, TEXTURE], moving[:, TEXTURE]
    return 1 - float((weight * a * b).sum() / ((weight * a * a).sum() * (weight * b * b).sum() + 1e-9).sqrt())
