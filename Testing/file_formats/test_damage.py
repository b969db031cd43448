"""Whatever befalls a file, its reader gives the right answer or one sentence; and a false header costs nothing."""

import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.lib import format as npy
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from Testing.geometry.awkward import about_centre, bent, oblique_grid

from guidedmorph import InputError, Points, Settings
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.inputs import as_image, as_matrix_ras
from guidedmorph.io import hdf5
from guidedmorph.io.fusions import load_fusion, save_fusion
from guidedmorph.io.model_file import read_model, write_model
from guidedmorph.io.points import read_points, write_points
from guidedmorph.io.results import load_registration, save_registration
from guidedmorph.io.segmentations import write_segmentation
from guidedmorph.io.settings_file import read_settings, write_settings
from guidedmorph.io.surfaces import read_surface, write_surface
from guidedmorph.io.transforms import write_transform
from guidedmorph.networks.model import Model
from guidedmorph.settings import CHOICES
from guidedmorph.targets.types import Fusion, Target

pytestmark = pytest.mark.both

STORED = Path(__file__).parent / "stored"
TFM = "Transform: AffineTransform_double_3_3\nParameters: 0 1 0 -1 0 0 0 0 1 4 5 6\nFixedParameters: 10 20 30\n"


def a_grid(rng):
    return oblique_grid(rng, rng.integers(2, 7, 3))


def a_mask(rng):
    grid = a_grid(rng)
    return Volume(rng.random(grid.shape) > 0.5, grid)


def a_name(rng):
    return "n" + "".join(rng.choice(list('ab é,;"#=:|\\%乳'), 5)) + "n"


def a_matrix(rng):
    return about_centre(Rotation.from_quat(rng.normal(size=4)).as_matrix() * rng.uniform(0.8, 1.2, 3))


def some_points(rng):
    return Points(rng.normal(0, 200, (3, 3)).round(3), tuple(a_name(rng) for _ in range(3)))


def a_segmentation(rng):
    grid, count = a_grid(rng), rng.integers(1, 4)
    layers = tuple(Volume(rng.integers(0, 3, grid.shape, np.uint8), grid) for _ in range(count))
    segments = tuple(
        Segment(layer, value, a_name(rng), tuple(rng.random(3).tolist()), f"id {layer}.{value}", f"a~SCT^{value}^b: c")
        for layer in range(count)
        for value in (2, 1)
    )
    return Segmentation(layers, segments)


def a_fusion(rng):
    targets = Target(a_name(rng), rng.normal(size=3), a_mask(rng), a_mask(rng)), Target("b", np.ones(3), None, None)
    margin = Volume(rng.random((grid := a_grid(rng)).shape), grid)
    return Fusion(a_matrix(rng), a_mask(rng), margin, a_mask(rng), a_mask(rng), a_mask(rng), targets, some_points(rng))


def some_settings(rng):
    return Settings(**{name: str(rng.choice(list(values))) for name, values in CHOICES.items()}, smoothness=2.5)


def a_model(rng):
    tables = {name: {"n": int(rng.integers(9))} for name in ("architecture", "preprocessing", "validation")}
    return Model("breast", weights={"w": rng.random((3, 4), np.float32)}, training={}, seen={}, **tables)


def a_registration(rng):
    return Registration(bent(rng, a_grid(rng)), bent(rng, a_grid(rng)))


def write_matrix(path, matrix):
    write_transform(path, Transform(matrix, None, None))


# By file name: how to make, write and read one.
FORMATS = {
    "result.npz": (a_registration, save_registration, load_registration),
    "fusion.npz": (a_fusion, save_fusion, load_fusion),
    "model.safetensors": (a_model, write_model, read_model),
    "settings.json": (some_settings, write_settings, read_settings),
    "a.seg.nrrd": (a_segmentation, write_segmentation, lambda path: as_image(path, "file")),
    "a.stl": (
        lambda rng: rng.normal(0, 50, (4, 3, 3)),
        lambda path, corners: write_surface(path, corners, ""),
        lambda path: read_surface(path, "file")[0],
    ),
    **{
        f"a{suffix}": (some_points, write_points, lambda path: read_points(path, "file"))
        for suffix in (".mrk.json", ".fcsv", ".csv")
    },
    **{
        f"a{suffix}": (a_matrix, write_matrix, lambda path: as_matrix_ras(path, "file"))
        for suffix in (".tfm", ".h5", ".mat")
    },
}
CHECKSUMMED = ("result.npz", "fusion.npz", "model.safetensors")


def assert_same(found, expected):
    if isinstance(expected, np.ndarray):
        assert_allclose(np.asarray(found, float), expected.astype(float), atol=1e-4, strict=True)
    elif hasattr(expected, "__dataclass_fields__"):
        for name in expected.__dataclass_fields__:
            assert_same(getattr(found, name), getattr(expected, name))
    elif isinstance(expected, dict):
        assert_same(sorted(found.items()), sorted(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == expected


def outcomes(name, change, folder, count):
    """What is read from `count` changed copies of one file, unless it is refused; each with what was written."""
    make, write, read = FORMATS[name]
    rng = np.random.default_rng(8)
    write(path := folder / name, item := make(rng))
    whole, refused = path.read_bytes(), 0
    for _ in range(count // 12 if name == "a.h5" else count):  # each refusal costs a process
        path.write_bytes(change(rng, whole))
        try:
            yield read(path), item
        except InputError as error:
            assert "\n" not in str(error) and folder.name not in str(error)
            refused += 1
    assert refused or name in ("a.stl", "a.h5")  # nearly all coordinates, or padding


@pytest.mark.parametrize("name", FORMATS)
def test_what_is_written_is_read_back(name, tmp_path):
    make, write, read = FORMATS[name]
    for seed in range(10):
        write(tmp_path / name, item := make(np.random.default_rng(seed)))
        assert_same(read(tmp_path / name), item)


@pytest.mark.parametrize("name", FORMATS)
def test_a_truncated_file_is_refused_unless_nothing_is_lost(name, tmp_path, capfd):
    for found, item in outcomes(name, lambda rng, whole: whole[: rng.integers(len(whole))], tmp_path, 60):
        if name.endswith("csv"):  # a table does not say how long it is, nor where its last cell ends
            assert_same(found.ras[:-1], item.ras[: len(found.ras) - 1])
        else:
            assert_same(found, item)
    assert capfd.readouterr() == ("", "")


def test_a_mat_file_cut_within_its_centre_is_refused_whatever_itk_makes_of_it(tmp_path, monkeypatch):
    sitk.WriteTransform(whole := sitk.AffineTransform(3), path := tmp_path / "a.mat")
    monkeypatch.setattr(sitk, "ReadTransform", lambda _: whole)  # SimpleITK 2.5 does not complain
    assert_allclose(as_matrix_ras(path, "start"), np.eye(4))
    for _ in range(50):
        path.write_bytes(path.read_bytes()[:-1])
        with pytest.raises(InputError, match="damaged"):
            as_matrix_ras(path, "start")


def with_a_changed_byte(rng, whole):
    at = rng.integers(len(whole))
    return whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :]


@pytest.mark.parametrize("name", FORMATS)
def test_a_changed_byte_never_crashes_a_reader_nor_passes_a_checksum(name, tmp_path, capfd):
    for found, item in outcomes(name, with_a_changed_byte, tmp_path, 120):
        assert type(found) is type(item) or name == "a.seg.nrrd"
        if name in CHECKSUMMED:
            assert_same(found, item)
    assert capfd.readouterr() == ("", "")


def assert_refused_cheaply(read, cause):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            read()
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_an_array_that_claims_more_than_it_holds_is_not_allocated(tmp_path):
    npy.write_array_header_1_0(header := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**9,)})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("format_version.npy", header.getvalue())
    assert_refused_cheaply(lambda: load_registration(tmp_path / "a.npz"), "damaged")


def test_a_result_that_unpacks_past_the_limit_is_refused_from_its_directory(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("format_version.npy", b"")
        archive.infolist()[0].file_size = 2 * 10**9
    assert_refused_cheaply(lambda: load_fusion(tmp_path / "a.npz"), "limit of 1 GB")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("forward_grid_shape", [4000, 4000, 4000], "limit of 600 million"),
        ("forward_grid_shape", [4, 0, 4], "damaged"),
        ("inverse_grid_shape", [4, 4], "damaged"),
        ("forward_affine_ras", np.full((4, 4), np.nan), "damaged"),
        ("forward_coefficients_mm", np.zeros((2, 7, 7, 7)), "damaged"),
    ],
)
def test_a_result_whose_arrays_make_no_sense_is_refused(name, value, cause, tmp_path):
    with np.load(STORED / "result-v1/result.npz") as stored:
        np.savez(tmp_path / "a.npz", **dict(stored) | {name: value})
    assert_refused_cheaply(lambda: load_registration(tmp_path / "a.npz"), cause)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "l,p,s\n" + "1,2,3\n" * 10**6, "limit of 100,000 points"),
        ("a.mrk.json", '{"markups":[{"controlPoints":[' + '{"position":[1,2,3]},' * 300_000, "limit of 100,000"),
        ("a.mrk.json", json.dumps({"markups": [{"controlPoints": [{"position": "123"}]}]}), "not a valid markups"),
        ("a.mrk.json", json.dumps({"markups": [{"controlPoints": [{"position": [1, np.inf, 3]}]}]}), "not a valid"),
        ("a.fcsv", "# columns = label,x,y,z,sel,vis\na,1,2,3,1,1\nb,4,5,6", "breaks off in line 3"),
        ("a.stl", "\0" * 80 + "\x7f" * 60, "truncated"),
        ("a.tfm", "Transform: BSplineTransform_double_3_3\nFixedParameters: 999 999 999\n", "a deformable one"),
        ("a.tfm", "Transform: InverseDisplacementFieldTransform_double_3_3\n", "a deformable one"),
        ("a.tfm", TFM.partition("Fixed")[0], "damaged"),
        ("a.tfm", TFM.replace(" 6", " 6 7"), "damaged"),
        ("a.tfm", TFM * 2, "2 separate transforms"),
        ("a.tfm", TFM + "#" * 10**6, "limit of 1 MB"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_its_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_text(content)
    assert_refused_cheaply(lambda: FORMATS[name][2](tmp_path / name), cause)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({f"Segment{n}_ID": str(n) for n in range(2001)}, "over 2000 segments"),
        ({"Segment2_ID": "after a gap"}, "damaged list"),
        ({"Segment1_ID": "the same voxels", "Segment1_Layer": "0"}, "damaged list"),
        ({"Segment0_LabelValue": "0"}, "damaged list"),
        ({"Segment0_Color": "1 0"}, "damaged list"),
    ],
)
def test_a_list_of_segments_that_makes_no_sense_is_refused(keys, cause):
    image = sitk.Image(4, 4, 4, sitk.sitkUInt8)
    for key, text in ({"Segment0_ID": "a"} | keys).items():
        image.SetMetaData(key, text)
    with pytest.raises(InputError, match=cause):
        as_image(image, "file")


@pytest.mark.parametrize("fate", ["import os; os.kill(os.getpid(), 9)", "while True: pass"])
def test_a_crash_or_a_hang_of_the_hdf5_library_is_a_damaged_file(fate, monkeypatch, tmp_path):
    hdf5.close()
    monkeypatch.setattr(hdf5, "_CONVERTER", fate)
    monkeypatch.setattr(hdf5, "_TIMEOUT_S", 0.2)
    write_matrix(path := tmp_path / "a.h5", np.eye(4))
    with pytest.raises(InputError, match="damaged"):
        as_matrix_ras(path, "file")
    monkeypatch.undo()
    assert_allclose(as_matrix_ras(path, "file"), np.eye(4))


def test_a_segment_name_in_an_old_encoding_is_still_text(tmp_path):
    write_segmentation(path := tmp_path / "a.seg.nrrd", a_segmentation(np.random.default_rng(0)))
    path.write_bytes(path.read_bytes().replace(b"Segment0_Name:=n", b"Segment0_Name:=l\xe9sion"))
    assert as_image(path, "file").segments[0].name.startswith("l\N{REPLACEMENT CHARACTER}sion")
