"""A result's files mean the same in Slicer, SimpleITK and ANTs; and what those write means the same to us."""

from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose
from Testing.geometry.awkward import FLIP, about_centre, points_in

import guidedmorph
from guidedmorph.geometry.space import apply_matrix
from guidedmorph.inputs import as_matrix_ras

pytestmark = pytest.mark.both

TRANSFORMS = ("transform.h5", "transform-inverse.h5", "displacement.nrrd")
LINEAR = about_centre([[0.8, -0.6, 0.1], [0.6, 0.9, 0], [0, 0.2, 1.1]], (4, -7, 2))


@pytest.fixture(scope="module")
def stored(its_files, tmp_path_factory):
    """By file: points, and where the engine sends them. A displacement is exact only at its voxels."""
    folder = tmp_path_factory.mktemp("result")
    result = guidedmorph.register(its_files.fixed, its_files.moving, stop_after="stage1", out=folder)
    forward, inverse, rng = result.registration.forward, result.registration.inverse, np.random.default_rng(0)
    assert np.abs(forward.field.coefficients_mm).max() > 2
    voxels_ras = forward.grid.to_ras(rng.integers(1, forward.grid.size - 1, (50, 3)))
    starts = points_in(rng, forward.grid), points_in(rng, inverse.grid), voxels_ras
    ends = forward(starts[0]), inverse(starts[1]), forward(starts[2])
    points = dict(zip(TRANSFORMS, zip(starts, ends, strict=True), strict=True))
    return SimpleNamespace(folder=folder, points=points, warped=result.warped.values)


def opened_in_slicer(path):
    import slicer

    scene = slicer.vtkMRMLScene()
    node, storage = map(scene.AddNewNodeByClass, ("vtkMRMLTransformNode", "vtkMRMLTransformStorageNode"))
    storage.SetFileName(str(path))
    assert storage.ReadData(node)
    return node


def assert_same_scan(theirs, ours):
    """Away from the moving scan's rim, where the libraries fill in differently."""
    differences = np.abs(theirs - ours.astype(float))[theirs != 0]
    assert len(differences) > ours.size / 4 and np.percentile(differences, 99) < 1 + 1e-3 * ours.max()


@pytest.mark.slicer
@pytest.mark.parametrize("name", TRANSFORMS)
def test_slicer_sends_points_where_we_do(stored, name):
    starts, ends = stored.points[name]
    node = opened_in_slicer(stored.folder / name)
    assert_allclose([node.GetTransformFromParent().TransformDoublePoint(start) for start in starts], ends, atol=1e-3)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_simpleitk_sends_points_where_we_do(stored, name):
    starts, ends = stored.points[name]
    if name.endswith(".h5"):
        theirs = sitk.ReadTransform(stored.folder / name)
    else:
        theirs = sitk.DisplacementFieldTransform(sitk.ReadImage(stored.folder / name, sitk.sitkVectorFloat64))
    assert_allclose([theirs.TransformPoint(start) for start in starts * FLIP], ends * FLIP, atol=1e-3)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_ants_sends_points_and_scans_where_we_do(stored, its_files, name):
    ants, pandas = pytest.importorskip("ants"), pytest.importorskip("pandas")
    (starts, ends), transforms = stored.points[name], [str(stored.folder / name)]
    found = ants.apply_transforms_to_points(3, pandas.DataFrame(starts * FLIP, columns=list("xyz")), transforms)
    assert_allclose(found[list("xyz")], ends * FLIP, atol=1e-2)
    if "inverse" not in name:
        fixed, moving = (ants.image_read(str(path)) for path in (its_files.fixed, its_files.moving))
        assert_same_scan(ants.apply_transforms(fixed, moving, transforms).numpy().T, stored.warped)


def test_simpleitk_warps_the_scan_as_we_do(stored, its_files):
    scans = (sitk.ReadImage(path, sitk.sitkFloat32) for path in (its_files.moving, its_files.fixed))
    theirs = sitk.Resample(*scans, sitk.ReadTransform(stored.folder / "transform.h5"))
    assert_same_scan(sitk.GetArrayFromImage(theirs), stored.warped)


@pytest.mark.slicer
@pytest.mark.parametrize("suffix", [".h5", ".tfm", ".txt", ".mat"])
def test_a_linear_transform_that_slicer_saved_is_read_in_its_direction(suffix, tmp_path):
    import slicer

    scene = slicer.vtkMRMLScene()
    node, storage = map(scene.AddNewNodeByClass, ("vtkMRMLLinearTransformNode", "vtkMRMLTransformStorageNode"))
    node.SetMatrixTransformFromParent(slicer.util.vtkMatrixFromArray(LINEAR))
    storage.SetFileName(str(tmp_path / f"saved{suffix}"))
    assert storage.WriteData(node)
    renamed = (tmp_path / f"saved{suffix}").rename(tmp_path / f"Ünï{suffix.upper()}")
    assert_allclose(as_matrix_ras(renamed, "transform"), LINEAR, atol=1e-9)


@pytest.mark.slicer
def test_a_composite_of_linear_transforms_from_windows_is_read_as_slicer_reads_it(tmp_path):
    parts = [sitk.Euler3DTransform((5, 60, -7), 0.1, 0.2, -0.3, (1, 2, 3)), sitk.TranslationTransform(3, (9, 0, 1))]
    parts.append(sitk.AffineTransform(LINEAR[:3, :3].ravel().tolist(), (3, 1, 4), (10, -20, 30)))
    sitk.WriteTransform(sitk.CompositeTransform(parts), path := tmp_path / "parts.tfm")
    node, starts = opened_in_slicer(path), 50 * np.eye(4, 3)
    ends = [node.GetTransformFromParent().TransformDoublePoint(start) for start in starts]
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert_allclose(apply_matrix(as_matrix_ras(path, "transform"), starts), ends, atol=1e-9)


def test_an_affine_that_ants_saved_is_read_in_its_direction(tmp_path):
    ants = pytest.importorskip("ants")
    theirs = ants.create_ants_transform(matrix=LINEAR[:3, :3], translation=(3, 1, 4), center=(10, -20, 30))
    ants.write_transform(theirs, str(tmp_path / "0GenericAffine.mat"))
    found_ras = as_matrix_ras(tmp_path / "0GenericAffine.mat", "transform") @ (-5, -6, 7, 1)
    assert_allclose(found_ras[:3] * FLIP, theirs.apply_to_point((5, 6, 7)), atol=1e-4)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_deformable_transform_is_refused_as_a_start_for_what_it_is(stored, name):
    with pytest.raises(guidedmorph.InputError, match="but a deformable one"):
        as_matrix_ras(stored.folder / name, "initial transform")
