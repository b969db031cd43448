"""Save report and Export DICOM, clicked through with the real worker and read back by other libraries."""

import re
from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
import scenes
import SimpleITK as sitk
import slicer
from desktop import Desktop
from numpy.testing import assert_allclose, assert_array_equal
from test_prostate import choose_all, table_ras
from test_series import GRID, OTHER_GRID, PHASES, frames
from Testing.dicom_in import phantoms

from guidedmorph.errors import InputError
from guidedmorph.phantom import breast_series
from guidedmorph.prostate_phantom import prostate_pair
from GuidedMorphSlicerLib.install import planning

CODED = "list~SCT^49755003^Morphologically Altered Structure~SCT^4147007^Mass~^^~regions~^^~^^"


def import_as_dicom(panel, node, volumes, folder, **tags):
    """Give the node what Slicer's DICOM module leaves on it and in its database."""
    files = {pydicom.dcmread(path).SOPInstanceUID: str(path) for path in phantoms.write_series(folder, volumes, **tags)}
    panel.database.files |= files
    node.SetAttribute("DICOM.instanceUIDs", " ".join(files))
    return set(files)


def click(panel, name, *answers):
    Desktop.file = list(answers)
    panel.click(name)
    panel.wait()
    assert not Desktop.file
    return panel.text("deliveryMessage")


def voxels(folder):
    return sitk.GetArrayFromImage(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))))


@pytest.fixture
def pair(a_small_pair):
    stored = {side: phantoms.as_stored(getattr(a_small_pair, side)) for side in ("fixed", "moving")}
    return replace(a_small_pair, **stored)


@pytest.fixture
def result(panel, pair):
    """With a warped segmentation, which is also the prior's lesion."""
    fixed, moving = scenes.add_scans(panel.scene, pair)
    fixed.SetName("Doe^Jane")
    masks = {"Doe's lump": ((1, 0, 0), pair.moving_dense.values > 0)}
    outline = scenes.add_segmentation(panel.scene, masks, pair.moving.grid.ijk_to_ras)
    outline.GetSegmentation().GetNthSegment(0).SetTag("TerminologyEntry", CODED)
    assert not panel["deliveryBox"].isVisible()
    node = panel.logic.register(fixed, moving, stop_after="stage1", labels=outline, moving_lesions=outline)
    panel.settle(lambda: panel.session.state.choose_result(node))
    return panel.logic.result(node)


def test_the_report_is_of_the_scans_as_registered_and_names_nobody(panel, result, tmp_path):
    assert "saved" in click(panel, "saveReportButton", tmp_path / "page")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "Doe" not in re.sub(r"base64,[^\"')]*", "", page) and tmp_path.name not in page
    assert "lump" in panel.logic.save_report(result.node, tmp_path / "named.html", names=True).read_text("utf-8")

    panel.settle(lambda: result.moving.SetAndObserveTransformNodeID(result.node.GetID()))
    aligned = panel.logic.save_report(result.node, tmp_path / "aligned.html").read_text("utf-8")
    pictures, same = (set(re.findall(r"base64,[^\"')]*", text)) for text in (page, aligned))
    assert len(same) > 5 and same < pictures  # all but the lesion, whose outline need not have moved with its scan

    slicer.util.arrayFromVolume(result.fixed)[5, 5, 5] += 1
    panel.settle(lambda: slicer.util.arrayFromVolumeModified(result.fixed))
    assert not any(panel[name].isEnabled() for name in ("saveReportButton", "exportDicomButton"))
    with pytest.raises(InputError, match="edited since"):
        panel.logic.save_report(result.node, tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text("utf-8") == page


def test_scans_from_the_database_are_exported_with_the_segmentation_as_edited(panel, result, pair, tmp_path):
    uids = import_as_dicom(panel, result.fixed, pair.fixed, tmp_path / "now")
    import_as_dicom(panel, result.moving, pair.moving, tmp_path / "before", StudyInstanceUID="1.2.3")
    edited = np.zeros(pair.fixed.grid.shape, bool)
    edited[4:7, 10:20, 12:30] = True
    scenes.paint(result.labels[0], "id-Doe's lump", edited, pair.fixed.grid.ijk_to_ras)
    result.moving.SetAndObserveTransformNodeID(result.node.GetID())

    assert "21 files" in click(panel, "exportDicomButton", tmp_path / "out") and not panel.questions
    (folder,) = (tmp_path / "out").iterdir()
    assert_allclose(voxels(folder / "warped"), slicer.util.arrayFromVolume(result.warped), atol=1)
    seg = highdicom.seg.segread(folder / "labels-1.dcm")
    originals = sorted(map(pydicom.dcmread, (tmp_path / "now").iterdir()), key=lambda each: each.InstanceNumber)
    assert {uid for *_, uid in seg.get_source_image_uids()} <= uids
    drawn = seg.get_pixels_by_source_instance(
        [each.SOPInstanceUID for each in originals], assert_missing_frames_are_empty=True
    )
    assert_array_equal(drawn[..., 0], edited)
    assert seg.SegmentSequence[0].SegmentedPropertyTypeCodeSequence[0].CodeValue == "4147007"

    slicer.util.arrayFromVolume(result.warped)[:] = 7
    slicer.util.arrayFromVolumeModified(result.warped)
    panel.logic.export_dicom(result.node, tmp_path / "again", only="images")
    assert_allclose(voxels(tmp_path / "again/warped"), voxels(folder / "warped"), atol=1)

    with pytest.raises(InputError, match="in use"):
        panel.logic.export_dicom(result.node, folder)
    result.fixed.SetAndObserveTransformNodeID(scenes.add_linear(panel.scene, scenes.pose((0, 0, 9), 5)).GetID())
    with pytest.raises(InputError, match="has been moved"):
        panel.logic.export_dicom(result.node, tmp_path / "moved")


def test_folders_are_asked_for_and_two_patients_need_a_yes(panel, result, pair, tmp_path, monkeypatch):
    now, before, out = (tmp_path / name for name in ("now", "before", "out"))
    phantoms.write_series(now, pair.fixed)
    phantoms.write_series(before, pair.moving, PatientID="another")
    result.fixed.SetAttribute("DICOM.instanceUIDs", "1.2.3")  # of a scene that came from another computer
    assert "Nothing was exported" in click(panel, "exportDicomButton", "", "")
    assert "not the result's" in click(panel, "exportDicomButton", before, now, out)
    panel.agrees = False
    assert "Nothing was exported" in click(panel, "exportDicomButton", now, before, out)
    assert "differ in ID" in panel.questions[0] and "--" not in panel.questions[0] and not any(out.iterdir())

    panel.agrees = True
    version = planning.Python.version
    monkeypatch.setattr(
        planning.Python, "version", lambda self, name: "2.4.4" if name == "pydicom" else version(self, name)
    )
    assert "Slicer 5.12" in click(panel, "exportDicomButton", now, before, out)
    assert {(path.parent.name, pydicom.dcmread(path).PatientID) for path in out.rglob("*.dcm")} == {
        ("warped", phantoms.IDENTIFIERS["PatientID"])
    }


@pytest.mark.slow
def test_scans_that_were_registered_under_parents_are_delivered_as_displayed(panel, pair, tmp_path):
    fixed, moving = scenes.add_scans(panel.scene, pair)
    import_as_dicom(panel, fixed, pair.fixed, tmp_path / "now")
    import_as_dicom(panel, moving, pair.moving, tmp_path / "before")
    for scan, shift_mm in ((fixed, 6), (moving, -3)):
        scan.SetAndObserveTransformNodeID(scenes.add_linear(panel.scene, scenes.pose((0, 0, 4), shift_mm)).GetID())
    result = panel.logic.result(panel.logic.register(fixed, moving, stop_after="affine"))
    masks = {"dense": ((1, 0, 0), pair.moving_dense.values > 0)}
    carried = panel.logic.carry(result.node, scenes.add_segmentation(panel.scene, masks, pair.moving.grid.ijk_to_ras))
    carried.SetAndObserveTransformNodeID(scenes.add_linear(panel.scene, scenes.pose((0, 0, 0), 1.3)).GetID())
    panel.logic.export_dicom(result.node, out := tmp_path / "out")
    assert_array_equal(voxels(out / "fixed"), pair.fixed.values)
    assert_allclose(voxels(out / "warped"), slicer.util.arrayFromVolume(result.warped), atol=1)
    frames_of_reference = {pydicom.dcmread(path).FrameOfReferenceUID for path in out.rglob("*.dcm")}
    assert len(frames_of_reference - {phantoms.STUDY["FrameOfReferenceUID"]}) == len(frames_of_reference) == 1
    assert highdicom.seg.segread(out / "labels-1.dcm").pixel_array.any()

    moving.SetAndObserveTransformNodeID(scenes.add_bend(panel.scene).GetID())
    bent = panel.logic.register(fixed, moving, stop_after="affine")
    assert panel.logic.save_report(bent, tmp_path / "bent.html").stat().st_size
    with pytest.raises(InputError, match="non-linear transform"):
        panel.logic.export_dicom(bent, tmp_path / "bent")


def test_a_cancelled_export_leaves_no_file_of_the_patients(panel, result, pair, tmp_path, monkeypatch):
    phantoms.write_series(tmp_path / "now", pair.fixed)
    job = panel.logic.start_export(result.node, tmp_path / "out/a", fixed=tmp_path / "now", same_patient=True)
    panel.until(job.poll)
    assert list((tmp_path / "out").rglob("*.dcm"))
    job.cancel()
    assert not any((tmp_path / "out").iterdir())


def test_prostate_contours_follow_a_moved_target_and_leave_only_once_accepted(panel, tmp_path):
    pair = prostate_pair(1, small=True)
    pair = replace(pair, moving=phantoms.as_stored(pair.moving))
    _, mri, *_, targets = choose_all(panel, pair)
    import_as_dicom(panel, mri, pair.moving, tmp_path / "mri")
    result = panel.register()
    assert not panel["exportDicomButton"].isEnabled()
    panel.settle(lambda: targets.SetNthControlPointPosition(0, *pair.moving_points.ras[0]))
    with pytest.raises(InputError, match="target points have changed"):
        panel.logic.export_dicom(result.node, tmp_path / "stale", same_patient=True)
    panel.click("moveTargetsButton")
    panel.click("acceptButton")
    assert "not DICOM" in click(panel, "exportDicomButton", "", tmp_path / "out") and panel.questions

    structures = pydicom.dcmread(next((tmp_path / "out").rglob("structures.dcm")))
    centres_lps = [
        np.concatenate([np.reshape(contour.ContourData, (-1, 3)) for contour in roi.ContourSequence]).mean(0)
        for roi in structures.ROIContourSequence
    ]
    for target_ras in table_ras(panel):
        assert np.linalg.norm(np.multiply(centres_lps, (-1, -1, 1)) - target_ras, axis=1).min() < 1

    panel.click("rejectButton")
    assert not panel["exportDicomButton"].isEnabled()
    with pytest.raises(InputError, match="rejected"):
        panel.logic.export_dicom(result.node, tmp_path / "rejected", same_patient=True)
    click(panel, "saveReportButton", tmp_path / "page.html")
    assert "rejected" in (tmp_path / "page.html").read_text("utf-8").lower()


def imported_sequence(panel, series, folder, **tags):
    phases = list(map(phantoms.as_stored, series.phases))
    sequence, _ = scenes.add_sequence(panel.scene, phases, series.times_s)
    paths = phantoms.write_series(folder, phases, series.times_s, **tags)
    sequence.SetAttribute("MultiVolume.FrameFileList", ",".join(map(str, paths)))
    return sequence


@pytest.mark.slow
def test_a_corrected_series_a_study_and_one_of_its_fits_are_exported(panel, tmp_path):
    now = imported_sequence(panel, breast_series(1, grids=[GRID] * 3, motion_mm=5), tmp_path / "now")
    panel.choose(purposeChoice=PHASES, fixedSelector=now)
    panel.register()
    assert not panel["saveReportButton"].isEnabled()
    assert "66 files" in click(panel, "exportDicomButton", tmp_path / "series")
    slices = sorted(map(pydicom.dcmread, (tmp_path / "series").rglob("*.dcm")), key=lambda each: each.InstanceNumber)
    corrected = np.concatenate(frames(panel.session.state.node("series")))
    assert_allclose([each.pixel_array for each in slices], corrected, atol=1)

    before = imported_sequence(panel, breast_series(1, grids=[OTHER_GRID] * 3, visit=1), tmp_path / "before")
    study = panel.logic.register_study(now, [before], stop_after="stage1")
    panel.settle(lambda: panel.session.state.choose_series(study))
    assert "132 files" in click(panel, "exportDicomButton", tmp_path / "whole")
    for visit, name in ((study, "current-warped"), (panel.logic.series(study).priors[0].node, "prior-1-warped")):
        slices = sorted(map(pydicom.dcmread, tmp_path.glob(f"whole/*/{name}/*")), key=lambda each: each.InstanceNumber)
        assert_allclose([each.pixel_array for each in slices], np.concatenate(frames(visit)), atol=1)
    before.RemoveAttribute("MultiVolume.FrameFileList")  # a prior that is not DICOM goes as its voxels
    assert len(panel.logic.export_dicom(study, tmp_path / "mixed", same_patient=True).files) == 132
    fit = panel.logic.series(study).priors[0].fit
    assert len(panel.logic.export_dicom(fit.node, tmp_path / "study", moving=tmp_path / "before").files) == 22
    assert panel.logic.save_report(fit.node, tmp_path / "study.html").stat().st_size
