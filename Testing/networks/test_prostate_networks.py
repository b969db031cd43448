"""The prostate networks, at a size that learns in seconds."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from Testing.registration.solving import moved

import guidedmorph
from guidedmorph import InputError
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import apply_matrix, rotation
from guidedmorph.networks.prostate import Answer, warped
from guidedmorph.training.api import task_for
from guidedmorph.training.generating import generate
from guidedmorph.training.recipe import read_recipe
from guidedmorph.training.synthetic import prostate
from guidedmorph.training.tasks.prostate import _bending_energy

TINY = {
    "preprocessing.voxels": 16,
    "preprocessing.voxel_mm": 5.0,
    "architecture.vit_voxels": 16,
    "architecture.patch": 4,
    "architecture.hidden": 32,
    "architecture.layers": 1,
    "architecture.levels": 2,
    "training.validations": 1,
    "training.test_share": 0,
    "training.rate": 4e-3,
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prostate")
    manifest = generate(purpose="prostate", pairs=10, out=folder / "pairs")

    def train(stages, steps):
        changes = TINY | {"architecture.stages": stages}
        return guidedmorph.train(manifest, out=folder / stages[0], steps=steps, changes=changes, cache=folder / "cache")

    return {"affine": train(["affine"], 130), "local": train(["local"], 130)}


@pytest.fixture(scope="module")
def unseen():
    return [prostate.pair(seed, "small") for seed in (901, 902, 903)]


def registered(pair, model, **options):
    return guidedmorph.register(pair["fixed"], pair["moving"], preset="prostate", model=model, warp=False, **options)


def error_mm(transform, pair):
    return np.linalg.norm(transform(pair["fixed_points"].ras) - pair["moving_points"].ras, axis=1).mean()


def test_each_network_learns_to_align_from_the_images_alone(trained, unseen):
    for model in trained.values():
        idle = replace(model, weights={name: weight * 0 for name, weight in model.weights.items()})
        start, end = ([error_mm(registered(p, m).registration.forward, p) for p in unseen] for m in (idle, model))
        assert np.mean(end) < 0.65 * np.mean(start)


def test_without_outlines_it_asks_for_a_review_and_reopens(trained, unseen, tmp_path):
    pair = unseen[0]
    result = registered(pair, trained["local"], targets=Points(pair["moving_points"].ras[:2]), out=tmp_path / "out")
    assert result.verdict == "review"
    assert "no outlines" in " ".join(result.report["reasons"])
    assert [row["margin_mm"] for row in result.report["targets"]] == [None, None]
    assert result.report["jacobian"]["folded_share"] == 0
    assert guidedmorph.load(tmp_path / "out").fusion.fixed_gland is None
    with pytest.raises(InputError, match="not outlined on the MRI"):
        registered(pair, trained["local"], fixed_mask=pair["fixed_mask"])


@pytest.mark.slow
def test_outlines_refine_the_answer_and_overrule_a_wild_one(trained, unseen):
    pair, model = unseen[1], trained["affine"]
    outlines = {name: pair[name] for name in ("fixed_mask", "moving_mask")}
    raw, refined = (registered(pair, model, refine=refine, **outlines) for refine in (False, True))
    assert error_mm(refined.registration.forward, pair) < 0.7 * error_mm(raw.registration.forward, pair)
    wild = replace(model, weights=model.weights | {"affine.head.4.bias": np.float32([0, 0, 0, 5] * 3)})
    overruled, plain = (registered(pair, m, **outlines).registration.forward for m in (wild, None))
    assert error_mm(overruled, pair) == pytest.approx(error_mm(plain, pair), abs=1e-3)
    assert registered(pair, wild, refine=False, **outlines).verdict == "failed"


def test_the_users_start_turns_the_ultrasound_for_the_network(trained, unseen):
    pair, turn = unseen[2], rotation((0, 70, 40))
    first = registered(pair, trained["local"]).registration.forward
    turned = registered(pair | {"fixed": moved(pair["fixed"], turn)}, trained["local"], initial=np.linalg.inv(turn))
    points_ras = pair["fixed_points"].ras
    assert np.abs(turned.registration.forward(apply_matrix(turn, points_ras)) - first(points_ras)).max() < 0.3


@pytest.mark.parametrize("outlines", [(), ("fixed_mask", "moving_mask")])
def test_a_fit_that_stops_at_rigid_is_rigid_with_a_model_too(trained, unseen, outlines):
    masks = {name: unseen[0][name] for name in outlines}
    forward = registered(unseen[0], trained["affine"], stop_after="rigid", refine=False, **masks).registration.forward
    assert np.linalg.svd(forward.affine_ras[:3, :3])[1] == pytest.approx([1, 1, 1])


def test_a_model_that_cannot_run_or_answers_nonsense_is_refused(trained, unseen):
    for model in trained.values():
        blown_up = {name: 1000 * weight for name, weight in model.weights.items()}
        for change, cause in (
            ({"weights": blown_up}, "is no deformation"),
            ({"preprocessing": {}}, "preprocessing.voxels is out of range"),
            ({"preprocessing": model.preprocessing | {"voxels": 17}}, "a multiple of 4"),
        ):
            with pytest.raises(InputError, match=cause):
                registered(unseen[0], replace(model, **change))


def test_the_fused_field_equals_two_warps():
    at = Answer(torch.eye(3, 4)[None], None).places(torch.Size((1, 1, 24, 24, 24)))
    image, shift = torch.sin(at @ torch.tensor([2.0, 1, -1.5]))[None], 0.1 * torch.cos(2 * at.flip(-1))
    affine = torch.tensor([[[0.7, 0.2, 0, 0.05], [-0.2, 0.7, 0, 0], [0, 0.1, 0.8, -0.05]]])
    twice = warped(warped(image, Answer(affine, None).places(image.shape)), at + shift)
    once = warped(image, Answer(affine, shift).places(image.shape))
    assert (once - twice)[..., 3:-3, 3:-3, 3:-3].abs().max() < 0.01


def test_bending_energy_is_that_of_a_known_field():
    k, j, i = torch.meshgrid(*[2.0 * torch.arange(8)] * 3, indexing="ij")
    assert float(_bending_energy(torch.stack([k * j, i * i, 5 * k], -1)[None], 2.0)) == pytest.approx((2 + 4) / 3)


def test_sizes_that_do_not_divide_are_refused():
    with pytest.raises(InputError, match="do not divide"):
        task_for(read_recipe("prostate", changes=["architecture.patch=5"]))
