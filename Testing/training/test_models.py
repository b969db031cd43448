import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import save_file

import guidedmorph
from guidedmorph import InputError, Model, read_model
from guidedmorph.cli.main import main
from guidedmorph.geometry.masks import centre_ras
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.sampling import CPU
from guidedmorph.io import model_file
from guidedmorph.io.manifest import read_manifest
from guidedmorph.io.model_file import write_model
from guidedmorph.networks.guidedmorph import GuidedMorph
from guidedmorph.networks.loading import load_network
from guidedmorph.networks.prostate import ProstateNetwork
from guidedmorph.prostate_phantom import prostate_pair
from guidedmorph.registration.learned.segmenting import segmented
from guidedmorph.registration.scan import Scan
from guidedmorph.training.api import purpose_of
from guidedmorph.training.curves import Curves

STORED = Path(__file__).parent / "stored"
LINEAR = Model(
    "breast",
    {"width": 2},
    {"voxel_mm": 1.5},
    {"weight": np.float32([[1, 2, 3], [4, 5, 6]]), "bias": np.float32([10, 20])},
    {"error": 0.25},
)


def linear(architecture):
    return torch.nn.Linear(3, architecture["width"])


@pytest.fixture
def a_file(tmp_path):
    write_model(tmp_path / "Doe.safetensors", LINEAR)
    return tmp_path / "Doe.safetensors"


def test_a_model_comes_back_and_runs(a_file):
    model = read_model(a_file)
    assert (model.purpose, model.preprocessing, model.validation) == ("breast", {"voxel_mm": 1.5}, {"error": 0.25})
    assert load_network(linear, model, "cpu")(torch.ones(3)).tolist() == [16, 35]


def test_no_truncation_or_flipped_bit_is_taken_for_a_model(a_file):
    whole = a_file.read_bytes()
    for place in range(1, len(whole), 3):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            a_file.write_bytes(damaged)
            with pytest.raises(InputError, match="The model "):
                read_model(a_file)


def too_new(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 2)
        write_model(path, LINEAR)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: torch.save(linear({"width": 1}), path), "not a safetensors file"),
        (lambda path: save_file(LINEAR.weights, path), "made by another program"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4]), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"1.5", b"2.5")), "checksum does not match"),
        (too_new, "format version 2, newer"),
        (lambda path: write_model(path, replace(LINEAR, weights={"bias": np.float32([np.inf])})), "NaN or infinite"),
        (lambda path: write_model(path, replace(LINEAR, architecture=None)), "lacks its"),
        (lambda path: write_model(path, replace(LINEAR, purpose="prostate")), "choose the preset prostate"),
        (lambda path: write_model(path, replace(LINEAR, purpose="lung")), "purpose is 'lung'"),
    ],
)
def test_a_model_that_cannot_serve_is_refused_with_the_cause(a_file, its_files, spoil, cause):
    spoil(a_file)
    with pytest.raises(InputError, match=cause) as refusal:
        guidedmorph.register(its_files.fixed, its_files.moving, model=a_file)
    assert "Doe" not in str(refusal.value)


@pytest.mark.parametrize("architecture", [{"width": 3}, {"width": 10**9}, {"width": 10**15}, {"width": "2"}, {}])
def test_weights_that_do_not_fit_are_refused_before_memory_is_spent(architecture, monkeypatch):
    def fill(layer):
        if layer.out_features >= 10**9:
            pytest.fail("an absurd layer was filled")

    monkeypatch.setattr(torch.nn.Linear, "reset_parameters", fill)
    with pytest.raises(InputError, match="weights do not fit"):
        load_network(linear, replace(LINEAR, architecture=architecture), "cpu")


def test_reading_a_model_imports_no_torch(a_command, a_file, its_files, tmp_path):
    models = ["--model", a_file] * 2
    done = a_command("register", its_files.fixed, its_files.moving, *models, "--out", tmp_path / "out")
    assert (done.status, done.notes) == (2, ["Two models have the purpose breast; give one."])
    assert "safetensors" in done.imported
    assert not {"torch", "monai", "matplotlib"} & done.imported


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--no-refine"], "give --model"),
        (["--model", STORED / "breast-v1.safetensors", "--preset", "breast-phases"], "breast-phases cannot use"),
    ],
)
def test_options_that_make_no_sense_together_are_refused(its_files, tmp_path, capsys, options, cause):
    assert main([*map(str, ["register", its_files.fixed, its_files.moving, "--out", tmp_path, *options])]) == 2
    assert cause in capsys.readouterr().err


def test_a_stored_model_gives_the_flow_that_it_gave_when_it_was_written():
    network = load_network(GuidedMorph, read_model(STORED / "breast-v1.safetensors"), "cpu")
    fixed, moving = torch.tensor(np.random.RandomState(0).rand(2, 1, 2, 8, 8, 8), dtype=torch.float32)
    found = [float(flow[0, axis].mean()) for flow in network(fixed, moving) for axis in range(3)]
    assert found == pytest.approx([0.0091892, 0.0093011, 0.0088733, 0.025172, 0.02518, 0.024676], rel=1e-3)


def test_a_stored_prostate_model_maps_points_where_it_did_when_it_was_written():
    pair, model = prostate_pair(1, small=True), STORED / "prostate-v1.safetensors"
    raw = guidedmorph.register(pair.fixed, pair.moving, preset="prostate", model=model, warp=False).raw
    assert raw(pair.fixed_targets.ras) == pytest.approx(
        np.array([[9.66, -14.47, -0.62], [-7.93, 1.67, 4.28]]), abs=0.05
    )


def test_a_prostate_model_opens_with_the_unused_weights_of_an_older_monai():
    model = read_model(STORED / "prostate-v1.safetensors")
    unused = {"affine.vit.blocks.0.cross_attn.to_q.weight": np.ones((2, 2), np.float32)}
    network = load_network(ProstateNetwork, replace(model, weights={**model.weights, **unused}), CPU)
    assert network.state_dict().keys() == model.weights.keys()


def test_a_stored_v_net_outlines_what_it_did_when_it_was_written(a_small_pair):
    found = segmented(read_model(STORED / "breast-segmentation-v1.safetensors"), Scan(a_small_pair.fixed, CPU), CPU)
    assert [found[tissue].values.sum() for tissue in ("breast", "dense")] == pytest.approx([4077, 58], abs=5)
    assert centre_ras(found["breast"]) == pytest.approx([-1.31, 37.66, -0.2], abs=0.2)


def test_in_a_study_the_model_fits_the_visits_and_its_own_answer_is_kept(a_small_pair):
    prior = guidedmorph.Visit([a_small_pair.moving])
    options = {"model": STORED / "breast-v1.safetensors", "refine": False}
    result = guidedmorph.register_study(a_small_pair.fixed, prior, **options).priors[0].result
    assert result.report["models"][0]["checksum"].startswith("bd115ff8f424")
    assert np.array_equal(result.raw.affine_ras, result.registration.forward.affine_ras)
    assert result.raw.field is not None


def test_an_unrefined_breast_result_is_never_good_even_once_it_is_corrected(a_small_pair, tmp_path):
    scans, model = (a_small_pair.fixed, a_small_pair.moving), STORED / "breast-v1.safetensors"
    pairs = [Points(points.ras[:1]) for points in (a_small_pair.fixed_points, a_small_pair.moving_points)]
    unrefined = guidedmorph.register(*scans, model=model, refine=False, out=tmp_path)
    corrected = guidedmorph.register(*scans, previous=tmp_path, drive_points=pairs, refine=True)
    for result in (unrefined, corrected):
        assert result.verdict == "review" and "may hide a lesion's change" in " ".join(result.report["reasons"])
    assert guidedmorph.register(*scans, model=model).verdict == "good"


def test_a_missing_extra_names_its_install_command(a_file, monkeypatch):
    monkeypatch.setattr("guidedmorph.extras.find_spec", lambda name: name != "matplotlib")
    assert read_model(a_file).purpose == "breast"
    with pytest.raises(InputError, match=r'needs matplotlib; .* pip install "\.\[train\]"'):
        guidedmorph.train("manifest.csv", out="run")


def test_the_manuals_three_commands_lead_to_a_registration(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Curves, "draw", lambda self, path, best_step: path.touch())
    assert main(["generate", "--pairs", "3", "--out", "pairs"]) == 0
    quick = ["--steps", "1", "--set", "training.rate=1e-5"]
    assert main(["train", "pairs/manifest.csv", "--out", "run", *quick]) == 0
    scans = [f"pairs/breast-small-0-000/{side}.nrrd" for side in ("fixed", "moving")]
    assert main(["register", *scans, "--model", "run/model.safetensors", "--no-refine", "--out", "result"]) == 0
    report = guidedmorph.load("result").report
    with safe_open("run/model.safetensors", "numpy") as file:
        stored = json.loads(file.metadata()["guidedmorph"])
    assert report["models"] == [{name: stored[name] for name in ("purpose", "checksum", "validation")}]
    assert (report["settings"]["refine"], stored["training"]["training"]["rate"]) == (False, 1e-5)


def test_generated_pairs_name_their_purpose_and_spare_an_edited_manifest(tmp_path):
    manifest = guidedmorph.generate(out=tmp_path, purpose="prostate", pairs=1)
    assert purpose_of(read_manifest(manifest)) == "prostate"
    manifest.write_bytes(edited := manifest.read_bytes() + b"\n")
    with pytest.raises(InputError, match="choose another folder"):
        guidedmorph.generate(out=tmp_path, pairs=1)
    assert manifest.read_bytes() == edited
