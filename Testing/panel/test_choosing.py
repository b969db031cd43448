"""The panel before anything is registered."""

import json
import logging
import xml.etree.ElementTree as ElementTree
from datetime import date

import pytest
import pythonqt
import scenes
from desktop import MODULE_FILE, Desktop, file_under
from PySide6 import QtWidgets

from guidedmorph import presets
from guidedmorph.io.settings_file import read_settings
from guidedmorph.progress import _SHARE_DONE_AT_START
from guidedmorph.settings import CHOICES, Settings
from GuidedMorphSlicerLib import identity, review
from GuidedMorphSlicerLib.panel import purposes, words

UI = ElementTree.parse(MODULE_FILE.parent / "Resources" / "UI" / "GuidedMorphSlicer.ui")


def test_the_ui_file_uses_only_real_classes_and_properties(panel):
    names = [each.get("name") for tag in ("widget", "layout") for each in UI.iter(tag)]
    assert len(names) == len(set(names))
    headers = {each.findtext("class"): each.findtext("header") for each in UI.iter("customwidget")}
    assert headers == {name: f"{name}.h" for name in pythonqt.STAND_INS}
    for widget in UI.iter("widget"):
        meta = panel[widget.get("name")].metaObject()
        assert meta.className() == widget.get("class")
        assert all(meta.indexOfProperty(each.get("name")) >= 0 for each in widget.findall("property"))
        if widget.get("class") not in ("QWidget", "QLabel", "QProgressBar", "ctkCollapsibleButton"):
            assert widget.findtext("property[@name='toolTip']/string"), widget.get("name")
    assert not any(each.text.count("::") > 1 for each in UI.iter("enum")), "Qt 5 cannot read Qt 6's scoped names"


def test_the_stand_ins_refuse_what_slicer_would(panel):
    ui = panel.widget.ui
    for misuse in (lambda: ui.fixedSelector.box, lambda: setattr(ui.registerButton, "caption", "")):
        with pytest.raises(AttributeError):
            misuse()
    with pytest.raises(TypeError):
        ui.registerButton.text()
    with pytest.raises(AssertionError, match="no signal"):
        ui.registerButton.connect("clicked(int)", print)


def test_opening_shows_the_essentials_warms_the_worker_and_leaves_the_scene_alone(slicer_app):
    before = scenes.contents(slicer_app.scene)
    panel = slicer_app.open()
    assert all(panel[name].isVisible() for name in ("purposeChoice", "fixedSelector", "movingSelector"))
    assert all(each.folded for each in panel.window.findChildren(pythonqt.ctkCollapsibleButton))
    panel.until(lambda: "ready on the" in panel["engineDetails"].text())
    assert scenes.contents(panel.scene) == before


def test_every_disabled_button_says_why(panel, scans):
    for button in panel.window.findChildren(QtWidgets.QPushButton):
        if not button.isEnabled():
            assert button.toolTip().startswith(("Choose", "Register two")), button.objectName()
    assert "current scan" in panel.text("registerHint")
    panel.choose(fixedSelector=scans[0])
    assert panel.text("registerHint") == panel["registerButton"].toolTip() == "Choose the prior scan."
    panel.choose(movingSelector=scans[0])
    assert "two different scans" in panel.text("registerHint") and not panel["registerButton"].isEnabled()
    panel.choose(movingSelector=scans[1])
    assert not panel.text("registerHint") and panel.usable("registerButton").toolTip().startswith("Align")


def test_every_name_of_the_engine_has_a_label():
    assert all(set(keys) <= set(words.SETTINGS[setting]) for setting, keys in CHOICES.items() if setting != "preset")
    assert set(CHOICES["preset"]) <= set(purposes.PURPOSES)
    assert set(_SHARE_DONE_AT_START) - {"write"} <= set(words.STEPS)
    assert set(review.MODES) <= set(words.MODES) and set(review.STAGES) <= set(words.STAGES)


def test_a_new_preset_appears_as_a_purpose(slicer_app, monkeypatch):
    monkeypatch.setitem(presets.PRESETS, "liver", presets.PRESETS["general"])
    assert slicer_app.open()["purposeChoice"].findText("liver") == len(presets.PRESETS) - 1


def test_dates_are_shown_and_a_reversed_or_mixed_pair_is_flagged_and_never_logged(panel, scans, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    file_under(scans[0], StudyDate="20230105", PatientID="4711", PatientName="Doe^Jane")
    file_under(scans[1], StudyDate="20240229", PatientID="4712", PatientName="Doe^Jane")
    panel.choose(fixedSelector=scans[0], movingSelector=scans[1])
    assert (panel.text("fixedDate"), panel.text("movingDate")) == ("2023-01-05", "2024-02-29")
    assert "different patients" in panel.text("scansWarning") and "newer" in panel.text("scansWarning")
    panel.click("swapButton")
    assert panel.text("fixedDate") == "2024-02-29" and "newer" not in panel.text("scansWarning")
    told = caplog.text + "".join(capfd.readouterr()) + panel.text("scansWarning")
    assert not any(secret in told for secret in ("Doe", "471", "2024"))


@pytest.mark.parametrize(
    ("current", "prior", "differ"),
    [
        ({"PatientName": "DOE^JANE^^"}, {"PatientName": "Doe Jane"}, False),
        ({"PatientID": "1", "PatientName": "No name"}, {"PatientID": "1 ", "PatientName": "Doe"}, False),
        ({"PatientID": "Patient-1.2.3"}, {"PatientID": "Patient-1.2.4"}, False),  # Slicer's, for an empty tag
        ({"PatientID": "Patient-1"}, {"PatientID": "Patient-2"}, True),
        ({"PatientBirthDate": "19700101"}, {"PatientBirthDate": "19710101"}, True),
        ({"PatientID": "1"}, {}, False),
    ],
)
def test_patients_differ_only_where_both_scans_say_so(scans, current, prior, differ):
    file_under(scans[0], **current)
    file_under(scans[1], **prior)
    assert bool(identity.warnings(*scans)) == differ


def test_a_date_is_read_in_its_old_form_and_passed_over_if_it_is_none(scans):
    for text, day in (("2024.03.05", date(2024, 3, 5)), ("00000000", None), ("", None)):
        file_under(scans[0], StudyDate=text)
        assert identity.study_date(scans[0]) == day


def test_changing_or_deleting_a_scan_forgets_what_belonged_to_it(panel, scans, a_small_pair):
    dense, state = a_small_pair.fixed_dense, panel.session.state
    grid = dense.grid.ijk_to_ras
    masks = [scenes.add_volume(panel.scene, dense.values, grid, kind="vtkMRMLLabelMapVolumeNode") for _ in range(2)]
    other, points = scenes.add_volume(panel.scene, dense.values, grid), scenes.add_points(panel.scene, [(1, 2, 3)])
    panel.unfold()
    panel.choose(fixedSelector=scans[0], movingSelector=scans[1], fixedMaskSelector=masks[0])
    panel.choose(movingMaskSelector=masks[1], movingPointsSelector=points)
    panel.click("swapButton")
    assert [state.node(role) for role in ("fixed", "fixed_mask", "fixed_points")] == [scans[1], masks[1], points]

    panel.choose(fixedSelector=other)
    assert panel["fixedMaskSelector"].currentNode() is panel["fixedPointsSelector"].currentNode() is None
    assert panel["movingMaskSelector"].currentNode() is masks[0] and panel.scene.IsNodePresent(masks[1])
    panel.settle(lambda: panel.scene.RemoveNode(scans[0]))
    assert panel["movingSelector"].currentNode() is None, "the selector's move to a neighbour is no choice"
    assert state.node("moving") is state.node("moving_mask") is None


def test_settings_travel_through_the_command_lines_file(panel, tmp_path):
    panel.unfold()
    panel.choose(purposeChoice="Other 3D scans", similarityChoice="Squared error", deviceChoice="CPU")
    panel.settle(lambda: panel["smoothnessValue"].setValue(2.5))
    Desktop.file = tmp_path / "Ünï cödé" / "settings.json"
    panel.click("saveSettingsButton")
    chosen = Settings(preset="general", similarity="squared-error", device="cpu", smoothness=2.5)
    assert read_settings(Desktop.file) == chosen
    panel.click("resetSettingsButton")
    assert panel.session.state.settings == Settings(preset="general") and panel["smoothnessValue"].value() == 1

    finer_than_shown = {"smoothness": 0.3333, "device": "cuda:1", "frangi_percentile": 55}
    Desktop.file.write_text(json.dumps(finer_than_shown))
    panel.click("loadSettingsButton")
    assert panel.session.state.settings == Settings(**finer_than_shown)
    assert panel["deviceChoice"].currentText() == "cuda:1"
    Desktop.file.write_text('{"smoothness": -1}')
    panel.click("loadSettingsButton")
    assert "cannot be -1" in panel.text("settingsMessage") and panel.session.state.settings.smoothness == 0.3333
    Desktop.file = ""
    panel.click("loadSettingsButton")
    assert not panel.text("settingsMessage")


def test_a_scene_from_a_newer_release_is_explained_and_left_as_it_is(panel):
    panel.choose(purposeChoice="Other 3D scans")
    holder = panel.session.state.parameter_node
    panel.settle(lambda: holder.SetAttribute("GuidedMorph.Panel", '{"format_version": 2}'))
    panel.choose(purposeChoice="Breast MRI: compare two visits")
    assert "newer GuidedMorph" in panel.text("scansMessage")
    assert holder.GetAttribute("GuidedMorph.Panel") == '{"format_version": 2}'
