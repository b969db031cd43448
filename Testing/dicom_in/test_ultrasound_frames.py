import numpy as np
import pytest
from Testing.dicom_in.phantoms import compressed, item, noise, save, ultrasound

from guidedmorph.errors import InputError
from guidedmorph.prostate.ultrasound import read_ultrasound

RAMP = np.add.outer(np.add.outer(9 * np.arange(5), 3 * np.arange(16)), 2 * np.arange(32)).astype(np.uint8)
RGB = np.stack([RAMP + 60, RAMP, RAMP // 2], -1)
GREY = RGB @ [0.299, 0.587, 0.114]


def ybr(subsampled):
    luma = GREY.round().astype(np.uint8)
    if not subsampled:
        return ultrasound(np.stack([luma, RAMP, RAMP], -1), PhotometricInterpretation="YBR_FULL")
    dataset = ultrasound(RGB, PhotometricInterpretation="YBR_FULL_422")
    dataset.PixelData = np.pad(luma.reshape(-1, 2), [(0, 0), (0, 2)], constant_values=128).tobytes()
    return dataset


def planar():
    dataset = ultrasound(RGB, PlanarConfiguration=1)
    dataset.PixelData = np.moveaxis(RGB, -1, 1).tobytes()
    return dataset


def palette():
    dataset, entries = ultrasound(RAMP, PhotometricInterpretation="PALETTE COLOR"), np.arange(256)
    for name, table in (("Red", (entries + 60).clip(0, 255)), ("Green", entries), ("Blue", entries // 2)):
        dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{name}PaletteColorLookupTableData", "OW", (257 * table).astype("<u2").tobytes())
    return dataset


@pytest.mark.parametrize(
    "make",
    [
        lambda: ultrasound(RGB),
        planar,
        palette,
        lambda: ybr(False),
        lambda: ybr(True),
        lambda: compressed(ultrasound(RGB), "rle"),
        lambda: compressed(ybr(False), "rle"),
        lambda: compressed(ultrasound(RGB), "jpeg"),
        lambda: compressed(ultrasound(RGB), "jpeg-2000"),
    ],
)
def test_colour_becomes_its_brightness_however_it_is_stored(tmp_path, make):
    volume, _ = read_ultrasound(save(tmp_path / "us", make()), (0.2, 0.3, 0.5), "LPS")
    np.testing.assert_allclose(volume.values, GREY, atol=2)
    np.testing.assert_allclose(volume.grid.spacing_mm, (0.2, 0.3, 0.5))


def test_only_what_the_tags_leave_out_is_asked_for(tmp_path):
    region = item(PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3, PhysicalDeltaX=0.02, PhysicalDeltaY=0.03)
    with pytest.raises(InputError, match="does not state its spacing or orientation; give --fixed-spacing"):
        read_ultrasound(save(tmp_path / "cine", ultrasound(RAMP, SequenceOfUltrasoundRegions=[region])))
    path = save(tmp_path / "sweep", ultrasound(RAMP, SequenceOfUltrasoundRegions=[region], SpacingBetweenSlices=0.5))
    with pytest.raises(InputError, match="does not state its orientation; give --fixed-orientation"):
        read_ultrasound(path)
    np.testing.assert_allclose(read_ultrasound(path, None, "LPS")[0].grid.spacing_mm, (0.2, 0.3, 0.5))


def test_a_volume_in_the_probes_frame_gives_its_spacing_and_order(tmp_path):
    values = noise(dtype=np.uint8, high=255).values
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=[0.3, 0.2])],
        PlaneOrientationVolumeSequence=[item(ImageOrientationVolume=[1.0, 0.0, 0.0, 0.0, 1.0, 0.0])],
    )
    frames = [item(PlanePositionVolumeSequence=[item(ImagePositionVolume=[0.0, 0.0, -0.5 * k])]) for k in range(6)]
    dataset = ultrasound(values, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=frames)
    with pytest.raises(InputError, match="does not state its orientation;"):
        read_ultrasound(save(tmp_path / "us", dataset))
    volume, _ = read_ultrasound(tmp_path, None, "LPS")
    np.testing.assert_array_equal(volume.values, values[::-1])
    np.testing.assert_allclose(volume.grid.spacing_mm, (0.2, 0.3, 0.5))


def test_two_clips_of_one_series_are_never_joined(tmp_path):
    for number in (1, 2):
        save(tmp_path / str(number), ultrasound(RAMP + number, SeriesInstanceUID="1.2.5", InstanceNumber=number))
    with pytest.raises(InputError, match="holds 2 volumes"):
        read_ultrasound(tmp_path, 0.5, "LPS")
    np.testing.assert_array_equal(read_ultrasound(f"{tmp_path}::part=2", 0.5, "LPS")[0].values, RAMP + 2)


def test_one_position_for_a_whole_file_does_not_make_its_frames_one_slice(tmp_path):
    tags = {"ImagePositionPatient": [1, 2, 3], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    path = save(tmp_path / "us", ultrasound(RAMP, PixelSpacing=[0.3, 0.2], SpacingBetweenSlices=0.5, **tags))
    with pytest.raises(InputError, match="give --fixed-orientation"):
        read_ultrasound(path)
    scan, _ = read_ultrasound(path, orientation="LPS")
    np.testing.assert_array_equal(scan.values, RAMP)
    np.testing.assert_allclose(scan.grid.spacing_mm, (0.2, 0.3, 0.5))
