"""Trained models in the panel and the console, with the real worker."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scenes
from desktop import Desktop

import guidedmorph
from guidedmorph.errors import InputError
from guidedmorph.io.model_file import write_model
from guidedmorph.prostate_phantom import prostate_pair
from GuidedMorphSlicerLib import install, tasks
from GuidedMorphSlicerLib.panel import purposes
from GuidedMorphSlicerLib.panel.state import State

STORED = Path(__file__).parents[1] / "training" / "stored" / "breast-v1.safetensors"


@pytest.fixture
def breast_model(tmp_path):
    path = tmp_path / "Ünï.safetensors"
    write_model(path, replace(guidedmorph.read_model(STORED), validation={"tre_mm": 1.234}))
    return path


@pytest.fixture
def gland_model(tmp_path):
    return shutil.copy(STORED.with_name("prostate-v1.safetensors"), tmp_path / "gland.safetensors")


def choose_model(panel, path):
    panel.unfold("modelSection")
    Desktop.file = path
    panel.click("chooseModelButton")
    panel.wait()


def test_a_chosen_model_is_described_used_and_saved_with_the_scene(panel, scans, a_small_pair, breast_model, tmp_path):
    choose_model(panel, breast_model)
    assert "registers breast MRI" in panel.text("modelText") and "Landmark error, mm: 1.23" in panel.text("modelText")
    panel.click("refineBox")
    result = panel.register(*scans)
    assert "model" in result.report["driven_by"] and not result.settings["refine"]
    assert "model's answer is not refined" in panel.text("verdictDetails")
    points_ras = a_small_pair.fixed_points.ras
    console = panel.logic.result(panel.logic.register(*scans, model=breast_model, refine=False))
    expected = guidedmorph.register(a_small_pair.fixed, a_small_pair.moving, model=breast_model, refine=False)
    for found in (result, console):
        assert np.allclose(
            found.registration().forward(points_ras), expected.registration.forward(points_ras), atol=0.05
        )

    reopened = State(scenes.reopened(panel.scene, tmp_path))
    assert [each["path"] for each in reopened.models] == [str(breast_model)] and not reopened.settings.refine
    panel.choose(purposeChoice=purposes.PURPOSES["general"].label)
    assert not panel["modelSection"].isVisible() and not panel.session.state.models


def test_a_wrong_damaged_changed_or_missing_file_is_refused_with_its_cause(panel, scans, breast_model, gland_model):
    panel.choose(fixedSelector=scans[0], movingSelector=scans[1])
    choose_model(panel, breast_model)
    choose_model(panel, gland_model)
    assert "purpose is prostate" in panel.text("modelMessage")
    gland_model.write_bytes(gland_model.read_bytes()[:-9])
    choose_model(panel, gland_model)
    assert "truncated or damaged" in panel.text("modelMessage") and breast_model.name in panel.text("modelText")

    for change, cause in (
        (lambda: shutil.copy(STORED, breast_model), "has changed"),
        (breast_model.unlink, "no longer"),
    ):
        change()
        panel.settle(panel.session.refresh)
        assert cause in panel.text("registerHint") and not panel["registerButton"].isEnabled()
    with pytest.raises(InputError, match="model does not exist"):
        panel.logic.register(*scans, model=breast_model)
    panel.click("removeModelButton")
    assert panel.usable("registerButton") and not panel["refineBox"].isEnabled()


def test_with_a_prostate_model_the_outlines_are_optional(panel, gland_model, tmp_path):
    pair = prostate_pair(1, small=True)
    ultrasound, mri, _, moving_gland = scenes.add_prostate(panel.scene, pair)
    panel.choose(purposeChoice=purposes.PURPOSES["prostate"].label, mriSelector=mri, ultrasoundSelector=ultrasound)
    panel.choose(targetPointsSelector=scenes.add_points(panel.scene, pair.moving_targets.ras))
    assert not panel["registerButton"].isEnabled()
    choose_model(panel, gland_model)
    assert not panel["refineBox"].isChecked() and "outline" in panel["refineBox"].toolTip()
    panel.unfold()
    panel.click("startButton")
    assert not panel.text("geometryMessage") and panel.screen.pixels("Yellow").mean() > 20
    result = panel.register()
    assert result.verdict == "review" and "no outlines" in panel.text("verdictText")
    assert "initial_ras" in result.report["driven_by"]
    assert panel["targetsTable"].rowCount() == len(pair.moving_targets.ras) and "no margin" in panel.text("targetsHint")
    panel.click("acceptButton")
    Desktop.file = tmp_path / "plan"
    panel.click("exportTargetsButton")
    assert (tmp_path / "plan" / "targets.csv").exists()
    panel.choose(movingOutlineSelector=moving_gland)
    assert "Outline the gland in the ultrasound" in panel.text("registerHint")


def test_choosing_a_model_offers_its_packages_and_no_others(panel, breast_model, monkeypatch):
    real = install.Python.version
    monkeypatch.setattr(install.Python, "version", lambda self, name: None if name == "monai" else real(self, name))
    panel.agrees = False
    choose_model(panel, breast_model)
    assert "Install monai now?" in panel.questions[0] and not panel.session.state.models
    assert not install.plan("models").builds and install.plan() is None


def test_the_worker_reads_a_model_once_until_its_file_changes(breast_model):
    first = tasks._kept_model(str(breast_model))
    assert tasks._kept_model(str(breast_model)) is first
    write_model(breast_model, replace(first, validation={}))
    assert tasks._kept_model(str(breast_model)).validation == {}
