import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom.pixels import apply_modality_lut, apply_voi_lut
from Testing.mammography.films import item, phantom, write_dicom

from guidedmorph import Corrections, InputError, Mammograms, read_view
from guidedmorph.io import mammograms

RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)


def unit(values):
    return (values - values.min()) / np.ptp(values.astype(float))


def a_table():
    table = item()
    table.add_new("LUTDescriptor", "US", [3000, 500, 12])
    table.add_new("LUTData", "OW", (np.linspace(0, 1, 3000) ** 2 * 4095).astype("<u2").tobytes())
    return [table]


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    ("pixels", "tags"),
    [
        (RAMP, {}),
        (RAMP, {"WindowCenter": [1200, 3000], "WindowWidth": [900, 100]}),
        (RAMP, {"WindowCenter": 1200, "WindowWidth": 900, "VOILUTFunction": "SIGMOID"}),
        (RAMP, {"WindowCenter": 1200, "WindowWidth": 900, "VOILUTFunction": "LINEAR_EXACT"}),
        (RAMP, {"WindowCenter": 1200, "WindowWidth": 900, "RescaleSlope": 2, "RescaleIntercept": -700}),
        (RAMP, {"WindowCenter": 1200, "WindowWidth": 900, "RescaleSlope": 0.5, "RescaleIntercept": 0}),
        (RAMP, {"VOILUTSequence": a_table(), "WindowCenter": 10, "WindowWidth": 5}),
        (RAMP * 16, {"BitsStored": 16, "WindowCenter": 20000, "WindowWidth": 30000}),
        (RAMP.astype(np.int16) - 2048, {"BitsStored": 16, "WindowCenter": -500, "WindowWidth": 900}),
        ((RAMP // 16).astype(np.uint8), {"WindowCenter": 80, "WindowWidth": 100}),
    ],
)
def test_grey_levels_are_those_that_pydicom_would_show(tmp_path, pixels, tags, photometric):
    path = write_dicom(tmp_path / "view", pixels, PhotometricInterpretation=photometric, **tags)
    dataset = pydicom.dcmread(path)
    shown = unit(apply_voi_lut(apply_modality_lut(dataset.pixel_array, dataset), dataset).astype(float))
    expected = 1 - shown if photometric == "MONOCHROME1" else shown
    np.testing.assert_allclose(unit(read_view(path).pixels), expected, atol=1e-4)
    if "VOILUTSequence" not in tags:  # ITK keeps no sequence
        np.testing.assert_allclose(unit(read_view(sitk.ReadImage(path)).pixels), expected, atol=1e-4)


def test_bright_padding_becomes_background(tmp_path):
    pixels = phantom().cc.copy()
    pixels[:, -60:-30], pixels[:, -30:] = 4095, 4000
    path = write_dicom(tmp_path / "view", pixels)
    dataset = pydicom.dcmread(path)
    dataset.add_new("PixelPaddingValue", "US", 4095)
    dataset.add_new("PixelPaddingRangeLimit", "US", 4000)
    dataset.save_as(path)
    np.testing.assert_array_equal(read_view(path).pixels, phantom().cc)


@pytest.mark.parametrize(("codec", "syntax"), [("JPEG2000", "JPEG 2000"), ("JPEG", "JPEG Lossless")])
def test_compressed_dicom_is_read_exactly_and_refused_when_cut_short(tmp_path, codec, syntax):
    path = tmp_path / "view.dcm"
    sitk.WriteImage(sitk.GetImageFromArray(phantom().cc), path, True, compressor=codec)
    assert syntax in pydicom.dcmread(path).file_meta.TransferSyntaxUID.name
    view = read_view(path)
    np.testing.assert_array_equal(view.pixels, phantom().cc)
    assert view.spacing_mm is None
    path.write_bytes(path.read_bytes()[:-9000])
    with pytest.raises(InputError, match="truncated"):
        read_view(path)


@pytest.mark.parametrize("name", ["view.dcm", "view.png", "view.tif"])
@pytest.mark.parametrize("kept", [0.002, 0.6])
def test_a_file_cut_short_is_refused(tmp_path, name, kept):
    path = tmp_path / name
    write_dicom(path, phantom().cc) if name == "view.dcm" else Image.fromarray(phantom().cc).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match="truncated"):
        read_view(path)


@pytest.mark.parametrize("suffix", [".png", ".TIFF"])
@pytest.mark.parametrize("mode", ["I;16", "L", "LA", "P", "RGB", "RGBA"])
def test_pictures_are_read_as_grey_and_their_dots_per_inch_are_no_spacing(tmp_path, suffix, mode):
    pixels = phantom().cc if mode == "I;16" else (phantom().cc >> 4).astype(np.uint8)
    path = tmp_path / f"view{suffix}"
    Image.fromarray(pixels).convert(mode).save(path, dpi=(300, 300))
    for view in map(read_view, [path] if mode == "LA" else [path, sitk.ReadImage(path)]):
        np.testing.assert_allclose(unit(view.pixels), unit(pixels), atol=1e-6)
        assert view.spacing_mm is None


@pytest.mark.parametrize(
    ("tags", "plane"),
    [
        ({"ImagerPixelSpacing": [0.07, 0.1]}, "detector"),
        ({"ImagerPixelSpacing": [0.07, 0.1], "PixelSpacing": [0.07, 0.1]}, "detector"),
        ({"ImagerPixelSpacing": [0.077, 0.11], "PixelSpacing": [0.07, 0.1]}, "calibrated"),
        ({"PixelSpacing": [0.07, 0.1], "PixelSpacingCalibrationType": "FIDUCIAL"}, "calibrated"),
        ({"PixelSpacing": [0.07, 0.1]}, "unstated"),
        ({"PixelSpacing": [0, 0]}, None),
        ({}, None),
    ],
)
def test_a_20_mm_bar_measures_20_mm_along_either_axis_and_the_plane_is_named(tmp_path, tags, plane):
    pixels = np.array(Image.fromarray(phantom().cc).resize((538, 1024), Image.Resampling.NEAREST))
    path = write_dicom(tmp_path / "cc", pixels, **tags)
    views = Mammograms(path, phantom().mlo, cc_corrections=Corrections(nipple_xy=(220, 500)))
    for end in ((220 - 20 / 0.1, 500), (40, 500 + np.sqrt(20**2 - 18**2) / 0.07)):
        distance = views.band(end)["nipple_distance"]
        assert (distance["mm"], distance["plane"]) == (20 if plane else None, plane)


def test_a_simpleitk_image_or_a_one_slice_volume_keeps_its_spacing(tmp_path):
    image = sitk.GetImageFromArray(phantom().cc[None])
    assert read_view(image).spacing_mm is None
    image.SetSpacing((0.1, 0.07, 1))
    sitk.WriteImage(image, tmp_path / "view.nrrd")
    assert read_view(image).spacing_mm == pytest.approx(read_view(tmp_path / "view.nrrd").spacing_mm) == (0.1, 0.07)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"ImageLaterality": "L", "ViewPosition": "CC", "PatientOrientation": ["A", "R"]}, ("left", "cc", "lateral")),
        ({"Laterality": "R", "ViewPosition": "RCC", "PatientOrientation": ["A", "R"]}, ("right", "cc", "medial")),
        (
            {"ViewCodeSequence": [item(CodeValue="R-10226")], "PatientOrientation": ["P", "HL"]},
            (None, "mlo", "inferior"),
        ),
        ({"Laterality": "R", "PatientOrientation": "CC"}, ("right", "cc", None)),
    ],
)
def test_side_view_and_orientation_come_from_the_tags(tmp_path, tags, expected):
    view = read_view(write_dicom(tmp_path / "view", RAMP, **tags))
    assert (view.side, view.kind, view.top) == expected


def test_a_stack_is_refused_in_every_form(tmp_path):
    stack = np.stack([RAMP] * 5)
    sitk.WriteImage(sitk.GetImageFromArray(stack), tmp_path / "stack.tif")
    frames = write_dicom(tmp_path / "stack", stack, NumberOfFrames=5)
    for source in (stack, stack[:3], sitk.GetImageFromArray(stack), tmp_path / "stack.tif", frames):
        with pytest.raises(InputError, match="tomosynthesis"):
            read_view(source)


def test_what_is_no_view_is_refused(tmp_path, monkeypatch):
    (tmp_path / "notes.png").write_text("not a picture")
    for source, message in (
        (tmp_path / "notes.png", "not a DICOM, PNG or TIFF"),
        (write_dicom(tmp_path / "raw", RAMP, PresentationIntentType="FOR PROCESSING"), "raw detector"),
        (write_dicom(tmp_path / "mr", RAMP, Modality="MR"), "not a mammogram"),
        (np.full((64, 64), np.nan), "not finite"),
        (RAMP[:10], "under 64"),
        (7, "cannot be a int"),
    ):
        with pytest.raises(InputError, match=message):
            read_view(source)
    monkeypatch.setattr(mammograms, "MAX_PIXELS", 4000)
    with pytest.raises(InputError, match="over the limit"):
        read_view(write_dicom(tmp_path / "large", RAMP))


def test_oblong_pixels_need_a_spacing_since_the_breast_would_be_stretched(tmp_path):
    pixels, tags = phantom().cc[::2], {"PixelAspectRatio": [2, 1]}
    assert read_view(write_dicom(tmp_path / "a", pixels, ImagerPixelSpacing=[1, 0.5], **tags)).spacing_mm == (0.5, 1)
    assert read_view(write_dicom(tmp_path / "b", pixels, PixelAspectRatio=[1, 1])).spacing_mm is None
    with pytest.raises(InputError, match="oblong pixels"):
        read_view(write_dicom(tmp_path / "c", pixels, **tags))
