import numpy as np
import pydicom
import pytest
from PIL import Image, ImageCms
from Testing.dicom_in.phantoms import assert_same, instance, noise, save, write_series

from guidedmorph import inspect
from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Volume
from guidedmorph.inputs import as_image, as_labels, as_mask, as_scan

hd = pytest.importorskip("highdicom")

SCAN = noise(size=(11, 7, 10))  # 77 bits a frame, so that frames do not start on a byte
NAMES, COLOURS = ("Tumör", "Gland", "Clip"), ((255, 0, 0), (128, 174, 128), (20, 40, 230))


def masks(overlapping=True):
    values = np.zeros((*SCAN.grid.shape, 3), np.uint8)
    values[2:4, 1:4, 2:5, 0] = values[8, 5, 9, 2] = 1
    values[[1, 3], 2 if overlapping else 4 : 6, 3:9, 1] = 1
    return values


def write_seg(folder, values, kind="BINARY", **options):
    code = hd.sr.CodedConcept("85756007", "SCT", "Tissue")
    descriptions = [
        hd.seg.SegmentDescription(n, name, code, code, "MANUAL", display_color=hd.color.CIELabColor.from_rgb(*colour))
        for n, (name, colour) in enumerate(zip(NAMES, COLOURS, strict=True), 1)
    ]
    sources = [pydicom.dcmread(path) for path in write_series(folder, SCAN)]
    seg = hd.seg.Segmentation(
        sources, values, kind, descriptions, hd.UID(), 99, hd.UID(), 1, "a", "b", "c", "d",
        specific_character_set="ISO_IR 192", **options,
    )  # fmt: skip
    return save(folder / "seg.dcm", seg)


def assert_holds(labels, values):
    assert [segment.name for segment in labels.segments] == list(NAMES)
    for n, segment in enumerate(labels.segments):
        layer = labels.layers[segment.layer]
        assert_same(Volume(layer.values == segment.value, layer.grid), Volume(values[..., n], SCAN.grid))
        assert segment.terminology.split("~")[1:4] == ["SCT^85756007^Tissue", "SCT^85756007^Tissue", "^^"]
        np.testing.assert_allclose(np.multiply(segment.colour, 255), COLOURS[n], atol=1.5)


@pytest.mark.parametrize(
    ("kind", "syntax"),
    [
        ("BINARY", "1.2.840.10008.1.2.1"),
        ("BINARY", "1.2.840.10008.1.2"),
        ("FRACTIONAL", "1.2.840.10008.1.2.1"),
        ("FRACTIONAL", "1.2.840.10008.1.2.5"),
        ("LABELMAP", "1.2.840.10008.1.2.1"),
        ("LABELMAP", "1.2.840.10008.1.2.4.80"),
    ],
)
def test_a_seg_gives_its_segments_on_its_scan_with_names_and_colours(tmp_path, kind, syntax):
    values = masks(overlapping=kind != "LABELMAP")
    path = write_seg(tmp_path, 0.3 + 0.4 * values if kind == "FRACTIONAL" else values, kind, transfer_syntax_uid=syntax)
    labels = as_labels(path, "labels", SCAN.grid)
    assert_holds(labels, values)
    assert [segment.layer for segment in labels.segments] == [0, int(kind != "LABELMAP"), 0]


def test_colours_are_read_as_a_colour_management_library_reads_them(tmp_path):
    dataset = pydicom.dcmread(path := write_seg(tmp_path, masks()))
    lab = ((140, 190, 170), (180, 100, 150), (90, 150, 60))  # in 8 bits, which DICOM scales to 16
    for segment, colour in zip(dataset.SegmentSequence, lab, strict=True):
        segment.RecommendedDisplayCIELabValue = [257 * part for part in colour]
    dataset.save_as(path)
    profiles = ImageCms.createProfile("LAB"), ImageCms.createProfile("sRGB")
    to_srgb = ImageCms.buildTransform(*profiles, "LAB", "RGB", flags=ImageCms.Flags.NOOPTIMIZE)  # no coarse table
    expected = [to_srgb.apply(Image.new("LAB", (1, 1), colour)).getpixel((0, 0)) for colour in lab]
    found = [segment.colour for segment in as_labels(path, "labels", SCAN.grid).segments]
    np.testing.assert_allclose(np.multiply(found, 255), expected, atol=1)


def test_without_its_scan_the_omitted_frames_between_others_are_filled_in(tmp_path):
    labels = as_image(write_seg(tmp_path, masks()), "labels")
    assert_same(
        labels.layers[1], Volume(2 * masks()[1:9, ..., 1], SCAN.grid.block((slice(1, 9), slice(0, 7), slice(0, 11))))
    )


def test_a_folder_with_a_scan_and_its_seg_gives_each_where_it_is_wanted(tmp_path):
    path = write_seg(tmp_path, masks())
    assert_same(as_scan(tmp_path, "scan"), SCAN)
    assert_same(as_mask(tmp_path, "mask", SCAN.grid), Volume(masks().max(-1), SCAN.grid))
    with pytest.raises(InputError, match=r"::series=99 \(SEG\)"):
        as_image(tmp_path, "input")
    with pytest.raises(InputError, match="is a segmentation"):
        as_scan(path, "scan")


def test_a_seg_of_another_examination_is_refused_unless_it_has_the_scans_own_voxels(tmp_path):
    path = write_seg(tmp_path / "then", masks())
    shifted = Volume(SCAN.values, SCAN.grid.parallel((0.4, 0.3, 0.2), SCAN.grid.size))
    write_series(tmp_path / "same examination", shifted)
    write_series(tmp_path / "anonymised", SCAN, FrameOfReferenceUID="1.2.9")
    write_series(tmp_path / "now", shifted, FrameOfReferenceUID="1.2.9")
    for name in ("same examination", "anonymised"):
        assert as_mask(path, "mask", as_scan(tmp_path / name, "scan").grid).values.sum() == masks().max(-1).sum()
    with pytest.raises(InputError, match="SEG of another examination"):
        as_mask(path, "mask", as_scan(tmp_path / "now", "scan").grid)


def test_the_scan_beside_an_rtstruct_is_not_taken_for_the_mask(tmp_path):
    write_series(tmp_path / "scan", SCAN)
    structures = instance("1.2.840.10008.5.1.4.1.1.481.3", np.zeros((1, 2), np.uint8), Modality="RTSTRUCT", Rows=None)
    del structures.PixelData
    save(tmp_path / "scan/structures.dcm", structures)
    with pytest.raises(InputError, match="scan with no SEG"):
        as_mask(tmp_path / "scan", "mask", SCAN.grid)
    write_series(tmp_path / "mask", mask := Volume(masks().max(-1), SCAN.grid))
    assert_same(as_mask(tmp_path / "mask", "mask", SCAN.grid), mask)


def test_inspect_gives_the_segments_names_only_when_asked(tmp_path):
    path = write_seg(tmp_path, masks())
    for names, expected in ((False, [None] * 3), (True, list(NAMES))):
        assert [each["name"] for each in inspect(path, names=names)["volumes"][0]["segments"]] == expected


def test_frames_on_no_even_grid_are_refused(tmp_path):
    seg = pydicom.dcmread(path := write_seg(tmp_path, masks()))
    seg.PerFrameFunctionalGroupsSequence[0].PlanePositionSequence[0].ImagePositionPatient[0] += 0.9
    with pytest.raises(InputError, match="no even grid"):
        as_labels(save(path, seg), "labels", SCAN.grid)
