"""A pair and a series as DICOM, with a known affine in the solver's place."""

import os
import re
import resource
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from Testing.delivery import judges
from Testing.dicom_in import phantoms
from Testing.geometry.awkward import about_centre, itk_image, oblique_grid

import guidedmorph
from guidedmorph import InputError, export_dicom
from guidedmorph.cli.main import main
from guidedmorph.geometry.space import rotation, translation
from guidedmorph.geometry.volume import Segment, Segmentation, Volume

AFFINE = about_centre(rotation((2, -3, 4))[:3, :3], (1, -1, 1.5))
PRIOR = {"StudyInstanceUID": "1.2.3.4", "FrameOfReferenceUID": "1.2.3.5", "StudyDate": "20190302", "StudyID": "12"}
CT = {"SOPClassUID": "1.2.840.10008.5.1.4.1.1.2", "Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}
RIB = "Segmentation category and type~SCT^123037004^Anatomical Structure~SCT^113197003^Rib~^^~Anatomic codes~^^~^^"


def noise(seed, size=(31, 27, 12), spacing_mm=(0.9, 1.2, 2.6), turn=0):
    grid = oblique_grid(np.random.default_rng(1), size, spacing_mm)
    grid = grid.parallel((0, 0, 0), size).moved(about_centre(rotation((turn, 0, 0))[:3, :3]))
    return Volume(np.random.default_rng(seed).integers(0, 3000, grid.shape).astype(np.int16), grid)


@pytest.fixture
def a_pair(tmp_path, the_solver_finds):
    """Writes two visits and registers them. Each argument holds a visit's tags."""
    the_solver_finds(AFFINE)

    def make(fixed_tags=None, moving_tags=None, **options):
        fixed, moving = tmp_path / "now", tmp_path / "before"
        sources = phantoms.write_series(fixed, noise(1), **fixed_tags or {})
        slices = phantoms.slices_of(noise(2, (30, 28, 16), (1.1, 1, 2), 8), **(PRIOR | (moving_tags or {})))
        for each in slices:
            each.private_block(0x0019, "VENDOR", create=True).add_new(0x10, "DS", "123.5")
            each.AcquisitionMatrix, each.SliceLocation = [256, 0, 0, 192], 4
        phantoms.save_all(moving, slices)
        result = guidedmorph.register(fixed, moving, preset="general", **options)
        return SimpleNamespace(result=result, sources=sources, scans={"fixed": fixed, "moving": moving})

    return make


def overlapping_labels():
    grid = noise(2, (30, 28, 16), (1.1, 1, 2), 8).grid
    first, second = np.zeros((2, *grid.shape), np.uint8)
    first[4:9, 6:15, 5:14], first[10:13, 16:22, 15:24], second[6:11, 10:20, 10:20] = 7, 3, 7
    segments = (
        Segment(0, 7, "Läsion 腫瘍\\1", (1.0, 0.2, 0.0)),
        Segment(0, 3, "Rib", (0.1, 0.6, 0.9), terminology=RIB),
        Segment(1, 7),
    )
    return Segmentation((Volume(first, grid), Volume(second, grid)), segments)


@pytest.mark.slicer
def test_a_warped_prior_is_filed_as_derived_in_the_current_study_and_reads_back_exactly(a_pair, tmp_path):
    named = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë"}
    pair = a_pair(named, named | {"SpecificCharacterSet": "ISO_IR 192", "SeriesDescription": "T1 früh"})
    done = export_dicom(pair.result, tmp_path / "out", **pair.scans)

    warped, fixed, moving = map(judges.headers, (tmp_path / "out/warped", *pair.scans.values()))
    assert len(done.files) == len(warped) == len({each.SOPInstanceUID for each in warped + fixed}) - 12 == 12
    positions = [sorted(tuple(np.round(d.ImagePositionPatient, 4)) for d in series) for series in (warped, fixed)]
    assert positions[0] == positions[1]
    first = warped[0]
    assert first.ImageType[:2] == ["DERIVED", "SECONDARY"] and first.DerivationCodeSequence[0].CodeValue == "125027"
    assert first.PatientName == "Müller^Zoë" and first.SeriesDescription.startswith("Warped from 2019-03-02: T1 früh")
    for name in ("StudyInstanceUID", "FrameOfReferenceUID", "StudyDate", "AccessionNumber", "PatientID"):
        assert first[name].value == fixed[0][name].value
    assert first.SeriesInstanceUID not in (fixed[0].SeriesInstanceUID, moving[0].SeriesInstanceUID)
    assert not any(element.is_private for element in first.iterall())
    assert first.EchoTime == 4 and "AcquisitionMatrix" not in first and "SliceLocation" not in first
    grid, moving_grid = pair.result.warped.grid, pair.result.registration.inverse.grid
    slice_of = {
        d.SOPInstanceUID: round(moving_grid.to_ijk(np.multiply(d.ImagePositionPatient, (-1, -1, 1)))[2]) for d in moving
    }
    for header, centres_ras in zip(warped, grid.voxel_centres_ras(), strict=True):
        read_from = moving_grid.to_ijk(pair.result.registration.forward(centres_ras.reshape(-1, 3)))[:, 2]
        named_slices = {slice_of[each.ReferencedSOPInstanceUID] for each in header.SourceImageSequence}
        assert set(read_from.round().clip(0, 15).astype(int)) <= named_slices and len(named_slices) < 16

    assert np.array_equal(judges.by_simpleitk(tmp_path / "out/warped", grid), pair.result.warped.values)
    assert np.array_equal(judges.by_slicer(tmp_path / "out/warped", grid), pair.result.warped.values)
    assert np.array_equal(judges.by_plastimatch(tmp_path / "out/warped", grid, tmp_path), pair.result.warped.values)
    assert not judges.errors(done.files, pair.sources)


@pytest.mark.parametrize(
    ("tags", "steps"),
    [(CT, 0), (CT | {"RescaleIntercept": 70000}, 0), ({"RescaleSlope": 4.25885, "RescaleIntercept": -3.5}, 0.51)],
)
def test_rescaled_values_come_back_exactly_or_within_half_a_step(a_pair, tmp_path, tags, steps):
    pair = a_pair(None, tags)
    warped = pair.result.warped
    if tags["RescaleIntercept"] > 60000:  # without the zeros outside the scan, the values span few enough
        warped = Volume(np.maximum(warped.values, 70000), warped.grid)
    done = export_dicom(replace(pair.result, warped=warped), tmp_path / "out", **pair.scans)
    error = np.abs(judges.by_simpleitk(tmp_path / "out/warped", warped.grid) - warped.values).max()
    assert error <= steps * np.ptp(warped.values) / 65535
    assert pydicom.dcmread(done.files[0]).Modality == tags.get("Modality", "MR")
    assert not judges.errors(done.files, pair.sources)


def test_segments_keep_their_voxels_overlap_names_colours_and_terms(a_pair, tmp_path):
    from highdicom.color import CIELabColor

    labels = overlapping_labels()
    empty = Volume(np.zeros_like(labels.layers[0].values), labels.layers[0].grid)
    pair = a_pair(labels=[labels, labels.layers[0], empty], out=tmp_path / "result")
    done = export_dicom(tmp_path / "result", tmp_path / "out", **pair.scans, only="seg")
    assert [path.name for path in done.files] == [
        "labels-1.dcm",
        "labels-2.dcm",
    ] and "3.dcm would be empty" in done.notes[-1]

    grid, fixed = pair.result.warped.grid, {d.SOPInstanceUID: d for d in judges.headers(pair.scans["fixed"])}
    for path, carried, overlap in zip(done.files, pair.result.labels, ("YES", "NO"), strict=False):
        for (_, mask), segment in zip(judges.masks_of_seg(path, grid), carried.segments, strict=True):
            assert mask.any() and np.array_equal(mask, carried.layers[segment.layer].values == segment.value)
        seg = pydicom.dcmread(path)
        assert seg.SegmentsOverlap == overlap and seg.FrameOfReferenceUID == phantoms.STUDY["FrameOfReferenceUID"]
        assert {d.ReferencedSOPInstanceUID for d in seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence} <= {
            *fixed
        }
        for frame in seg.PerFrameFunctionalGroupsSequence:
            source = fixed[frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID]
            assert np.allclose(source.ImagePositionPatient, frame.PlanePositionSequence[0].ImagePositionPatient)
    described = pydicom.dcmread(done.files[0]).SegmentSequence
    assert [each.SegmentLabel for each in described][:2] == ["Läsion 腫瘍/1", "Rib"]
    assert described[1].SegmentedPropertyTypeCodeSequence[0].CodeValue == "113197003"
    assert np.allclose(
        CIELabColor.from_dicom_value(described[0].RecommendedDisplayCIELabValue).to_rgb(), (255, 51, 0), atol=1
    )
    assert not judges.errors(done.files, pair.sources)


def test_enhanced_scans_are_referred_to_by_frame_though_a_converter_turned_their_axes(tmp_path, the_solver_finds):
    the_solver_finds(AFFINE)
    scans, converted = {}, []
    for side, volume in (("fixed", noise(1)), ("moving", noise(2, (30, 28, 16), (1.1, 1, 2), 8))):
        scans[side] = phantoms.save(tmp_path / side / "image", phantoms.enhanced(volume, EchoPulseSequence="SPIN"))
        converted.append(sitk.PermuteAxes(itk_image(volume.values, volume.grid), (2, 0, 1))[::-1, :, ::-1])
    result = guidedmorph.register(*converted, preset="general", labels=[overlapping_labels()])
    done = export_dicom(replace(result, warped=None), tmp_path / "out", **scans)

    assert not (tmp_path / "out/fixed").exists()
    assert np.array_equal(judges.by_simpleitk(tmp_path / "out/warped", result.warped.grid), result.warped.values)
    first, fixed = judges.headers(tmp_path / "out/warped")[0], pydicom.dcmread(scans["fixed"])
    assert (first.Rows, first.Columns, first.ScanningSequence) == (27, 31, "SE")
    assert first.SourceImageSequence[0].ReferencedSOPInstanceUID == pydicom.dcmread(scans["moving"]).SOPInstanceUID
    _, mask = judges.masks_of_seg(tmp_path / "out/labels-1.dcm", result.warped.grid)[2]
    assert np.array_equal(mask, result.labels[0].layers[1].values == 7)
    for frame in pydicom.dcmread(tmp_path / "out/labels-1.dcm").PerFrameFunctionalGroupsSequence:
        number = frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber
        places = (each.PlanePositionSequence[0] for each in (frame, fixed.PerFrameFunctionalGroupsSequence[number - 1]))
        assert np.allclose(*(place.ImagePositionPatient for place in places))
    assert not judges.errors(done.files)


def test_a_corrected_series_keeps_its_phases_and_their_times(tmp_path, the_solver_finds, a_command):
    the_solver_finds(AFFINE)
    sources = phantoms.write_series(tmp_path / "dce", [noise(seed) for seed in (1, 2, 3)], [5, 95.5, 190])
    series = guidedmorph.correct_phases(f"{tmp_path}/dce::phase=all", reference=1, out=tmp_path / "result")
    done = a_command("export", tmp_path / "result", "--out", tmp_path / "out", "--dicom", tmp_path / "dce")
    assert done.status == 0 and "36 DICOM files" in done.printed and "torch" not in done.imported

    files = sorted((tmp_path / "out/warped").iterdir())
    for number, (phase, clock) in enumerate(zip(series.phases, (90005, 90135.5, 90310), strict=True)):
        own = list(map(pydicom.dcmread, files[12 * number : 12 * (number + 1)]))
        assert {(d.TemporalPositionIdentifier, float(d.AcquisitionTime)) for d in own} == {(number + 1, clock)}
        assert np.array_equal([d.pixel_array for d in own], phase.values)
        of_phase = {pydicom.dcmread(path).SOPInstanceUID for path in sources[12 * number : 12 * (number + 1)]}
        assert {each.ReferencedSOPInstanceUID for d in own for each in d.SourceImageSequence} <= of_phase
    assert not judges.errors(files, sources)


def test_a_study_gives_the_corrected_visit_and_its_prior_with_the_labels(tmp_path, the_solver_finds):
    the_solver_finds(AFFINE)
    now, before, out = tmp_path / "dicom/now", tmp_path / "dicom/before", tmp_path / "out"
    sources = phantoms.write_series(now, [noise(1), noise(2)], [0, 80])
    phantoms.write_series(before, [noise(seed, (30, 28, 16), (1.1, 1, 2), 8) for seed in (3, 4)], [0, 70], **PRIOR)
    visits = f"{now}::phase=all", f"{before}::phase=all"
    study = guidedmorph.register_study(*visits, labels=[overlapping_labels()], out=tmp_path / "result")
    done = export_dicom(tmp_path / "result", out, fixed=tmp_path / "dicom")

    assert sorted(os.listdir(out)) == ["current-warped", "prior-1-labels-1.dcm", "prior-1-warped"]
    for name, series, folder in (("current", study.current, now), ("prior-1", study.priors[0].series, before)):
        own = list(map(pydicom.dcmread, sorted((out / f"{name}-warped").iterdir())))
        assert np.array_equal([d.pixel_array for d in own], np.concatenate([phase.values for phase in series.phases]))
        referred = {each.ReferencedSOPInstanceUID for d in own for each in d.SourceImageSequence}
        assert referred <= {d.SOPInstanceUID for d in judges.headers(folder)}
        assert ("2019-03-02" in own[0].SeriesDescription) == (name != "current")
    assert not judges.errors(done.files, sources)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_long_names_in_any_script_survive_and_malformed_values_are_not_passed_on(a_pair, tmp_path):
    named = {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientName": "Yamada^Tarou=山田^太郎"}
    odd = {"SeriesDescription": "造影" * 15, "RepetitionTime": "6.77019977569580078", "AcquisitionTime": "09:49:28"}
    labels = overlapping_labels()
    labels = replace(labels, segments=(Segment(0, 7, "腫瘍" * 40),))
    with pydicom.config.disable_value_validation():
        pair = a_pair(named | {"PatientAge": "0Y"}, named | odd, labels=[labels])
    done = export_dicom(pair.result, tmp_path / "out", **pair.scans)
    seg, image = map(pydicom.dcmread, done.files[:2])
    assert seg.PatientName == image.PatientName == named["PatientName"] and "造影造影" in image.SeriesDescription
    assert seg.SegmentSequence[0].SegmentDescription == "腫瘍" * 40
    assert (image.RepetitionTime, image.AcquisitionTime) == (pytest.approx(6.7701998), "094928")
    assert not judges.errors(done.files)


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_what_an_anonymiser_left_in_the_patients_tags_does_not_stop_a_seg(a_pair, tmp_path):
    odd = {"PatientSex": "U", "PatientBirthDate": "1961-02-03", "StudyDate": "anonymous", "StudyTime": "unknown"}
    pair = a_pair(odd, odd, labels=[overlapping_labels()])
    for path in export_dicom(pair.result, tmp_path / "out", **pair.scans).files:
        found = pydicom.dcmread(path)
        assert [found.get(name) for name in (*odd, "PatientID")] == ["U", "19610203", "", "", "MRN4711"]


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"PatientID": "MRN4712"}, "differ in ID"),
        ({"PatientName": "Roe^Jane", "PatientBirthDate": "19610204"}, "name and date of birth"),
        ({"PatientID": ""}, "no patient ID"),
    ],
)
def test_scans_that_may_be_of_two_patients_are_exported_only_on_the_users_word(a_pair, tmp_path, tags, cause):
    pair = a_pair(None, tags)
    with pytest.raises(InputError, match=cause) as refusal:
        export_dicom(pair.result, tmp_path / "out", **pair.scans)
    assert "MRN" not in str(refusal.value) and not (tmp_path / "out").exists()
    for path in export_dicom(pair.result, tmp_path / "out", **pair.scans, same_patient=True).files:
        assert b"MRN4711" in path.read_bytes() and not re.search(rb"MRN4712|Roe\^", path.read_bytes())


def test_other_scans_a_failed_result_and_a_folder_in_use_are_refused(a_pair, tmp_path):
    pair = a_pair(None, {"PatientName": "DOE^JANE^^"})
    result, out, (fixed, moving) = pair.result, tmp_path / "out", pair.scans.values()
    phantoms.write_series(tmp_path / "other", noise(9))
    phantoms.write_series(tmp_path / "twice", noise(1))
    phantoms.write_series(tmp_path / "twice", noise(1), SeriesNumber=4, PatientID="research")
    for scans, cause in (
        ({"fixed": tmp_path / "other", "moving": moving}, "not the result's fixed scan"),
        ({"fixed": moving, "moving": fixed}, "not the result's fixed scan"),
        ({"fixed": fixed}, "not the result's moving scan"),
        ({"fixed": tmp_path / "twice", "moving": moving}, "several series"),
        ({"fixed": guidedmorph.inputs.as_scan(fixed, "scan"), "moving": moving}, "not DICOM"),
        (pair.scans | {"only": "rtstruct"}, "choose from images"),
    ):
        with pytest.raises(InputError, match=cause):
            export_dicom(result, out, **scans)
    for report, cause in (({"verdict": "failed"}, "failed"), ({"scan_checksums": {}}, "does not record")):
        with pytest.raises(InputError, match=cause):
            export_dicom(replace(result, report=result.report | report), out, **pair.scans)
    for place, cause in ((fixed, "DICOM input"), (moving / "new", "DICOM input"), (tmp_path / "other", "in use")):
        with pytest.raises(InputError, match=cause):
            export_dicom(result, place, **pair.scans)
    assert sorted(os.listdir(tmp_path)) == ["before", "now", "other", "twice"]

    out.mkdir()
    assert export_dicom(result, out, fixed=[tmp_path / "other", moving, pair.sources[3]]).files


def test_a_fixed_scan_that_was_moved_is_copied_and_its_frame_of_reference_is_not_claimed(a_pair, tmp_path):
    pair = a_pair()
    moved = Volume(noise(1).values, noise(1).grid.moved(translation((3, 0, 0))))
    if np.linalg.det(moved.grid.ijk_to_ras) < 0:
        moved = Volume(moved.values[::-1], moved.grid.parallel((0, 0, 11), moved.grid.size, (1, 1, -1)))
    result = guidedmorph.register(moved, pair.scans["moving"], preset="general")
    done = export_dicom(result, tmp_path / "out", **pair.scans)
    frames = {pydicom.dcmread(path).FrameOfReferenceUID for path in done.files}
    assert len(frames) == 1 and phantoms.STUDY["FrameOfReferenceUID"] not in frames and "sent too" in done.notes[0]
    assert np.array_equal(judges.by_simpleitk(tmp_path / "out/fixed", moved.grid), moved.values)


def test_a_write_that_fails_leaves_nothing(a_pair, tmp_path, capsys):
    pair = a_pair(labels=[overlapping_labels()], out=tmp_path / "result")
    command = ["export", tmp_path / "result", "--out", tmp_path / "to/out", "--dicom", *pair.scans.values()]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (7000, limits[1]))  # the images fit, and the SEG does not
    try:
        assert main(list(map(str, [*command[:3], tmp_path / "images", *command[4:], "--only", "images"]))) == 0
        assert main(list(map(str, command))) == 2
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot be written" in capsys.readouterr().err and not os.listdir(tmp_path / "to")


def test_under_an_old_pydicom_seg_names_the_slicer_that_it_needs(a_pair, tmp_path, monkeypatch):
    pair = a_pair(labels=[overlapping_labels()])
    monkeypatch.setattr("pydicom.__version__", "2.4.4")
    with pytest.raises(InputError, match=r"Slicer 5\.12"):
        export_dicom(pair.result, tmp_path / "out", **pair.scans)
    assert len(export_dicom(pair.result, tmp_path / "out", **pair.scans, only=["images"]).files) == 12


def test_a_prior_that_is_filed_under_a_pseudonym_does_not_bring_its_name(a_pair, tmp_path):
    named = {"SpecificCharacterSet": "ISO_IR 192", "PatientName": "Müller^Zoé", "SeriesDescription": "T2 Mueller zoe"}
    pair = a_pair({"PatientName": "Case^7"}, named)
    export_dicom(pair.result, tmp_path / "out", only=["images"], same_patient=True, **pair.scans)
    path = next((tmp_path / "out/warped").iterdir())
    assert b": T2 * *" in path.read_bytes() and b"ller^" not in path.read_bytes()
