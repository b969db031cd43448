import gzip

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from Testing.geometry.awkward import itk_image, oblique_grid

from guidedmorph.carrying import write_item
from guidedmorph.errors import InputError
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.inputs import as_image, as_scan

pytestmark = pytest.mark.both


@pytest.fixture
def a_scan():
    rng = np.random.default_rng(0)
    grid = oblique_grid(rng)
    return Volume(rng.integers(-1000, 3000, grid.shape, dtype=np.int16), grid)


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd"])
def test_each_format_is_read_in_its_place(a_scan, suffix, tmp_path):
    sitk.WriteImage(itk_image(a_scan.values, a_scan.grid), tmp_path / f"scan{suffix}")
    read = as_scan(tmp_path / f"scan{suffix}", "image")
    assert_array_equal(read.values, a_scan.values)
    assert_allclose(read.grid.ijk_to_ras, a_scan.grid.ijk_to_ras, atol=1e-4)


@pytest.mark.parametrize("name", ["SCAN.NRRD", "SCAN.NII", "SCAN.NII.GZ", "SCAN.MHA"])
def test_a_suffix_may_be_in_capitals(a_scan, name, tmp_path):
    write_item(tmp_path / name, a_scan)
    assert_array_equal(as_scan(tmp_path / name, "image").values, a_scan.values)


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz", ".mha"])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint16", "int32", "int64", "float32", "float64"])
def test_itk_reads_what_is_written(a_scan, suffix, dtype, tmp_path):
    values = (a_scan.values / 7).astype("int16" if dtype[0] != "f" else dtype).astype(dtype)
    write_item(tmp_path / f"scan{suffix}", Volume(values, a_scan.grid))
    read = sitk.ReadImage(tmp_path / f"scan{suffix}")
    assert_array_equal(sitk.GetArrayFromImage(read), values, strict=True)
    assert_allclose(
        read.TransformIndexToPhysicalPoint((5, 7, 3)), a_scan.grid.to_ras((5, 7, 3)) * (-1, -1, 1), atol=1e-3
    )


@pytest.mark.parametrize("kept", [0.002, 0.5, 0.998])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", [".nrrd", ".nii", ".nii.gz", ".mha"])
def test_a_truncated_file_is_refused_without_noise(a_scan, suffix, compressed, kept, tmp_path, capfd):
    path = tmp_path / f"scan{suffix}"
    sitk.WriteImage(itk_image(a_scan.values, a_scan.grid), path, compressed)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="truncated or damaged"):
        as_scan(path, "image")
    assert capfd.readouterr() == ("", "")


def test_a_truncated_nifti_that_was_compressed_afterwards_is_refused(a_scan, tmp_path):
    write_item(tmp_path / "scan.nii", a_scan)
    (tmp_path / "short.nii.gz").write_bytes(gzip.compress((tmp_path / "scan.nii").read_bytes()[:-2]))
    with pytest.raises(InputError, match="truncated or damaged"):
        as_scan(tmp_path / "short.nii.gz", "image")


def test_a_nifti_damaged_in_the_middle_is_refused(a_scan, tmp_path):
    write_item(path := tmp_path / "scan.nii.gz", a_scan)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(InputError, match="truncated or damaged"):
        as_scan(path, "image")


@pytest.mark.parametrize("sizes", ["2000 2000 2000", "5000 8 8"])
def test_an_image_past_the_limit_is_refused_from_its_header(sizes, tmp_path):
    (tmp_path / "huge.nrrd").write_text(f"NRRD0004\ntype: uint8\ndimension: 3\nsizes: {sizes}\nencoding: raw\n\n")
    with pytest.raises(InputError, match="over the limit of 600 million"):
        as_scan(tmp_path / "huge.nrrd", "image")


def test_a_few_nan_voxels_are_accepted(a_scan):
    values = a_scan.values.astype(np.float32)
    values[0, :3, 0] = np.nan, np.inf, -np.inf
    assert_array_equal(as_scan(Volume(values, a_scan.grid), "image").values, values)


@pytest.fixture
def overlapping_segments(a_scan):
    first, second = np.zeros((2, *a_scan.grid.shape), np.uint8)
    first[2:8, 3:15, 4:12], first[2:8, 3:15, 20:25], second[4:10, 8:20, 6:22] = 1, 7, 1
    segments = (
        Segment(0, 1, "lésion := 1\\2", (1.0, 0.5, 0.0), "2.25.7", "list~SCT^49755003^Abnormal: mass~^^~^^~~^^~^^"),
        Segment(0, 7, "clip", (0.0, 0.25, 1.0), "Segment_9"),
        Segment(1, 1, "dense tissue", (0.125, 1.0, 0.0), "dense"),
    )
    return Segmentation((Volume(first, a_scan.grid), Volume(second, a_scan.grid)), segments)


def through_slicer(source, target):
    """Open a segmentation in Slicer and save it again. Returns the names that Slicer saw."""
    import slicer

    scene = slicer.vtkMRMLScene()
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    storage = scene.AddNewNodeByClass("vtkMRMLSegmentationStorageNode")
    storage.SetFileName(str(source))
    assert storage.ReadData(node)
    storage.SetFileName(str(target))
    assert storage.WriteData(node)
    segments = node.GetSegmentation()
    return [segments.GetNthSegment(n).GetName() for n in range(segments.GetNumberOfSegments())]


@pytest.mark.slicer
@pytest.mark.parametrize("layers", [1, 2])
def test_segments_survive_being_opened_and_saved_by_slicer(overlapping_segments, layers, tmp_path):
    ours = Segmentation(overlapping_segments.layers[:layers], overlapping_segments.segments[: layers + 1])
    write_item(tmp_path / "ours.seg.nrrd", ours)
    names = through_slicer(tmp_path / "ours.seg.nrrd", tmp_path / "theirs.seg.nrrd")
    theirs = as_image(tmp_path / "theirs.seg.nrrd", "segmentation")

    def places_ras(segmentation, segment):
        layer = segmentation.layers[segment.layer]
        return layer.grid.to_ras(np.argwhere(layer.values == segment.value)[:, ::-1])

    assert names == [segment.name for segment in ours.segments]
    for before, after in zip(ours.segments, theirs.segments, strict=True):
        assert (after.name, after.colour, after.id) == (before.name, before.colour, before.id)
        assert after.terminology == before.terminology if before.terminology else "^Tissue~" in after.terminology
        assert_allclose(places_ras(theirs, after).mean(0), places_ras(ours, before).mean(0), atol=1e-3)
        assert len(places_ras(theirs, after)) == len(places_ras(ours, before))


def test_an_older_segmentation_has_a_layer_for_each_segment(overlapping_segments, tmp_path):
    image = itk_image(
        np.stack([layer.values for layer in overlapping_segments.layers], -1), overlapping_segments.layers[0].grid
    )
    image.SetMetaData("Segment0_ID", "a")
    image.SetMetaData("Segment1_ID", "b")
    sitk.WriteImage(image, tmp_path / "old.seg.nrrd")
    assert as_image(tmp_path / "old.seg.nrrd", "segmentation").segments == (Segment(0, 1), Segment(1, 1))
