"""Programs that share no code with ours, reading what we wrote."""

import shutil
import subprocess

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from Testing.geometry.awkward import itk_image


def _run(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, errors="replace")
    return (done.stdout + done.stderr).splitlines()


def errors(files, together_with=()):
    """What dciodvfy finds in the first and last file of each folder and in each lone one, and dcentvfy in all."""
    images = [path for path in files if path.stem.isdigit()]
    sample = [path for path in files if path not in images or path.stem == "00001"] + images[-1:]
    lines = [line for path in sample for line in _run("dciodvfy", path)] + _run("dcentvfy", *files, *together_with)
    assert lines  # each run of dciodvfy names the kind of object
    return [line for line in lines if line.startswith(("Error", "Abort"))]


def headers(folder):
    return [pydicom.dcmread(path, stop_before_pixels=True) for path in sorted(folder.glob("*.dcm"))]


def values_on(grid, image):
    """An image that lies on the grid's voxels, in the grid's order."""
    assert sorted(image.GetSize()) == sorted(grid.shape)
    onto = itk_image(np.zeros(grid.shape, np.uint8), grid)
    ends = [image.TransformPhysicalPointToContinuousIndex(ras * (-1, -1, 1)) for ras in grid.corners_ras]
    assert np.allclose(np.array(ends) % 1, 0.5, atol=2e-3)
    return sitk.GetArrayFromImage(sitk.Resample(image, onto, interpolator=sitk.sitkNearestNeighbor))


def by_simpleitk(folder, grid):
    return values_on(grid, sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))))


def by_plastimatch(folder, grid, scratch):
    _run("plastimatch", "convert", "--input", folder, "--output-img", scratch / "plastimatch.nrrd")
    return values_on(grid, sitk.ReadImage(scratch / "plastimatch.nrrd"))


def by_slicer(folder, grid):
    import slicer
    from vtk import vtkMatrix4x4
    from vtk.util.numpy_support import vtk_to_numpy

    from guidedmorph.geometry.grid import Grid

    scene, matrix = slicer.vtkMRMLScene(), vtkMatrix4x4()
    node, storage = map(scene.AddNewNodeByClass, ("vtkMRMLScalarVolumeNode", "vtkMRMLVolumeArchetypeStorageNode"))
    storage.SetFileName(str(min(folder.glob("*.dcm"))))
    storage.SetSingleFile(0)
    assert storage.ReadData(node)
    node.GetIJKToRASMatrix(matrix)
    image = node.GetImageData()
    values = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    return values_on(grid, itk_image(values, Grid(values.shape, np.reshape(matrix.GetData(), (4, 4)))))


def masks_by_plastimatch(path, grid, scratch):
    """Each structure, by its name, filled on the grid."""
    sitk.WriteImage(itk_image(np.zeros(grid.shape, np.uint8), grid), scratch / "grid.nrrd")
    options = ("--fixed", scratch / "grid.nrrd", "--output-prefix", scratch / "masks", "--prefix-format", "nrrd")
    _run("plastimatch", "convert", "--input", path, *options)
    return {mask.stem: values_on(grid, sitk.ReadImage(mask)) != 0 for mask in (scratch / "masks").iterdir()}


def masks_of_seg(path, grid):
    """Each segment's description and mask, placed by the frames' own positions."""
    seg = pydicom.dcmread(path)
    shared = seg.SharedFunctionalGroupsSequence[0]
    masks = np.zeros((len(seg.SegmentSequence), *grid.shape), bool)
    across, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    row_mm, column_mm = shared.PixelMeasuresSequence[0].PixelSpacing
    frames = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    for pixels, groups in zip(frames, seg.PerFrameFunctionalGroupsSequence, strict=True):
        named = groups.get("SegmentIdentificationSequence") or shared.SegmentIdentificationSequence
        lps = np.argwhere(pixels) @ [down * row_mm, across * column_mm]
        ijk = grid.to_ijk((lps + groups.PlanePositionSequence[0].ImagePositionPatient) * (-1, -1, 1))
        assert np.allclose(ijk, ijk.round(), atol=1e-3)
        masks[named[0].ReferencedSegmentNumber - 1][*ijk.round().astype(int).T[::-1]] = True
    return list(zip(seg.SegmentSequence, masks, strict=True))
