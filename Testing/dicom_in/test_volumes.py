import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.fileset import FileSet
from Testing.dicom_in import phantoms
from Testing.dicom_in.phantoms import assert_same, noise, phases_of, save, save_all, slices_of, write_series

from guidedmorph.errors import InputError
from guidedmorph.geometry.grid import Grid
from guidedmorph.geometry.volume import Volume
from guidedmorph.inputs import as_scan
from guidedmorph.io.headers import read_layout
from guidedmorph.io.images import write_volume
from guidedmorph.io.itk import layers_of
from guidedmorph.io.series import is_series, read_frames, write_sequence
from guidedmorph.series.reading import read_visit

pytestmark = pytest.mark.both

OTHER_STUDY = {"StudyInstanceUID": "1.2.3", "StudyDate": "20250101"}


def read(source):
    """What the header alone promises must be what reading gives."""
    volume, layout = as_scan(source, "scan"), read_layout(source, "scan", holds="scan")
    assert layout.grid.matches(volume.grid) and layout.dtype == volume.values.dtype
    return volume


def refusal(source):
    with pytest.raises(InputError) as reading:
        as_scan(source, "scan")
    with pytest.raises(InputError) as judging:
        read_layout(source, "scan", holds="scan")
    assert str(reading.value) == str(judging.value)
    assert not any(word in str(reading.value) for word in ("Doe", "MRN", "tmp", "2024"))
    return str(reading.value)


def by_itk(folder):
    return layers_of(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(folder)))[0]


def test_a_series_is_read_as_simpleitk_reads_it(tmp_path):
    paths = write_series(tmp_path, volume := noise())
    for source in (tmp_path, paths[2], f"{tmp_path}::series=03", f"{tmp_path}/::Series = 3::phase=0"):
        assert_same(read(source), volume)
    assert_same(read(tmp_path), by_itk(tmp_path))


@pytest.mark.slicer
def test_slicer_reads_the_same_voxels_in_the_same_places(tmp_path):
    import slicer
    import vtk
    from vtk.util.numpy_support import vtk_to_numpy

    paths = write_series(tmp_path, noise(), RescaleSlope=2, RescaleIntercept=-1024)
    node, storage, matrix = (
        slicer.vtkMRMLScalarVolumeNode(),
        slicer.vtkMRMLVolumeArchetypeStorageNode(),
        vtk.vtkMatrix4x4(),
    )
    storage.SetFileName(str(paths[0]))
    assert storage.ReadData(node)
    node.GetIJKToRASMatrix(matrix)
    values = vtk_to_numpy(node.GetImageData().GetPointData().GetScalars()).reshape(6, 7, 9)
    assert_same(read(tmp_path), Volume(values, Grid(values.shape, np.reshape(matrix.GetData(), (4, 4)))))


def test_an_export_with_a_dicomdir_nested_folders_copies_and_strays_is_read(tmp_path):
    export = FileSet()
    for path in write_series(tmp_path / "plain", volume := noise()):
        export.add(path)
    export.write(disc := tmp_path / "disc")
    shutil.copytree(tmp_path / "plain", disc / "again")
    (disc / "README.TXT").write_text("Viewer")
    (disc / "again" / "._3-0001.dcm").write_bytes(b"\0\5\26\7")
    (disc / "empty").touch()
    (disc / "again" / "notes.dcm").write_text("No DICOM")
    save(disc / "again" / "logo", slices_of(noise(2), SeriesNumber=99, PatientID="nobody")[0])
    report = phantoms.instance("1.2.840.10008.5.1.4.1.1.88.11", volume.values[0], SeriesInstanceUID=None, Rows=None)
    del report.PixelData
    save(disc / "again" / "report", report)
    (disc / "loop").symlink_to(disc)
    save(disc / "scout", slices_of(noise(1), SeriesNumber=1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[0])
    for source in (disc, disc / "DICOMDIR"):
        assert_same(read(source), volume)


@pytest.mark.parametrize("syntax", ["1.2.840.10008.1.2", "1.2.840.10008.1.2.2", "1.2.840.10008.1.2.1.99", None])
def test_implicit_big_endian_deflated_and_headerless_files_are_read(tmp_path, syntax):
    volume = noise(dtype=np.int16)
    for n, dataset in enumerate(slices_of(volume)):
        dataset.file_meta.TransferSyntaxUID = syntax or "1.2.840.10008.1.2"
        dataset.add_new(0x60003000, "OW", bytes(20_000))  # an overlay, which is longer than most headers
        if syntax == "1.2.840.10008.1.2.2":
            dataset.PixelData = volume.values[n].astype(">i2").tobytes()
        data = (path := save(tmp_path / str(n), dataset)).read_bytes()
        path.write_bytes(data if syntax else data[144 + int.from_bytes(data[140:144], "little") :])
    assert_same(read(tmp_path), volume)


@pytest.mark.parametrize("kind", ["rle", "jpeg-lossless", "jpeg-ls", "jpeg-2000"])
def test_compressed_frames_each_keep_their_own_rescaling(tmp_path, kind):
    if kind == "jpeg-ls":
        pytest.importorskip("jpeg_ls")
    volume, rescales = noise(size=(40, 36, 6)), [(1 + n / 4, -n) for n in range(6)]
    expected = Volume(
        np.stack([each * a + b for each, (a, b) in zip(volume.values, rescales, strict=True)]), volume.grid
    )
    datasets = slices_of(volume)
    for dataset, (dataset.RescaleSlope, dataset.RescaleIntercept) in zip(datasets, rescales, strict=True):
        phantoms.compressed(dataset, kind)
    save_all(tmp_path / "series", datasets)
    assert_same(read(tmp_path / "series"), expected)
    assert_same(
        read(save(tmp_path / "one", phantoms.compressed(phantoms.enhanced(volume, None, rescales), kind))), expected
    )


@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
@pytest.mark.parametrize("kind", [None, "rle"])
def test_monochrome1_is_inverted_once_as_itk_does(tmp_path, dtype, kind):
    tags = {"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12, "HighBit": 11}
    datasets = slices_of(volume := noise(dtype=dtype, high=2000), RescaleSlope=2, RescaleIntercept=10, **tags)
    save_all(tmp_path, [phantoms.compressed(each, kind) if kind else each for each in datasets])
    inverted = (4095 if dtype == np.uint16 else -1) - volume.values
    assert_same(read(tmp_path), Volume(2 * inverted + 10, volume.grid))
    if (dtype, kind) == (np.uint16, None):  # ITK fails on the others
        assert_same(read(tmp_path), by_itk(tmp_path))


@pytest.mark.parametrize(
    "order", ["AcquisitionTime", "TriggerTime", "TemporalPositionIdentifier", "AcquisitionNumber", "InstanceNumber"]
)
def test_phases_are_told_apart_by_whichever_tag_the_scanner_used(tmp_path, order):
    datasets = slices_of(phases := phases_of(noise()))
    for n, dataset in enumerate(datasets):
        dataset.InstanceNumber = n if order == "InstanceNumber" else 99 - n
        if order == "AcquisitionTime":
            dataset.AcquisitionDate, dataset.AcquisitionTime = [
                ("20240506", "235930"), ("20240507", "000030"), ("20240507", "000200")
            ][n // 6]  # fmt: skip
        elif order != "InstanceNumber":
            setattr(dataset, order, [1, 60_001, 150_001][n // 6])
    save_all(tmp_path, datasets[::-1])
    found, times_s = read_frames(f"{tmp_path}::phase=all", "series")
    assert times_s == ((0, 60, 150) if order.endswith("Time") else None)
    for number, phase in enumerate(phases):
        assert_same(found[number], phase)
        assert_same(read(f"{tmp_path}::phase={number}"), phase)


def test_phases_that_run_past_midnight_keep_their_order(tmp_path):
    datasets = slices_of(phases := phases_of(noise()))
    for n, dataset in enumerate(datasets):
        dataset.AcquisitionTime = ("235800", "235930", "000100")[n // 6]
    save_all(tmp_path, datasets)
    for n, phase in enumerate(phases):
        assert_same(read(f"{tmp_path}::phase={n}"), phase)


def test_a_spacing_that_differs_in_its_last_digit_does_not_part_a_series(tmp_path):
    datasets = slices_of(noise(), PixelSpacing=[0.9375, 0.9375])
    datasets[-1].PixelSpacing = [0.937499, 0.937499]
    save_all(tmp_path, datasets)
    np.testing.assert_array_equal(read(tmp_path).values, noise().values)


def test_several_phases_need_a_choice_except_as_a_visit(tmp_path):
    write_series(tmp_path, phases_of(noise()), (0, 60, 150))
    assert "3 phases (at 0, 60, 150 s)" in refusal(tmp_path) and "::phase=0 to ::phase=2" in refusal(
        f"{tmp_path}::phase=3"
    )
    assert "must be one volume" in refusal(f"{tmp_path}::phase=all")
    assert is_series(f"{tmp_path}::phase=all") and not is_series(tmp_path)
    assert read_visit(tmp_path, "series").times_s == (0, 60, 150)


def test_phases_that_are_separate_series_get_their_times(tmp_path):
    for number, phase in enumerate(phases_of(noise()), 5):
        write_series(tmp_path, phase, [80 * number], SeriesNumber=number)
    assert read_visit([f"{tmp_path}::series={n}" for n in (6, 5, 7)], "series").times_s == (80, 0, 160)


def test_a_phase_is_chosen_from_a_4d_file_in_the_same_way(tmp_path):
    write_sequence(path := tmp_path / "a.seq.nrrd", phases := phases_of(noise()), None)
    assert_same(read(f"{path}::phase=2"), phases[2])
    assert "holds 3 phases" in refusal(f"{path}::phase=3") and "not DICOM" in refusal(f"{path}::series=1")


def test_an_enhanced_file_gives_its_time_points(tmp_path):
    path = save(tmp_path / "mr", phantoms.enhanced(phases := phases_of(noise()), (0, 45.5, 91)))
    assert read_frames(path, "series")[1] == (0, 45.5, 91)
    assert_same(read(f"{path}::phase=1"), phases[1])


def test_the_magnitude_and_phase_frames_of_an_enhanced_file_are_parts(tmp_path):
    dataset = phantoms.enhanced(volumes := phases_of(noise(), 2))
    for n, frame in enumerate(dataset.PerFrameFunctionalGroupsSequence):
        frame.FrameContentSequence[0].TemporalPositionIndex = 1
        frame.MRImageFrameTypeSequence = [phantoms.item(ComplexImageComponent="PHASE" if n >= 6 else "MAGNITUDE")]
    path = save(tmp_path / "mr", dataset)
    assert "component PHASE" in refusal(path)
    assert_same(read(f"{path}::part=2"), volumes[1])


def test_the_stacks_of_an_enhanced_file_are_parts(tmp_path):
    first = noise()
    second = Volume(first.values + 1, first.grid.parallel((0, 0, 20), first.grid.size))
    dataset = phantoms.enhanced([first, second])
    for frame in dataset.PerFrameFunctionalGroupsSequence[6:]:
        frame.FrameContentSequence[0].update({"StackID": "2", "TemporalPositionIndex": 1})
    path = save(tmp_path / "mr", dataset)
    assert "::series=3::part=2" in refusal(path)
    assert_same(read(f"{path}::part=2"), second)


@pytest.mark.parametrize(
    ("tag", "value"),
    [("EchoTime", 9), ("ImageType", ["DERIVED", "P"]), ("DiffusionBValue", 800), ("SequenceName", "*ep_b800t")],
)
def test_other_contrasts_are_parts_and_never_phases(tmp_path, tag, value):
    datasets = slices_of(volumes := phases_of(noise(), 2))
    for dataset in datasets[6:]:
        setattr(dataset, tag, value)
    paths = save_all(tmp_path, datasets)
    assert "holds 2 volumes" in refusal(tmp_path)
    assert_same(read(f"{tmp_path}::part=2"), volumes[1])
    assert_same(read(paths[8]), volumes[1])


def test_several_series_and_studies_are_listed_with_choices_that_work(tmp_path):
    write_series(tmp_path / "z", noise(0))
    write_series(tmp_path / "z", noise(1), SeriesNumber=4)
    write_series(tmp_path / "a", noise(2), **OTHER_STUDY)
    for seed, choice in enumerate(("::study=1::series=3", "::series=4", "::study=2::series=3")):
        assert f"{choice} (MR, " in refusal(tmp_path)
        assert_same(read(f"{tmp_path}{choice}"), noise(seed))
    assert "no such" in refusal(f"{tmp_path}::series=9") and "holds 2 volumes" in refusal(f"{tmp_path}::series=3")
    assert "not understood" in refusal(f"{tmp_path}::serie=4")


def test_two_patients_in_one_folder_are_refused_even_with_a_series_number(tmp_path):
    write_series(tmp_path, noise(0))
    paths = write_series(tmp_path, noise(1), SeriesNumber=4, PatientID="other", SeriesInstanceUID="1.2.44")
    assert "2 patients" in refusal(tmp_path) and "2 patients" in refusal(f"{tmp_path}::series=4")
    for source in (paths[0], f"{tmp_path}::series=1.2.44"):
        assert_same(read(source), noise(1))


def test_a_tilted_gantry_keeps_every_slice_where_its_tags_put_it(tmp_path):
    shear = np.eye(4)
    shear[1, 2] = 0.7
    volume = Volume(noise().values, Grid((6, 7, 9), noise().grid.ijk_to_ras @ shear))
    write_series(tmp_path, volume)
    assert_same(read(tmp_path), volume)
    with pytest.raises(InputError, match="sheared axes"):
        write_volume(tmp_path / "a.nii.gz", volume)


def test_positions_rounded_to_a_tenth_of_a_millimetre_are_still_even(tmp_path):
    datasets = slices_of(volume := noise(size=(9, 7, 30)))
    for dataset in datasets:
        dataset.ImagePositionPatient = [round(x, 1) for x in dataset.ImagePositionPatient]
    save_all(tmp_path, datasets)
    np.testing.assert_allclose(read(tmp_path).grid.corners_ras, volume.grid.corners_ras, atol=0.15)


def test_a_reference_picture_inside_a_series_is_left_out(tmp_path):
    datasets = slices_of(volume := noise(size=(9, 7, 8)), SeriesInstanceUID="1.2.5")
    save_all(tmp_path, [slices_of(noise(1), SeriesInstanceUID="1.2.5")[0], *datasets])
    assert_same(read(tmp_path), volume)


def moved(datasets, k, offset_ijk):
    datasets[k].ImagePositionPatient = [
        round(x, 4) for x in noise().grid.to_ras(np.add((0, 0, k), offset_ijk)) * (-1, -1, 1)
    ]
    return datasets


def one_series(*volumes, **tags):
    return [each for volume in volumes for each in slices_of(volume, SeriesInstanceUID="1.2.5", **tags)]


def interleaved_phases():
    later = Volume(noise().values, noise().grid.parallel((0, 0, 0.5), (9, 7, 6)))
    return one_series(noise(), TemporalPositionIdentifier=1) + one_series(later, TemporalPositionIdentifier=2)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda: [each for k, each in enumerate(slices_of(noise())) if k != 2],
            "lacks 1 slice: it has a gap of 5.2 mm after slice 2",
        ),
        (lambda: slices_of(noise(size=(9, 7, 12)), SpacingBetweenSlices=2.6)[::2], "one in 2"),
        (lambda: slices_of(phases_of(noise()))[:-1], "some places have 3 pictures and others 2"),
        (lambda: moved(slices_of(noise()), 3, (0, 0, 0.3)), "unevenly spaced slices, from 1.82 to 3.38 mm"),
        (lambda: moved(slices_of(noise()), 3, (2, 0, 0)), "shifted sideways"),
        (lambda: one_series(noise(0), noise(1), noise(2)), "3 orientations, as a localizer does"),
        (lambda: one_series(*phases_of(noise(), 2)), "nothing to order them by"),
        (interleaved_phases, "holds 2 phases"),
        (lambda: slices_of(noise(), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), "is a localizer"),
        (lambda: slices_of(noise(), ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"]), "mosaic"),
        (lambda: slices_of(noise())[:1], "single 2D picture"),
        (lambda: [slices_of(noise())[k] for k in range(6)], "6 pictures that are each a series"),
        (lambda: slices_of(phases_of(noise()))[::6], "one slice over time"),
        (lambda: slices_of(noise(), PixelSpacing=None), "does not state its spacing"),
        (lambda: slices_of(noise(), ImagePositionPatient=None), "does not state its spacing or orientation"),
        (lambda: slices_of(noise(), ImageOrientationPatient=[1, 0, 0, 1, 0, 0]), "not two perpendicular"),
        (lambda: slices_of(noise(), Columns=4), "truncated or damaged"),
        (lambda: slices_of(noise(), ModalityLUTSequence=[phantoms.item(ModalityLUTType="US")]), "through a table"),
        (lambda: [phantoms.ultrasound(np.zeros((5, 6, 8, 3), np.uint8))], "in colour"),
        (list, "no DICOM images"),
    ],
)
def test_what_is_no_volume_is_refused_with_its_cause(tmp_path, make, cause):
    save_all(tmp_path, make())
    assert cause in refusal(tmp_path)


def test_a_broken_series_is_not_passed_over_for_a_whole_one(tmp_path):
    write_series(tmp_path, noise())[2].unlink()
    write_series(tmp_path, noise(), SeriesNumber=4)
    assert "::series=3 (MR, unusable)" in refusal(tmp_path)


def test_a_cut_last_slice_is_not_taken_for_a_stray_file(tmp_path):
    whole = (last := write_series(tmp_path, noise())[-1]).read_bytes()
    for length in range(0, len(whole), 11):
        last.write_bytes(whole[:length])
        assert "truncated or damaged" in refusal(tmp_path), length


def test_a_changed_file_is_read_anew(tmp_path):
    paths = write_series(tmp_path, volume := noise())
    read(tmp_path)
    dataset = pydicom.dcmread(paths[0])
    dataset.RescaleIntercept = 5
    save(paths[0], dataset)
    np.testing.assert_array_equal(read(tmp_path).values[0], volume.values[0] + 5)
