"""DCE series and whole studies, from the panel and the console, with the real worker."""

import inspect
from pathlib import Path

import numpy as np
import pytest
import scenes
import slicer
from test_lesions_and_correcting import cells, drive
from vtk.util.numpy_support import numpy_to_vtk

import guidedmorph
from guidedmorph.errors import InputError
from guidedmorph.geometry.space import apply_matrix
from guidedmorph.geometry.volume import Volume
from guidedmorph.phantom import breast_series, scan_grid
from GuidedMorphSlicerLib import visits
from GuidedMorphSlicerLib.panel import purposes, words
from GuidedMorphSlicerLib.review.comparison import Comparison

PHASES = purposes.PURPOSES["breast-phases"].label
STORED = Path(__file__).parent / "stored" / "study-v1.mrb"
GRID = scan_grid((64, 48, 22), (5.0, 4.6, 7.0), (10, 0, 5))
OTHER_GRID = scan_grid((60, 52, 24), (5.4, 4.4, 6.6), (-6, 8, 0))


@pytest.fixture(scope="module")
def now():
    return breast_series(1, grids=[GRID] * 3, motion_mm=5, lesion_radius_mm=13)


@pytest.fixture(scope="module")
def before():
    return breast_series(1, grids=[OTHER_GRID] * 4, times_s=(0, 40, 95, 230), visit=1, lesion_radius_mm=16)


def frames(sequence):
    return [slicer.util.arrayFromVolume(sequence.GetNthDataNode(n)) for n in range(sequence.GetNumberOfDataNodes())]


def index_values(sequence):
    return [sequence.GetNthIndexValue(n) for n in range(sequence.GetNumberOfDataNodes())]


def shown(panel, view):
    return slicer.util.arrayFromVolume(panel.scene.GetNodeByID(panel.screen.composite(view).GetBackgroundVolumeID()))


def miss_mm(transform, fixed_ras, moving_ras):
    return np.linalg.norm(scenes.through(transform.GetTransformFromParent(), fixed_ras) - moving_ras, axis=1).mean()


def add_volumes(scene, series):
    return [
        scenes.add_volume(scene, scan.values, scan.grid.ijk_to_ras, f"t{n}") for n, scan in enumerate(series.phases)
    ]


def mark_as_imported(node, labels, tag="TriggerTime"):
    node.SetAttribute("MultiVolume.FrameLabels", labels)
    node.SetAttribute("MultiVolume.FrameIdentifyingDICOMTagName", tag)
    node.SetAttribute("MultiVolume.FrameIdentifyingDICOMTagUnits", "ms")


@pytest.mark.slow
def test_the_sample_series_goes_from_three_clicks_to_a_cleaner_subtraction_and_back_from_a_saved_scene(panel, tmp_path):
    panel.choose(purposeChoice=PHASES)
    panel.click("sampleButton")
    panel.wait()
    assert panel["movingSelector"].isHidden() and panel["referenceChoice"].itemText(1) == "Phase 1 (90 s)"
    panel.register()
    assert panel.text("verdictText") == words.VERDICTS["good"] and "3 phases" in panel.text("verdictDetails")
    assert panel.caption("Red") == "Before correction\nSubtraction, phase 1 (90 s)"
    assert panel.caption("Yellow").startswith("After correction")
    darkening = [-np.minimum(shown(panel, view), 0).mean() for view in ("Red", "Yellow")]  # which only motion causes
    assert darkening[1] < 0.6 * darkening[0]
    rows = cells(panel["curveTable"])
    assert [row[0] for row in rows] == ["0", "90", "240"] and float(rows[2][2]) > float(rows[2][1]) > 50
    panel.click("curveButton")
    assert panel.charts[0].GetNumberOfPlotSeriesNodes() == 2

    series = panel.session.state.series
    assert panel["seriesSelector"].currentNode() is series.node
    panel.settle(lambda: series.part("browser").SetSelectedItemNumber(2))
    assert panel["phaseChoice"].currentText() == "Phase 2 (240 s)"
    subtraction = shown(panel, "Yellow").copy()
    panel.choose(compareChoice="MIP, before and after")
    assert np.array_equal(shown(panel, "Yellow")[0], subtraction.max(0))
    picture = panel.screen.pixels("Yellow")
    panel.screen.scroll("Red", 30)
    assert (
        not np.ptp(picture, axis=-1).any()
        and picture.max() > 200
        and np.allclose(panel.screen.pixels("Yellow"), picture, atol=2)
    )

    assert panel.scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    panel.settle(panel.scene.Clear)
    assert not (panel.caption("Red") or panel.text("verdictText"))
    panel.settle(lambda: panel.scene.ReadFromMRB(str(tmp_path / "scene.mrb")))
    assert "MIP, phase 2" in panel.caption("Yellow") and cells(panel["curveTable"]) == rows
    panel.choose(compareChoice="Subtraction, before and after")
    assert np.array_equal(shown(panel, "Yellow"), subtraction)
    assert index_values(panel.session.state.series.node) == ["0", "90", "240"]
    panel.choose(compareChoice="Off")
    assert not panel.caption("Red")
    assert panel.scene.GetNodeByID(panel.screen.composite("Red").GetBackgroundVolumeID()).GetName() == "Sample series"


def test_a_sequence_a_multi_volume_and_a_list_give_the_phases_of_the_python_interface(panel, now):
    scene, logic = panel.scene, panel.logic
    ours, theirs = (inspect.signature(each).parameters for each in (logic.start_phases, guidedmorph.correct_phases))
    assert {name: ours[name].default for name in ours} == {name: theirs[name].default for name in theirs}
    sequence, proxy = scenes.add_sequence(scene, now.phases, range(3), unit="")
    stacked = scenes.add_volume(scene, now.phases[0].values, GRID.ijk_to_ras)
    values = np.stack([phase.values.ravel() for phase in now.phases], -1)
    stacked.GetImageData().GetPointData().SetScalars(numpy_to_vtk(values, deep=True))
    for node in (sequence, stacked):
        mark_as_imported(node, "0.0,90000.0,240000.0")
    expected = guidedmorph.correct_phases(list(now.phases), reference=1, stop_after="affine")
    for source, times in ((proxy, "0 90 240"), (stacked, "0 90 240"), (add_volumes(scene, now), "0 1 2")):
        corrected = logic.correct_phases(source, reference=1, stop_after="affine")
        assert index_values(corrected) == times.split() and np.array_equal(frames(corrected)[1], now.phases[1].values)
        for found, phase in zip(frames(corrected), expected.phases, strict=True):
            assert found.dtype == phase.values.dtype and np.allclose(found, phase.values, atol=2)
    assert np.array_equal(frames(sequence), [phase.values for phase in now.phases])


def test_a_series_counts_where_its_proxy_is_displayed(panel, now):
    parent = scenes.pose((0, 5, 8), (20, -10, 5))
    local = [Volume(phase.values, phase.grid.moved(np.linalg.inv(parent))) for phase in now.phases]
    sequence, proxy = scenes.add_sequence(panel.scene, local, now.times_s)
    proxy.SetAndObserveTransformNodeID(scenes.add_linear(panel.scene, parent).GetID())
    series = panel.logic.series(panel.logic.correct_phases(sequence))
    assert np.allclose(scenes.ijk_to_ras(series.node.GetNthDataNode(2)), GRID.ijk_to_ras)
    assert (
        miss_mm(series.transforms[2], now.landmarks_ras[0], apply_matrix(np.linalg.inv(parent), now.landmarks_ras[2]))
        < 2
    )


def test_frame_numbers_and_echo_times_are_not_taken_for_times(panel, now):
    sequence, _ = scenes.add_sequence(panel.scene, now.phases, range(3))
    assert visits.times_of(sequence) is None
    assert visits.times_of(scenes.add_sequence(panel.scene, now.phases, (0, 1.5, 4), "min")[0]) == [0, 90, 240]
    mark_as_imported(sequence, "2.0,4.4,6.8", "EchoTime")
    assert visits.times_of(sequence) is None


def test_volumes_are_added_as_phases_and_bad_series_get_a_sentence(panel, now):
    volumes, (single, _) = add_volumes(panel.scene, now), scenes.add_sequence(panel.scene, now.phases[:1], [0])
    empty = panel.scene.AddNewNodeByClass("vtkMRMLSequenceNode")
    panel.unfold()
    panel.choose(purposeChoice=PHASES)
    for node, sentence in ((single, "only one phase"), (empty, "holds no volumes")):
        panel.choose(fixedSelector=node)
        panel.register()
        assert sentence in panel.text("registerMessage")
    panel.choose(fixedSelector=volumes[0], movingSelector=volumes[1], moreSelector=volumes[1])
    panel.click("addPhaseButton")
    assert "already" in panel.text("seriesMessage")
    panel.choose(moreSelector=volumes[2])
    panel.click("addPhaseButton")
    panel.choose(referenceChoice="Phase 2")
    contents = scenes.contents(panel.scene)
    panel.click("registerButton")
    panel.click("cancelButton")
    assert scenes.contents(panel.scene) == contents
    panel.register()
    series = panel.session.state.series
    assert np.array_equal(frames(series.node)[2], now.phases[2].values) and "t2" in panel.text("moreList")
    assert miss_mm(series.transforms[0], now.landmarks_ras[2], now.landmarks_ras[0]) < 2
    panel.settle(lambda: panel.scene.RemoveNode(series.part("subtractions")))
    assert not panel.caption("Red") and panel["compareChoice"].count() == 2


@pytest.mark.slow
def test_a_study_says_what_drove_it_and_compares_phase_for_phase(panel, now, before):
    scene = panel.scene
    current, _ = scenes.add_sequence(scene, now.phases, now.times_s, name="now")
    _, prior_proxy = scenes.add_sequence(scene, before.phases, before.times_s, name="before")
    follower, _, older, _ = add_volumes(scene, before)
    outlines = [
        scenes.add_segmentation(scene, {"mass": ((1, 0, 0), visit.lesion.values > 0)}, visit.lesion.grid.ijk_to_ras)
        for visit in (now, before)
    ]
    for node in outlines:
        node.CreateDefaultDisplayNodes()
    panel.unfold()
    panel.choose(fixedSelector=current, movingSelector=prior_proxy, moreSelector=older)
    panel.click("addPriorButton")
    panel.choose(moreSelector=follower, fixedLesionsSelector=outlines[0], movingLesionsSelector=outlines[1])
    panel.click("addFollowerButton")
    panel.register()
    assert "phase 1 (90 s) of the current visit and phase 2 (95 s) of prior 1" in panel.text("verdictDetails")
    study = panel.session.state.series
    prior = study.priors[0]
    assert miss_mm(prior.transforms[3], now.landmarks_ras[1], before.landmarks_ras[3]) < 2.5
    assert np.allclose(slicer.util.arrayFromVolume(prior.parts("others")[0]), frames(prior.node)[0], atol=1)
    assert cells(panel["lesionsTable"])[2][3].startswith("-")

    def is_drawn(node, view):
        return node.GetDisplayNode().IsDisplayableInView(panel.screen.node(view).GetID())

    assert is_drawn(outlines[0], "Red") and not (is_drawn(outlines[1], "Red") or is_drawn(outlines[1], "Yellow"))
    panel.choose(phaseChoice="Phase 2 (240 s)")
    assert panel.caption("Yellow") == "Prior 1, warped\nSubtraction, phase 3 (230 s)"
    assert np.array_equal(shown(panel, "Yellow"), frames(prior.part("subtractions"))[3])
    panel.choose(compareChoice="Current minus prior")
    assert np.array_equal(shown(panel, "Yellow"), frames(prior.part("differences"))[2])
    panel.choose(compareChoice="Each visit's MIP", phaseChoice="Phase 0 (0 s)")
    panel.settle(lambda: prior.part("browser").SelectNextItem())  # the phase at 40 s has no partner
    assert "phase 2 (95 s)" in panel.caption("Yellow") and "phase 1 (90 s)" in panel.caption("Red")

    panel.choose(priorChoice="t2")
    assert panel["movingSelector"].currentNode() is older and "Prior 2" in panel.caption("Yellow")
    panel.choose(priorChoice="before", modeChoice="Colour fusion")
    assert "Magenta" in panel.caption("Red") and panel["compareChoice"].currentText() == "Off"
    assert panel["movingLesionsSelector"].currentNode() is outlines[1]

    spot_ras, wanted_ras = now.landmarks_ras[1, 0], before.landmarks_ras[2, 0] + (0, 0, 8)
    drive(panel, spot_ras, wanted_ras)
    panel.click("rerunButton")
    panel.wait()
    (corrected,) = panel.session.state.series.priors
    assert corrected.node is not prior.node and corrected.parts("others") and corrected.fit.lesions
    assert miss_mm(corrected.transforms[2], [spot_ras], [wanted_ras]) < 3.5


def test_the_stored_study_of_format_1_opens(slicer_app):
    assert slicer_app.scene.ReadFromMRB(str(STORED), False)
    panel = slicer_app.open()
    study = panel.session.state.series
    (prior,) = study.priors
    assert study.times_s == [0, 90] and prior.partners == {0: 0, 1: 1} and all(prior.transforms)
    assert (
        prior.fit.lesion_table and prior.fit.inputs["fixed_lesions"] and "The fit used" in panel.text("verdictDetails")
    )
    comparison = Comparison.find(panel.logic, panel.scene)
    assert comparison.mode == "mips" and "MIP, phase 1" in panel.caption("Yellow")
    with pytest.raises(InputError, match="choose one of"):
        comparison.show(phase=5)


@pytest.mark.slow
def test_a_single_scan_against_a_list_of_phases_is_reviewed_and_survives_saving(panel, now, before, tmp_path):
    logic, current, listed = panel.logic, add_volumes(panel.scene, now)[0], add_volumes(panel.scene, before)[::2]
    with pytest.raises(InputError, match="also given as a prior"):
        logic.register_study(current, [current])
    node = logic.register_study(current, [visits.Visit(listed, times_s=(0, 95))], stop_after="affine")
    panel.settle(lambda: panel.session.state.choose_series(node))
    assert panel.scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    panel.settle(lambda: panel.scene.ReadFromMRB(str(tmp_path / "scene.mrb")))
    (prior,) = panel.session.state.series.priors
    assert prior.partners == {0: 0} and prior.fit.moving.GetName() == "t0" and index_values(prior.node) == ["0", "95"]
    panel.unfold()
    assert [panel["compareChoice"].itemText(n) for n in (1, 2)] == ["Each visit's scan", "Current minus prior"]
    panel.choose(compareChoice="Each visit's scan")
    assert np.array_equal(shown(panel, "Red"), now.phases[0].values) and "phase 0" in panel.caption("Yellow")
    panel.choose(modeChoice="Fade")
    assert "warped (affine)" in panel.caption("Red")
