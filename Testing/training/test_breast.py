"""The breast networks learn within seconds at a tiny size, and the pipeline uses what they learnt."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from Testing.registration.solving import solve
from torch.utils.data import default_collate

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.sampling import CPU
from guidedmorph.geometry.space import apply_matrix
from guidedmorph.geometry.transform import Transform
from guidedmorph.geometry.volume import Volume
from guidedmorph.io.manifest import Row
from guidedmorph.networks.flows import fused, resized, warped
from guidedmorph.networks.guidedmorph import GuidedMorph
from guidedmorph.networks.model import Model
from guidedmorph.phantom import scan_grid
from guidedmorph.registration.comparison import Comparison
from guidedmorph.registration.learned.predicting import as_field
from guidedmorph.registration.learned.views import GUIDANCE, KNOWN, frame, views
from guidedmorph.registration.pair import Pair
from guidedmorph.training.api import task_for
from guidedmorph.training.recipe import read_recipe
from guidedmorph.training.synthetic import breast

TINY = {
    "architecture.cell": 2,
    "architecture.stem_channels": [4],
    "architecture.hint_poolings": [1],
    "architecture.unet_channels": [8, 8],
    "architecture.swin_embedding": 8,
    "architecture.swin_depths": [1, 1],
    "architecture.final_channels": [16],
    "preprocessing.shape": [32, 32, 56],
    "preprocessing.octaves": 1,
}
CUBE = (16, 16, 16)
patient = cache(lambda seed: breast.pair(seed, "small"))


def task_with(changes=None):
    return task_for(read_recipe("breast", changes=TINY | (changes or {})))


def prepared(task, seed):
    return task.prepare(Row(1, "1", "1", patient(seed)))


def trained(task, draw, steps, rate):
    torch.manual_seed(0)
    network, random = task.build(), np.random.default_rng(0)
    optimiser = torch.optim.AdamW(network.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for step in range(steps):
        optimiser.zero_grad()
        batch = default_collate([task.augment(draw(random), random) for _ in range(2)])
        task.loss(network, batch, step / steps)["loss"].backward()
        optimiser.step()
        schedule.step()
    return network.eval().requires_grad_(False)


def as_model(task, network):
    weights = {name: weight.numpy() for name, weight in network.state_dict().items()}
    return Model(task.recipe.purpose, task.recipe.architecture, task.recipe.preprocessing, weights)


@cache
def seen(seed):
    return prepared(task_with(), seed)


def patch(random, seed=1):
    """A cube of a breast, as the moving image and, under a flow that no loss is told, as the fixed one."""
    whole = seen(seed)["fixed"]
    sites = np.argwhere(whole[GUIDANCE, 8:-8, 8:-8, 8:-8] * whole[KNOWN, 8:-8, 8:-8, 8:-8] > 0.2)
    cube = whole[:, *(slice(first, first + 16) for first in random.choice(sites))]
    moving = torch.tensor(cube, dtype=torch.float32)
    flow = resized(torch.tensor(random.normal(0, 0.9, (1, 3, 2, 2, 2)), dtype=torch.float32), CUBE)
    return {"fixed": warped(moving[None], flow)[0].numpy(), "moving": moving.numpy(), "flow": flow[0]}


@cache
def learnt(backbone, similarity):
    changes = {"architecture.backbone": backbone, "objective.similarity": similarity, "objective.lambda": 0.005}
    task = task_with(changes)
    return task, trained(task, patch, 120, 4e-3)


@pytest.fixture(scope="module")
def a_model():
    return as_model(*learnt("voxelmorph", "correlation"))


@pytest.fixture(scope="module")
def a_segmenter():
    changes = {"preprocessing.voxel_mm": 7.0, "preprocessing.patch": [16, 32, 16]}
    task = task_for(read_recipe("breast-segmentation", changes=changes))
    samples = [prepared(task, seed) for seed in (1, 2)]
    return task, trained(task, lambda random: samples[random.integers(2)], 60, 2e-2)


def tre_mm(transform, columns):
    return np.linalg.norm(transform(columns["fixed_points"].ras) - columns["moving_points"].ras, axis=1).mean()


def solved(settings=None, **options):
    return solve(patient(0)["fixed"], patient(0)["moving"], settings, **options)


@pytest.fixture(scope="module")
def by_default():
    return solved()


@pytest.fixture(scope="module")
def unrefined(a_model):
    return solved({"refine": False}, model=a_model)


@pytest.mark.parametrize(("backbone", "similarity"), [("voxelmorph", "correlation"), ("transmorph", "squared-error")])
def test_each_backbone_learns_to_halve_the_error_on_images_it_never_saw(backbone, similarity):
    network = learnt(backbone, similarity)[1]
    unseen = default_collate([patch(np.random.default_rng(draw), seed=0) for draw in range(12)])
    flow = resized(fused(network(unseen["fixed"][:, :KNOWN], unseen["moving"][:, :KNOWN]), CUBE), CUBE)
    is_tissue = unseen["fixed"][:, GUIDANCE] > 0.2
    left, before = (float((found - unseen["flow"]).norm(dim=1)[is_tissue].mean()) for found in (flow, 0))
    assert left < 0.5 * before


def test_the_v_net_learns_the_breast_of_a_patient_it_never_saw(a_segmenter):
    task, network = a_segmenter
    assert task.figures(network, prepared(task, 0))["breast_dice"] > 0.85


def test_alpha_doubles_after_each_fifth_and_two_resamplings_are_another_loss():
    network, batch = learnt("voxelmorph", "correlation")[1], default_collate([patch(np.random.default_rng(1))])
    task = task_with({"objective.first_stage": 0, "objective.alpha": 0.5})
    for done, alpha in ((0, 0.5), (0.19, 0.5), (0.2, 1), (0.6, 4), (0.99, 8)):
        parts = task.loss(network, batch, done)
        assert parts["loss"] == pytest.approx(parts["whole"] + alpha * parts["guided"] + 3 * parts["roughness"])
    assert task_with({"objective.resamplings": 2}).loss(network, batch, 0)["whole"] != pytest.approx(parts["whole"])


@pytest.mark.parametrize(("stages", "sees_masks"), [([1], False), ([2], True)])
def test_only_stage_2_is_shown_the_masks(stages, sees_masks):
    network = task_with({"architecture.stages": stages}).build()
    fixed, moving = torch.rand(2, 1, 2, 12, 12, 12)
    (flow,), (other,) = network(fixed, moving), network(fixed * torch.tensor([1, 0]).view(2, 1, 1, 1), moving)
    assert torch.equal(flow, other) != sees_masks


@pytest.mark.parametrize(("guidance", "column"), [("breast", "fixed_mask"), ("dense", "fixed_guidance")])
def test_the_network_is_shown_the_mask_that_the_setting_names(guidance, column):
    pair = Pair(**{name: item for name, item in patient(0).items() if "points" not in name})
    preprocessing = task_with({"preprocessing.guidance": guidance}).recipe.preprocessing
    found = views(pair, Comparison(pair, True, CPU), np.eye(4), preprocessing)
    mask = patient(0)[column]
    found_mm3 = float(found.fixed[GUIDANCE].sum()) * found.grid.spacing_mm.prod()
    assert found_mm3 == pytest.approx(mask.values.sum() * mask.grid.spacing_mm.prod(), rel=0.05)


def test_a_flow_becomes_the_same_field_on_oblique_knots():
    scan = scan_grid((40, 30, 12), (2.5, 3, 6), (20, -10, 35))
    grid, slope = frame(scan, (8, 12, 16)), np.random.default_rng(0).normal(0, 0.05, (3, 3))
    flow = np.linalg.solve(grid.ijk_to_ras[:3, :3], slope @ grid.voxel_centres_ras().reshape(-1, 3).T)[::-1]
    flow = torch.tensor(flow.reshape(3, *grid.shape).copy(), dtype=torch.float32, device=CPU)
    field = as_field(flow, grid, scan.covering(scan.corners_ras, 6.0, beyond=1)).in_ras()
    points_ras = np.random.default_rng(1).uniform(-15, 15, (50, 3))
    assert np.abs(field.at(points_ras)[0] - points_ras @ slope.T).max() < 0.01


def test_the_network_improves_on_the_affine_and_training_reports_the_same_error(a_model, unrefined):
    affine = Transform(unrefined.raw.affine_ras, None, unrefined.raw.grid)
    found_mm = tre_mm(unrefined.registration.forward, patient(0))
    assert found_mm < 0.75 * tre_mm(affine, patient(0))
    assert found_mm == pytest.approx(tre_mm(unrefined.raw, patient(0)), abs=0.05)
    task = task_with()
    unmasked = {name: item for name, item in patient(0).items() if not name.endswith("mask")}
    figures = task.figures(learnt("voxelmorph", "correlation")[1], task.prepare(Row(1, "1", "1", unmasked)))
    assert figures["tre_mm"] == pytest.approx(found_mm, abs=0.2)


def test_the_order_and_direction_of_the_axes_change_little(a_model, unrefined):
    def sagittal(scan):
        reorder = np.array([[0, 0, 1, 0], [-1, 0, 0, scan.grid.shape[1] - 1], [0, 1, 0, 0], [0, 0, 0, 1]])
        values = np.ascontiguousarray(scan.values[:, ::-1].transpose(2, 0, 1))
        return Volume(values, Grid(values.shape, scan.grid.ijk_to_ras @ reorder))

    other = solve(sagittal(patient(0)["fixed"]), sagittal(patient(0)["moving"]), {"refine": False}, model=a_model)
    points_ras = patient(0)["fixed_points"].ras
    assert np.linalg.norm(other.raw(points_ras) - unrefined.raw(points_ras), axis=1).mean() < 0.4


def test_a_wild_network_neither_folds_the_result_nor_spoils_the_refined_one(a_model, by_default, monkeypatch):
    flow = torch.zeros(1, 3, 16, 16, 28)
    flow[..., 6:10, 8:12, 5:9] = torch.tensor(np.random.default_rng(0).normal(3, 3, (3, 4, 4, 4)))
    monkeypatch.setattr(GuidedMorph, "forward", lambda *_: [flow])
    alone, refined = solved({"refine": False}, model=a_model), solved(model=a_model)
    points_ras = patient(0)["fixed"].grid.coarsened(7).voxel_centres_ras().reshape(-1, 3)
    assert np.linalg.det(alone.raw.linearised(points_ras)[1]).min() < 0
    assert np.linalg.det(alone.registration.forward.linearised(points_ras)[1]).min() > 0
    assert tre_mm(refined.registration.forward, patient(0)) < 1.05 * tre_mm(by_default.registration.forward, patient(0))


def test_the_v_net_supplies_the_guidance_that_is_not_given(a_model, a_segmenter, by_default):
    model, segmenter = (
        replace(a_model, preprocessing=a_model.preprocessing | {"guidance": "breast"}),
        as_model(*a_segmenter),
    )
    with pytest.raises(InputError, match="--fixed-mask and --moving-mask, or a segmentation model"):
        solved(model=model)
    raw = solved({"refine": False}, model=model, segmenter=segmenter).raw
    affine_mm = np.linalg.norm(
        apply_matrix(raw.affine_ras, patient(0)["fixed_points"].ras) - patient(0)["moving_points"].ras, axis=1
    )
    assert tre_mm(raw, patient(0)) < 0.75 * affine_mm.mean()
    guided_mm, default_mm = (
        tre_mm(solution.registration.forward, patient(0))
        for solution in (solved({"guidance": "mask"}, segmenter=segmenter), by_default)
    )
    assert guided_mm != default_mm
    assert guided_mm < 1.2 * default_mm


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"preprocessing.shape": [12, 12, 13]}, "multiples of 4"),
        ({"preprocessing.shape": [512, 512, 512]}, "over 33,554,432 voxels"),
        ({"architecture.cell": 4}, "do not fit together"),
        ({"architecture.backbone": "transmorph", "architecture.swin_heads": [3, 3]}, "do not fit together"),
        ({"architecture.stages": [2, 1]}, "architecture.stages"),
        ({"architecture.final_channels": [0]}, "architecture.final_channels"),
    ],
)
def test_sizes_that_cannot_work_are_refused_before_training(change, cause):
    with pytest.raises(InputError, match=cause):
        task_with(change)


def test_each_seed_is_another_patient_with_dense_tissue_inside_the_breast():
    sizes = []
    for columns in map(patient, range(3)):
        for side in ("fixed", "moving"):
            mask, dense = columns[f"{side}_mask"], columns[f"{side}_guidance"]
            assert 0 < dense.values.sum() == (dense.values * mask.values).sum()
            ijk = np.round(mask.grid.to_ijk(columns[f"{side}_points"].ras)).astype(int)
            assert mask.values[*ijk.T[::-1]].mean() > 0.9
        sizes.append(mask.values.sum())
    assert max(sizes) > 1.1 * min(sizes)
