"""Seeded cases for the image readers: any valid file is read exactly, and any damage gives a volume or a sentence."""

import gzip
import struct
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
import SimpleITK as sitk
from Testing.dicom_in import phantoms
from Testing.dicom_in.phantoms import assert_same, noise, save, slices_of

from guidedmorph import inspect
from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Volume
from guidedmorph.inputs import as_image, as_scan
from guidedmorph.io.files import split_choice
from guidedmorph.io.headers import read_layout
from guidedmorph.io.itk import to_itk
from guidedmorph.io.series import read_frames, write_sequence


@pytest.mark.parametrize("seed", range(25))
def test_any_shuffled_series_is_read_exactly_and_refused_without_an_inner_slice(tmp_path, seed):
    rng = np.random.default_rng(seed)
    count, is_signed, bits = int(rng.integers(1, 4)), bool(rng.integers(2)), int(rng.choice([10, 12, 16]))
    size, dtype = tuple(rng.integers(5, 9, 3).tolist()), np.int16 if is_signed else np.uint16
    phases = phantoms.phases_of(noise(seed, size, dtype, 2 ** (bits - 1) - 20), count)
    spare = (2**16 - 2**bits) & rng.integers(2**16, size=phases[0].values.shape)  # what unused bits hold is no value
    stored = [Volume((p.values.view(np.uint16) ^ spare).astype(np.uint16).view(dtype), p.grid) for p in phases]
    datasets = slices_of(stored, [30 * n for n in range(count)], BitsStored=bits, HighBit=bits - 1)
    slopes = rng.choice([[1], [1, 3], [0.5, 1.25]][seed % 3], len(datasets)).astype(float)
    paths = []
    for dataset, slope, name in zip(datasets, slopes, rng.permutation(len(datasets)), strict=True):
        dataset.update({"RescaleSlope": slope, "RescaleIntercept": -100 * (seed % 2), "InstanceNumber": int(name)})
        paths.append(save(tmp_path / str(name % 3) / f"IM{name}", dataset))
    found, _ = read_frames(tmp_path, "series")
    for phase, expected, own in zip(found, phases, slopes.reshape(count, -1, 1, 1), strict=True):
        assert_same(phase, Volume(expected.values * own - 100 * (seed % 2), expected.grid))
    paths[rng.integers(1, size[2] - 1)].unlink()
    with pytest.raises(InputError, match="lacks"):
        read_frames(tmp_path, "series")


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd"])
def test_any_image_file_is_read_exactly_and_its_header_agrees(tmp_path, suffix):
    for seed, dtype in enumerate((np.uint8, np.int16, np.uint16, np.int32, np.float32, np.float64)):
        volume = noise(seed, tuple(np.random.default_rng(seed).integers(4, 9, 3).tolist()), dtype, 100)
        sitk.WriteImage(to_itk(volume), path := tmp_path / f"{seed}{suffix}", useCompression=bool(seed % 2))
        assert_same(as_scan(path, "scan"), volume)
        layout = read_layout(path, "scan")
        assert layout.grid.matches(volume.grid) and (layout.dtype, layout.nbytes) == (dtype, volume.values.nbytes)


def a_file(folder, kind):
    volume = noise(size=(36, 34, 5))
    if kind == "slice":
        return phantoms.write_series(folder, volume)[2]
    if kind == ".seq.nrrd":
        write_sequence(folder / f"a{kind}", phantoms.phases_of(volume), (0, 5, 9))
    elif kind.startswith("."):
        sitk.WriteImage(to_itk(volume), folder / f"a{kind}")
    else:
        dataset = phantoms.enhanced(volume)
        return save(folder / "a", dataset if kind == "enhanced" else phantoms.compressed(dataset, kind))
    return folder / f"a{kind}"


KINDS = ["slice", "enhanced", "rle", "jpeg-2000", "jpeg-lossless", ".nrrd", ".seq.nrrd", ".nii", ".nii.gz", ".mha"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_file_is_refused_and_changed_bytes_never_raise_anything_else(tmp_path, capfd, kind):
    rng, whole = np.random.default_rng(0), (path := a_file(tmp_path, kind)).read_bytes()
    source = f"{path}::phase=0"
    as_scan(source, "scan")
    for length in rng.integers(0, len(whole), 6):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError):
            as_scan(source, "scan")
    for _ in range(25):
        data = np.frombuffer(whole, np.uint8).copy()
        data[rng.integers(0, 350 if kind.startswith(".") else min(len(whole), 2600), 2)] = rng.integers(0, 256, 2)
        path.write_bytes(data.tobytes())
        with suppress(InputError):
            assert np.isfinite(as_scan(source, "scan").grid.ijk_to_ras).all()
        with suppress(InputError):
            assert inspect(path)["kind"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("kind", "start", "offset"),
    [("jpeg-lossless", b"\xff\xc3", 4), ("jpeg-2000", b"\xff\x51", 40), ("jpeg-2000", b"\xff\x51", 6)],
)
def test_a_stream_whose_own_depth_or_size_is_wrong_never_reaches_a_decoder(tmp_path, monkeypatch, kind, start, offset):
    data = bytearray((path := a_file(tmp_path, kind)).read_bytes())
    data[data.index(start, data.index(b"\xe0\x7f\x10\0")) + offset] = 100
    path.write_bytes(data)
    monkeypatch.setattr(sitk, "ReadImage", lambda *_, **__: pytest.fail("It was decoded."))
    with pytest.raises(InputError, match="truncated or damaged"):
        as_scan(path, "scan")


def nifti_claiming(size):
    header = bytearray(352)
    struct.pack_into("<i36x8h14xhh2x8ff", header, 0, 348, len(size), *[*size, 1, 1, 1, 1][:7], 4, 16, *[1] * 8, 352)
    header[344:348] = b"n+1\0"
    return bytes(header) + bytes(64)


def claims():
    text = "NRRD0004\ntype: short\ndimension: {}\nsizes: {}\nendian: little\nencoding: {}\n\n"
    meta = "ObjectType = Image\nNDims = 3\nDimSize = {}\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    small = noise().values
    return {
        "a.nrrd": text.format(3, "4000 4000 4000", "gzip").encode(),
        "b.nrrd": text.format(4, "900 900 400 400", "raw").encode(),
        "a.mha": meta.format("4000 4000 4000").encode(),
        "a.nii": nifti_claiming((4000, 4000, 4000)),
        "a.nii.gz": gzip.compress(nifti_claiming((900, 900, 400, 400))),
        "wide": phantoms.ultrasound(small, Rows=60000, Columns=60000),
        "long": phantoms.ultrasound(small, NumberOfFrames=2_000_000_000),
        "large": phantoms.compressed(phantoms.enhanced(noise()), "rle"),
    }


@pytest.mark.parametrize("name", claims())
def test_a_header_that_claims_too_much_is_refused_before_memory_is_taken(tmp_path, monkeypatch, name):
    content, path = claims()[name], tmp_path / name
    if name == "large":
        content.update({"Rows": 4000, "Columns": 4000, "NumberOfFrames": 4000})
    path.write_bytes(content) if isinstance(content, bytes) else save(path, content)
    monkeypatch.setattr(sitk.ImageFileReader, "Execute", lambda reader: pytest.fail("Voxels were read."))
    tracemalloc.start()
    try:
        for read in (as_image, read_layout):
            with pytest.raises(InputError, match="over the limit"):
                read(f"{path}::phase=0", "scan")
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_colons_in_a_real_name_are_no_choice(tmp_path):
    (odd := tmp_path / "a::series=1").mkdir()
    assert split_choice(odd) == (odd, {})
    assert split_choice(f"{odd}/b::phase=ALL") == (odd / "b", {"phase": "all"})
