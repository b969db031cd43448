"""The mammography purpose and `logic.match`, with the real worker and the shipped matcher, on the phantom."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
import scenes
import slicer
from desktop import Desktop, file_under
from test_lesions_and_correcting import cells
from Testing.manual.pages import console_examples

import guidedmorph
from guidedmorph.errors import InputError
from guidedmorph.mammogram_phantom import mammogram_pair
from GuidedMorphSlicerLib.logic import Logic
from GuidedMorphSlicerLib.mammography.matching import RECORD
from GuidedMorphSlicerLib.panel import purposes

PURPOSE = purposes.PURPOSES["mammography"].label
AS_LOADED = np.diag([-1.0, -1, 1, 1])  # where Slicer puts a picture
OBLIQUE = scenes.pose((20, -35, 50), (40, -70, 15)) @ np.diag([0.47, 0.47, 2, 1])
NEAR_PX = 10  # within the mass; the matcher has its own tests
VIEWS = {"cc": "Red", "mlo": "Yellow"}


@pytest.fixture(scope="module")
def pair():
    return mammogram_pair(512)


@pytest.fixture
def scene(tmp_path):
    return scenes.new_scene(tmp_path / "cache")


def add_films(scene, pair, ijk_to_ras=AS_LOADED):
    return [scenes.add_volume(scene, film[None], ijk_to_ras) for film in (pair.cc, pair.mlo)]


def hang(panel, cc, mlo):
    panel.choose(purposeChoice=PURPOSE, ccSelector=cc, mloSelector=mlo)
    panel.wait()
    return panel.logic.matching(cc, mlo)


def ras(xy, ijk_to_ras=AS_LOADED):
    return (ijk_to_ras @ [*xy, 0, 1])[:3]


def click(panel, kind, point_ras, waits=True):
    """As Slicer's place mode does it."""
    selection = panel.scene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
    assert panel.scene.GetNodeByID("vtkMRMLInteractionNodeSingleton").GetInteractionModeAsString() == "Place"
    crosshair = panel.scene.GetFirstNodeByClass("vtkMRMLCrosshairNode")
    crosshair.SetCursorPositionXYZ(list(panel.screen.xyz(VIEWS[kind], point_ras)), panel.screen.node(VIEWS[kind]))
    points = panel.scene.GetNodeByID(selection.GetActivePlaceNodeID())
    if waits:
        panel.settle(lambda: points.AddControlPoint(list(point_ras)))
        panel.wait()
    else:
        points.AddControlPoint(list(point_ras))


def drawn(panel, kind, name):
    view_id = panel.screen.node(VIEWS[kind]).GetID()
    nodes = [node for node in panel.scene.GetNodesByClass("vtkMRMLMarkupsNode") if node.GetName().startswith(name)]
    return [n for n in nodes if n.GetDisplayNode().GetVisibility(view_id) and n.GetNumberOfControlPoints()]


def drag(panel, kind, name, index, by_ras):
    (node,) = drawn(panel, kind, name)
    assert not node.GetLocked()
    node.SetNthControlPointPositionWorld(index, *(scenes.world_points(node)[index] + by_ras))
    panel.settle(lambda: node.InvokeEvent(node.PointEndInteractionEvent))
    panel.wait()
    return scenes.world_points(node)[index]


def best_xy(matching):
    return np.array([matching.answer["candidates"][0][axis] for axis in "xy"])


def table(node):
    whole = node.GetTable()
    columns = [whole.GetColumn(index) for index in range(whole.GetNumberOfColumns())]
    return {each.GetName(): [str(each.GetValue(row)) for row in range(whole.GetNumberOfRows())] for each in columns}


def load_dicom(scene, folder, pixels, view, **tags):
    """MONOCHROME1, through Slicer's own reader."""
    data = pydicom.Dataset()
    data.set_pixel_data(4095 - pixels, "MONOCHROME1", 12)
    data.SOPClassUID = pydicom.uid.DigitalMammographyXRayImageStorageForPresentation
    usual = {"Modality": "MG", "ViewPosition": view, "ImageLaterality": "R", "PatientID": "anna-17"}
    usual |= {"ImagerPixelSpacing": [0.47, 0.47], "PatientOrientation": ["P", "L" if view == "CC" else "FL"]}
    data.update(usual | {"WindowCenter": 2600, "WindowWidth": 3000} | tags)
    (folder / view).mkdir(parents=True)
    data.save_as(path := folder / view / "image.dcm", enforce_file_format=True)
    node = scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", view)
    node.AddDefaultStorageNode(str(path))
    assert node.GetStorageNode().ReadData(node)
    return node, path


@pytest.mark.slow
def test_the_purpose_has_only_its_own_controls_and_gives_the_views_back(panel):
    before = (
        panel.screen.composite("Red").GetBackgroundVolumeID(),
        panel.screen.layout.GetLayoutNode().GetViewArrangement(),
    )
    assert not panel["filmsBox"].isVisible()
    panel.choose(purposeChoice="Breast MRI: motion between phases")
    panel.choose(purposeChoice=PURPOSE)
    others = set().union(*purposes.GROUPS.values()) - set(purposes.GROUPS["mammograms"])
    assert not any(panel[name].isVisible() for name in others)
    assert panel.text("filmsText") == "Choose the CC view, or load the sample data."
    panel.click("sampleButton")
    panel.wait()
    assert (panel.caption("Red"), panel.caption("Yellow")) == ("Left CC", "Left MLO")
    assert drawn(panel, "cc", "Candidate") and drawn(panel, "mlo", "Candidate")
    assert "digitised films" in panel.text("matcherLimits") and not panel["keepButton"].isEnabled()
    places = [row[3] for row in cells(panel["candidatesTable"])]
    panel.click_row("candidatesTable", places.index("upper outer, 2 o'clock, middle"))
    panel.click("keepButton")
    panel.wait()
    assert len(drawn(panel, "cc", "Findings")) == len(drawn(panel, "mlo", "Findings")) == 1

    panel.choose(purposeChoice="Other 3D scans")
    assert panel["registerButton"].isVisible() and not panel["findingsBox"].isVisible()
    assert not panel.caption("Red") and not drawn(panel, "cc", "")
    assert panel.screen.composite("Red").GetBackgroundVolumeID() == before[0]
    assert panel.screen.layout.GetLayoutNode().GetViewArrangement() == before[1]


def test_a_click_on_oblique_films_is_answered_accepted_and_survives_saving(panel, pair, tmp_path, monkeypatch):
    matching = hang(panel, *add_films(panel.scene, pair, OBLIQUE))
    assert "give the breast" in panel.text("filmsWarning") and panel.caption("Red") == "CC, side not known"
    for source, other in (("mlo", "cc"), ("cc", "mlo")):
        click(panel, source, ras(getattr(pair, f"{source}_mass_xy"), OBLIQUE))
        true_ras = ras(getattr(pair, f"{other}_mass_xy"), OBLIQUE)
        rings = drawn(panel, other, "Candidate")[0]
        assert np.linalg.norm(scenes.world_points(rings).mean(0) - true_ras) < 0.47 * NEAR_PX
        assert re.fullmatch(r"1: >?\d+%", rings.GetNthControlPointLabel(0))
        assert drawn(panel, other, "Band") and not drawn(panel, source, "Band")
        assert abs(panel.screen.xyz(VIEWS[other], true_ras)[2]) < 1e-3  # in the view's plane
    true_mm = np.linalg.norm(pair.cc_mass_xy - pair.cc_nipple_xy) * 0.47
    assert abs(int(re.search(r"is (\d+) mm from", panel.text("answerText"))[1]) - true_mm) < 5
    panel.click("keepButton")
    panel.wait()
    assert table(matching.node)["Quadrant"] == [""]
    panel.choose(sideChoice="Left")
    panel.wait()
    panel.choose(ccTopChoice="Lateral (outer)")
    panel.wait()
    assert cells(panel["keptTable"])[0][3] == "upper outer, 2 o'clock, middle"

    click(panel, "cc", ras((60, 350), OBLIQUE))
    assert panel.text("answerText").startswith("No convincing match") and "No convincing" in panel.caption("Yellow")
    assert not drawn(panel, "mlo", "Candidate") and not panel["keepButton"].isEnabled()
    panel.click("ownButton")
    click(panel, "mlo", ras((70, 400), OBLIQUE))
    panel.click("keepButton")
    panel.wait()
    kept, shown = table(matching.node), cells(panel["keptTable"])
    assert kept["Pair"] == ["F1", "F2"] and kept["Quadrant"][1] == "lower inner" and shown[1][1] == "own"

    assert panel.scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    again = Desktop(monkeypatch, tmp_path / "again")
    assert again.scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    again.open()
    assert cells(again["keptTable"]) == shown and again.caption("Red") == "Left CC"
    assert table(again.scene.GetFirstNodeByClass("vtkMRMLTableNode")) == kept
    (points,) = drawn(again, "mlo", "Findings")
    assert np.allclose(scenes.world_points(points)[1], ras((70, 400), OBLIQUE), atol=0.01)
    assert len(drawn(again, "cc", "Outline")) == 1
    again.click_row("keptTable", 0)
    again.click("dropButton")
    assert [row[0] for row in cells(again["keptTable"])] == ["F2"] and points.GetNumberOfControlPoints() == 1
    monkeypatch.setattr(again.logic.worker, "close", lambda: None)
    again.quit()


@pytest.mark.slow
def test_the_views_face_as_radiologists_read_them_however_they_are_stored(panel, pair):
    last = pair.mlo.shape[1] - 1
    cc = scenes.add_volume(panel.scene, pair.cc[None, ::-1].copy(), OBLIQUE)
    mlo = scenes.add_volume(panel.scene, pair.mlo[None, :, ::-1].copy(), AS_LOADED)
    hang(panel, cc, mlo)
    panel.choose(ccTopChoice="Medial (inner)")
    for side, sign in (("Left", 1), ("Right", -1)):
        panel.choose(sideChoice=side)
        panel.until(lambda side=side: panel.caption("Red") == f"{side} CC")
        in_cc = [ras((x, 511 - y), OBLIQUE) for x, y in (pair.cc_nipple_xy, pair.cc_mass_xy)]
        in_mlo = [ras((last - x, y)) for x, y in (pair.mlo_nipple_xy, pair.mlo_mass_xy)]
        for view, points in (("Red", in_cc), ("Yellow", in_mlo)):
            nipple, mass = (panel.screen.xyz(view, point) for point in points)
            assert sign * (nipple[0] - mass[0]) > 20 and mass[1] > nipple[1] + 10
            assert 0 < nipple[0] < 320 and panel.screen.pixels(view)[int(mass[1]), int(mass[0])].min() > 100

    panel.screen.logics["Yellow"].ResizeSliceNode(320, 480)  # as the application does after a change of layout
    panel.screen.logics["Red"].ResizeSliceNode(320, 480)
    heights = [panel.screen.xyz("Yellow", point)[1] for point in scenes.world_points(drawn(panel, "mlo", "Outline")[0])]
    assert 0 < min(heights) < 50 and 430 < max(heights) < 480
    panel.screen.node("Red").SetFieldOfView(40, 60, 1)
    click(panel, "mlo", in_mlo[1])
    assert panel.screen.node("Red").GetFieldOfView()[0] == 40


@pytest.mark.slow
def test_the_answer_follows_a_drag_and_a_refused_drag_goes_back(panel, pair):
    matching = hang(panel, *add_films(panel.scene, pair))
    assert "in pixels" in panel.text("filmsText")  # Slicer's 1 mm is no spacing
    click(panel, "cc", ras(pair.cc_mass_xy))
    band = scenes.world_points(drawn(panel, "mlo", "Band")[0])
    panel.unfold("breastSection")
    panel.click("dragButton")
    nipple = drag(panel, "cc", "Posterior", 0, (25, 0, 0))
    assert matching.record["corrections"] == {"cc": {"nipple_xy": pytest.approx(-nipple[:2])}, "mlo": {}}
    assert f"is {np.linalg.norm(nipple - ras(pair.cc_mass_xy)):.0f} px" in panel.text("answerText")
    assert scenes.world_points(drawn(panel, "mlo", "Band")[0]).mean(0)[0] < band.mean(0)[0] - 5  # nearer the nipple
    assert np.allclose(drag(panel, "cc", "Posterior", 0, (400, 0, 0)), nipple, atol=0.01)
    assert "in front of its chest wall" in panel.text("findingsMessage")
    for name, field in (("Pectoral", "pectoral_line_xy"), ("Outline", "outline_xy")):
        moved = drag(panel, "mlo", name, 0, (-8, -6, 0))
        assert np.allclose(matching.record["corrections"]["mlo"][field][0], -moved[:2])
    panel.click("ccWallButton")
    panel.wait()
    assert matching.views["cc"]["chest_wall"] == "right" and "nipple_xy" not in matching.record["corrections"]["cc"]
    panel.click("undragButton")
    panel.wait()
    assert np.allclose(scenes.world_points(drawn(panel, "mlo", "Band")[0]), band)
    panel.settle(lambda: panel["pixelSpacingValue"].setValue(0.5))
    panel.wait()
    assert " mm from the nipple" in panel.text("answerText")


@pytest.mark.slow
def test_clicks_in_quick_succession_outside_the_breast_and_after_a_crash(panel, pair):
    cc, mlo = add_films(panel.scene, pair)
    matching = hang(panel, cc, mlo)
    for xy in ((60, 350), (80, 300), pair.cc_mass_xy):
        click(panel, "cc", ras(xy), waits=False)
    panel.until(lambda: np.allclose(matching.answer.get("at", 0), pair.cc_mass_xy, atol=0.01))
    click(panel, "cc", ras((370, 20)))
    assert "outside the breast" in panel.text("findingsMessage") and not panel["keepButton"].isEnabled()
    other = panel.logic.load_sample_mammograms()
    panel.logic.match(other.cc, other.mlo)  # the worker forgets ours, as a new one would
    click(panel, "mlo", ras(pair.mlo_mass_xy))
    assert np.linalg.norm(best_xy(matching) - pair.cc_mass_xy) < NEAR_PX

    panel.settle(lambda: panel.screen.composite("Red").SetBackgroundVolumeID(other.cc.GetID()))
    assert not drawn(panel, "cc", "") and not panel["hangButton"].isChecked()
    panel.click("hangButton")
    panel.wait()
    panel.settle(lambda: panel.scene.RemoveNode(mlo))
    assert not drawn(panel, "cc", "") and "Choose the MLO" in panel.text("filmsText")


def test_dicom_nodes_give_the_files_answer_and_keep_their_tags_but_not_the_patient(scene, pair, tmp_path, monkeypatch):
    tags = {"PixelSpacing": [0.44, 0.44]}  # Slicer's reader prefers ImagerPixelSpacing
    cc, cc_path = load_dicom(scene, tmp_path, pair.cc[:, ::-1], "CC", **tags)
    mlo, mlo_path = load_dicom(scene, tmp_path, pair.mlo[:, ::-1], "MLO", **tags)
    assert np.array_equal(slicer.util.arrayFromVolume(cc)[0], pair.cc[:, ::-1]) and cc.GetSpacing()[0] == pytest.approx(
        0.47
    )
    mlo.SetAndObserveStorageNodeID(None)  # as the DICOM module can leave it
    mlo.SetAttribute("DICOM.instanceUIDs", "1.2.3")
    database = SimpleNamespace(isOpen=True, fileForInstance={"1.2.3": str(mlo_path)}.get)
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    at = [383 - pair.cc_mass_xy[0], pair.cc_mass_xy[1]]
    matching = Logic().match(cc, mlo, at=at)
    direct = guidedmorph.match(cc_path, mlo_path, at=at)
    assert matching.answer["band"] == direct["band"] and matching.answer["location"] == direct["location"]
    assert matching.answer["candidates"][0]["score"] == pytest.approx(direct["candidates"][0]["score"], abs=1e-3)
    kept = matching.accept()
    assert kept["location"]["text"].startswith("Right breast, upper outer quadrant, 10 o'clock")
    assert kept["cc_nipple_distance"]["plane"] == "calibrated"
    assert "anna" not in matching.node.GetAttribute(RECORD).lower()

    monkeypatch.delattr(slicer, "dicomDatabase")
    again = scenes.reopened(scene, tmp_path / "saved")
    matching = Logic().match(*(again.GetFirstNodeByName(name) for name in ("CC", "MLO")))
    assert matching.pairs[0]["location"] == kept["location"] and matching.views["cc"]["spacing_mm"] == [0.44, 0.44]


@pytest.mark.parametrize(
    ("tags", "sentence"),
    [
        ({"ImageLaterality": "L"}, "same side"),
        ({"PatientID": "b"}, "different patients"),
        ({"ViewPosition": "CC"}, "Both"),
    ],
)
def test_dicom_files_that_are_no_pair_are_refused(scene, pair, tmp_path, tags, sentence):
    nodes = load_dicom(scene, tmp_path, pair.cc, "CC")[0], load_dicom(scene, tmp_path, pair.mlo, "MLO", **tags)[0]
    before = scenes.contents(scene)
    with pytest.raises(InputError, match=sentence):
        Logic().match(*nodes)
    assert scenes.contents(scene) == before


@pytest.mark.slow
def test_grey_colour_and_a_slice_along_another_axis_give_the_same_answer_and_others_are_refused(scene, pair):
    logic, (cc, mlo) = Logic(), add_films(scene, pair)
    usual = logic.match(cc, mlo, at=scenes.add_points(scene, [ras(pair.cc_mass_xy)])).answer
    rgb = np.repeat(pair.cc[None, :, :, None], 3, axis=3)
    grey = scenes.add_volume(scene, rgb, AS_LOADED, kind="vtkMRMLVectorVolumeNode")
    upright = scenes.add_volume(scene, pair.mlo[:, :, None], np.eye(4))
    assert logic.match(grey, upright, at=pair.cc_mass_xy).answer["candidates"] == usual["candidates"]

    colour = scenes.add_volume(scene, rgb * np.uint16([1, 0, 1]), AS_LOADED, kind="vtkMRMLVectorVolumeNode")
    stack = scenes.add_volume(scene, np.stack([pair.cc] * 3), AS_LOADED)
    for node, sentence in ((colour, "in colour"), (stack, "tomosynthesis"), (mlo, "same image"), (None, "volume node")):
        with pytest.raises(InputError, match=sentence):
            logic.match(node, mlo)
    file_under(cc, PatientID="P_1_LEFT_CC")
    file_under(mlo, PatientID="P_1_LEFT_MLO")
    logic.matching(cc, mlo)
    file_under(mlo, PatientID="P_2_LEFT_MLO")
    with pytest.raises(InputError, match="different patients"):
        logic.match(cc, mlo)


@pytest.mark.slow
def test_views_that_look_wrongly_chosen_can_be_confirmed(panel, pair):
    matching = hang(panel, *add_films(panel.scene, pair)[::-1])
    assert "checked which view is which" in panel.text("findingsMessage") and not matching.answer
    panel.click("trustBox")
    panel.wait()
    assert panel["hangButton"].isChecked() and panel["trustBox"].isChecked()


@pytest.mark.slow
def test_a_spacing_that_is_changed_later_is_followed(scene, pair):
    logic, (cc, mlo) = Logic(), add_films(scene, pair, OBLIQUE)
    assert logic.match(cc, mlo).views["cc"]["spacing_mm"] == pytest.approx([0.47, 0.47])
    cc.SetSpacing(0.4, 0.5, 1)
    assert logic.match(cc, mlo).views["cc"]["spacing_mm"] == [0.4, 0.5]


def test_a_stored_scene_opens_whole(tmp_path):
    scene = scenes.opened(Path(__file__).parent / "stored" / "mammography-v1.mrb", tmp_path)
    matching = Logic().matching(*(scene.GetFirstNodeByName(name) for name in ("CC", "MLO")))
    assert (
        [pair["location"]["quadrant"] for pair in matching.pairs] == table(matching.node)["Quadrant"] == ["upper outer"]
    )
    assert matching.points("mlo").GetNthControlPointLabel(0) == "F1"
    matching.start().result()
    assert matching.views["cc"]["nipple_xy"] == [105, 128] and matching.pairs[0]["location"]["side"] == "left"


def test_the_example_in_the_manual_runs(slicer_app, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "GuidedMorphSlicer", slicer_app.module)
    exec(console_examples("Mammograms"), {})
    assert "Left breast, upper outer quadrant" in capsys.readouterr().out
