"""Training the prostate networks on labels: the gland, and the structures inside it where a row has them."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, avg_pool3d, interpolate

from guidedmorph.errors import InputError
from guidedmorph.geometry.distance import depth_mm
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import CPU, ras_to_sampler, sample
from guidedmorph.geometry.space import apply_matrix
from guidedmorph.geometry.volume import Volume
from guidedmorph.io.manifest import Row
from guidedmorph.networks.prostate import Answer, ProstateNetwork, warped
from guidedmorph.registration.dice import MultiscaleDice, one_sided
from guidedmorph.registration.gland.learned import cubes
from guidedmorph.registration.gland.outline import share_on
from guidedmorph.registration.learned.checking import check_cubes
from guidedmorph.registration.view import field_of_view
from guidedmorph.training.recipe import Recipe
from guidedmorph.training.task import Sample, Task, read_pair

_HALO_MM = 6.0
_LEAST_HELD = 0.5  # of a gland, within its cube
_STRAIN, _SHIFT_MM, _BEND_MM, _BEND_KNOTS = 0.03, 2.6, 1.3, 5  # of the augmentation
_IMAGE, _LABELS, _SHOWN = slice(0, 1), slice(1, 3), slice(3, 4)


class ProstateTask(Task):
    best_figure = "multiscale_dice"
    higher_is_better = True
    columns = ("fixed", "moving", "fixed_mask", "moving_mask")

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        recipe.choice("architecture.stages", (["affine", "local"], ["affine"], ["local"]))
        for name in ("vit_voxels", "patch", "hidden", "layers", "heads", "channels", "first_kernel"):
            recipe.within(f"architecture.{name}", 1, 4096)
        levels, sizes = recipe.within("architecture.levels", 1, 6), recipe.architecture
        recipe.within("architecture.finest_level", 0, levels)
        recipe.within("objective.lambda", 0, 1e6)
        check_cubes(recipe.preprocessing, 2**levels)
        self._voxels, self._voxel_mm = recipe.preprocessing["voxels"], recipe.preprocessing["voxel_mm"]
        self._half_mm = self._voxels * self._voxel_mm / 2
        if sizes["vit_voxels"] % sizes["patch"] or sizes["hidden"] % sizes["heads"]:
            raise InputError("The sizes do not divide; make vit_voxels a multiple of patch, and hidden of heads.")
        recipe.choice("architecture.first_kernel", (1, 3, 5, 7))

    def prepare(self, row: Row) -> Sample:
        job = read_pair(row, "prostate")
        pair, prepared = job.pair, {}
        both = cubes(pair, field_of_view(pair.fixed), self.recipe.preprocessing, CPU)
        for side, cube in zip(("fixed", "moving"), both, strict=True):
            gland, structures = (getattr(pair, f"{side}_{kind}") for kind in ("mask", "guidance"))
            if cube.grid.contains(gland.grid.to_ras(np.argwhere(gland.values)[::50, ::-1])).mean() < _LEAST_HELD:
                raise InputError(f"The {side} gland lies far from the middle of its scan; crop the scan round it.")
            labels = [_smoothed(mask, cube.grid) for mask in (gland, structures)]
            prepared[side] = torch.stack([cube.values, *labels, cube.shown]).numpy()
            if points := getattr(job, f"{side}_points"):
                prepared[f"{side}_points"] = apply_matrix(ras_to_sampler(cube.grid), points.ras).astype(np.float32)
        return prepared

    def build(self) -> nn.Module:
        return ProstateNetwork(self.recipe.architecture)

    def augment(self, sample: Sample, random: np.random.Generator) -> Sample:
        """Each scan gets an affine of its own and the ultrasound a bend. Both may be mirrored."""
        is_mirrored, augmented = random.random() < 0.5, {}
        for side in ("fixed", "moving"):
            cube = torch.tensor(sample[side])[None]
            change = random.normal(size=(1, 3, 4)) * (*[_STRAIN] * 3, _SHIFT_MM / self._half_mm)
            matrix = np.eye(3, 4) * (-1 if is_mirrored else 1, 1, 1, 1) + change
            places = affine_grid(torch.tensor(matrix).float(), list(cube.shape), align_corners=False)
            if side == "fixed":
                bends = torch.tensor(random.normal(size=(1, 3, *[_BEND_KNOTS] * 3)) * _BEND_MM / self._half_mm).float()
                places += interpolate(bends, self._voxels, mode="trilinear", align_corners=True).movedim(1, -1)
            augmented[side] = warped(cube, places)[0].numpy()
        return augmented

    def loss(self, network: nn.Module, batch: dict[str, Tensor], done: float) -> dict[str, Tensor]:
        fixed, moving = batch["fixed"], batch["moving"]
        answer = network(fixed[:, _IMAGE], moving[:, _IMAGE])
        with torch.autocast(fixed.device.type, enabled=False):
            misfit = 1 - self._dice(fixed, moving, answer)
            if answer.shift is None:
                return {"loss": misfit}
            bending = _bending_energy(answer.shift * self._half_mm, self._voxel_mm)
            loss = misfit + self.recipe.objective["lambda"] * bending
            if "affine" in self.recipe.architecture["stages"]:
                # Judged alone too, or the LocalNet would take over its work.
                loss = loss + 1 - self._dice(fixed, moving, Answer(answer.affine, None))
        return {"loss": loss, "misfit": misfit, "bending": bending}

    def figures(self, network: nn.Module, sample: Sample) -> dict[str, float]:
        device = next(network.parameters()).device
        given = {name: torch.tensor(values, device=device)[None] for name, values in sample.items()}
        answer = network(given["fixed"][:, _IMAGE], given["moving"][:, _IMAGE])
        figures = {"multiscale_dice": float(self._dice(given["fixed"], given["moving"], answer))}
        if "fixed_points" in given:
            fixed, moving = given["fixed_points"][0], given["moving_points"][0]
            landed = _read(answer.places(given["fixed"].shape), fixed)
            for name, found in (("start_tre_mm", fixed), ("tre_mm", landed)):
                figures[name] = float((found - moving).norm(dim=1).nanmean()) * self._half_mm
        return figures

    def _dice(self, fixed: Tensor, moving: Tensor, answer: Answer) -> Tensor:
        """Within the ultrasound's view, over the labels that the pairs have."""
        carried = warped(moving[:, _LABELS], answer.places(fixed.shape)) * fixed[:, _SHOWN]
        scores = _multiscale_dice(self._voxels, self._voxel_mm, fixed.device)(
            fixed[:, _LABELS] * fixed[:, _SHOWN], carried
        )
        is_drawn = fixed[:, _LABELS].flatten(2).any(2)
        return (scores * is_drawn).sum() / is_drawn.sum().clamp(min=1)


@cache
def _multiscale_dice(voxels: int, voxel_mm: float, device: torch.device) -> MultiscaleDice:
    with torch.inference_mode(False):
        return MultiscaleDice(Grid((voxels,) * 3, np.diag([voxel_mm] * 3 + [1])), device)


def _read(places: Tensor, points: Tensor) -> Tensor:
    return sample(places[0].movedim(-1, 0), points).T


def _smoothed(mask: Volume | None, cube: Grid) -> Tensor:
    """Smoothed outward at about a millimetre, so that a thin urethra survives coarse voxels."""
    if not mask:
        return torch.zeros(cube.shape)
    parts = max(1, round(float(cube.spacing_mm[0])))
    fine = cube.parallel([(1 / parts - 1) / 2] * 3, cube.size * parts, 1 / parts)
    is_inside = share_on(mask, fine, CPU) > 0.5
    soft = one_sided((depth_mm(is_inside, fine, _HALO_MM) - fine.spacing_mm[0] / 2) * ~is_inside)
    return avg_pool3d((soft - soft.min())[None], parts)[0]


def _bending_energy(shift_mm: Tensor, voxel_mm: float) -> Tensor:
    """The mean squared second derivatives of shifts (B, K, J, I, 3)."""
    slopes = {axis: shift_mm.diff(dim=axis) for axis in (1, 2, 3)}
    terms = [(1 + (a != b)) * slopes[a].diff(dim=b).square().mean() for a in slopes for b in range(a, 4)]
    return torch.stack(terms).sum() / voxel_mm**4
