"""A prostate result as DICOM, with the true deformation in the solver's place."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from Testing.delivery import judges
from Testing.dicom_in import phantoms
from Testing.prostate.known import MARGIN_MM, true_solution

import guidedmorph
from guidedmorph import InputError, Points, export_dicom
from guidedmorph.geometry.masks import centre_ras
from guidedmorph.geometry.volume import Volume
from guidedmorph.prostate_phantom import prostate_pair
from guidedmorph.targets.types import Target

NAMES = ("Läsion 前立腺", "twin", "Twin")


@pytest.fixture(scope="module")
def a_fusion(tmp_path_factory):
    """The phantom, its result and its MRI's folder. The ultrasound is in bytes."""
    phantom, mri = prostate_pair(2, small=True), tmp_path_factory.mktemp("mri")
    phantoms.write_series(mri, phantom.moving, BodyPartExamined="PROSTATE", Laterality=None)
    values = phantom.fixed.values
    phantom = replace(phantom, fixed=Volume((values * (255 / values.max())).astype(np.uint8), phantom.fixed.grid))
    points = Points(centre_ras(phantom.moving_gland) + np.array([(0, 0, 0), (6, 2, 1), (-5, 3, 2)]), NAMES)
    outlines = {"fixed_mask": phantom.fixed_gland, "moving_mask": phantom.moving_gland}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("guidedmorph.running.solve", lambda pair, settings, steps: true_solution(pair, phantom))
        return phantom, guidedmorph.register(phantom.fixed, mri, preset="prostate", targets=[points], **outlines), mri


def structures(path):
    dataset = pydicom.dcmread(path)
    named = zip(dataset.StructureSetROISequence, dataset.ROIContourSequence, strict=True)
    return {roi.ROIName: drawn.ContourSequence for roi, drawn in named}


def points_ras(contours):
    return np.concatenate([np.reshape(each.ContourData, (-1, 3)) for each in contours]) * (-1, -1, 1)


def with_lesions(result, **masks):
    """The result with these masks of the ultrasound as its only targets."""
    targets = tuple(Target(name, centre_ras(mask), mask, mask) for name, mask in masks.items())
    rows = [
        result.report["targets"][0] | {"number": n, "fixed_ras": target.moving_ras.tolist()}
        for n, target in enumerate(targets, 1)
    ]
    return replace(result, fusion=replace(result.fusion, targets=targets), report=result.report | {"targets": rows})


@pytest.mark.slicer
def test_an_ultrasound_without_geometry_is_copied_and_all_lies_on_the_copy(a_fusion, tmp_path):
    phantom, result, mri = a_fusion
    ultrasound = phantoms.ultrasound(phantom.fixed.values, FrameOfReferenceUID=None, StudyInstanceUID="1.2.3.9")
    path, grid, out = phantoms.save(tmp_path / "us/sweep", ultrasound), phantom.fixed.grid, tmp_path / "out"
    done = export_dicom(result, out, fixed=path, moving=mri)

    copy, warped, dataset = (
        *map(judges.headers, (out / "fixed", out / "warped")),
        pydicom.dcmread(out / "structures.dcm"),
    )
    assert (copy[0].Modality, warped[0].Modality, dataset.StudyInstanceUID) == ("US", "MR", "1.2.3.9")
    assert len({each.FrameOfReferenceUID for each in (*copy, *warped, dataset)}) == 1
    assert "undecided" in dataset.SeriesDescription and dataset.ApprovalStatus == "UNAPPROVED"
    assert np.array_equal(judges.by_simpleitk(out / "fixed", grid), phantom.fixed.values)
    assert np.array_equal(judges.by_slicer(out / "fixed", grid), phantom.fixed.values)
    assert np.array_equal(judges.by_simpleitk(out / "warped", grid), result.warped.values)

    found, slices = structures(out / "structures.dcm"), {each.SOPInstanceUID: each for each in copy}
    for name, row in zip((NAMES[0], "twin #2", "Twin #3"), result.report["targets"], strict=True):
        assert found[name][0].ContourGeometricType == "POINT"
        assert np.allclose(points_ras(found[name]), row["fixed_ras"], atol=1e-3)
        radii_mm = np.linalg.norm(points_ras(found[f"{name} + 3.0 mm"]) - row["fixed_ras"], axis=1)
        assert abs(radii_mm.mean() - MARGIN_MM) < 0.25
    for contour in found["Gland, carried from the MRI"]:
        image = slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
        normal = np.cross(*np.reshape(image.ImageOrientationPatient, (2, 3)))
        assert np.abs((np.reshape(contour.ContourData, (-1, 3)) - image.ImagePositionPatient) @ normal).max() < 1e-3
    assert not judges.errors(done.files, [path])


def test_holes_and_islands_come_back_from_plastimatch_and_a_lesion_off_the_slices_stays(a_fusion, tmp_path):
    phantom, result, mri = a_fusion
    sources = phantoms.write_series(tmp_path / "us", phantom.fixed, BodyPartExamined="PROSTATE", Laterality=None)
    grid, out = phantom.fixed.grid, tmp_path / "out"
    lattice = result.fusion.carried_gland.grid
    block = lattice.parallel((5, 5, 5), (24, 24, 12))
    shape = np.zeros(block.shape, bool)
    shape[:, :18, :18], shape[2:10, 4:14, 4:14], shape[2:10, 7:11, 7:11], shape[:, 20:, 20:] = True, False, True, True
    beyond = Volume(np.ones((3, 3, 3), bool), lattice.parallel((5, 5, -400), (3, 3, 3)))
    lesions = with_lesions(result, ring=Volume(shape, block), far=beyond)
    done = export_dicom(lesions, out, fixed=tmp_path / "us", moving=mri, only="rtstruct")

    assert [path.name for path in done.files] == ["structures.dcm"] and "given as a point" in done.notes[1]
    assert np.allclose(points_ras(structures(done.files[0])["far"]), centre_ras(beyond), atol=1e-3)
    assert not judges.errors(done.files, sources)
    masks = judges.masks_by_plastimatch(done.files[0], grid, tmp_path)
    ijk = block.to_ijk(grid.voxel_centres_ras()).round().astype(int)
    expected = np.pad(shape, 1)[*np.moveaxis((ijk + 1).clip(0, block.size + 1), -1, 0)[::-1]]
    assert expected.any() and np.array_equal(masks["ring"], expected)
    gland = next(mask for name, mask in masks.items() if "outlined" in name)
    assert np.array_equal(gland, phantom.fixed_gland.values != 0)


def test_an_ultrasound_that_is_not_dicom_needs_the_users_word_and_a_rejected_result_stays(a_fusion, tmp_path):
    phantom, result, mri = a_fusion
    scans = {"fixed": phantom.fixed, "moving": mri}
    with pytest.raises(InputError, match="not DICOM"):
        export_dicom(result, tmp_path / "out", **scans)
    rejected = replace(result, report=result.report | {"decision": "rejected"})
    with pytest.raises(InputError, match="rejected"):
        export_dicom(rejected, tmp_path / "out", **scans, same_patient=True)
    done = export_dicom(result, tmp_path / "out", **scans, same_patient=True, only="rtstruct")
    dataset = pydicom.dcmread(tmp_path / "out/structures.dcm")
    assert dataset.PatientID == "MRN4711" and dataset.StudyInstanceUID != phantoms.STUDY["StudyInstanceUID"]
    assert not judges.errors(done.files, sorted(mri.iterdir()))
