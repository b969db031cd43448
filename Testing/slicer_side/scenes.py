"""Real MRML scenes on the slicer-core wheel, and nodes made without the code under test."""

import numpy as np
import slicer
import vtk
from scipy.spatial.transform import Rotation
from vtk.util.numpy_support import numpy_to_vtk

LOGICS = {
    "Volumes": slicer.vtkSlicerVolumesLogic,
    "Markups": slicer.vtkSlicerMarkupsLogic,
    "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic,
    "Sequences": slicer.vtkSlicerSequencesLogic,
    "Transforms": slicer.vtkSlicerTransformLogic,
}


def new_scene(cache_folder):
    scene, application = slicer.vtkMRMLScene(), slicer.vtkSlicerApplicationLogic()
    application.SetMRMLScene(scene)
    scene.logics = [application]
    for name, kind in LOGICS.items():
        logic = kind()
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(scene)
        application.SetModuleLogic(name, logic)
        scene.logics.append(logic)
    cache, files = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
    cache_folder.mkdir(parents=True, exist_ok=True)
    cache.SetRemoteCacheDirectory(str(cache_folder))
    files.SetCacheManager(cache)
    scene.SetDataIOManager(files)
    scene.SetCacheManager(cache)
    scene.GetSubjectHierarchyNode()
    return scene


def opened(path, folder):
    scene = new_scene(folder / "cache")
    assert scene.ReadFromMRB(str(path), True)
    return scene


def reopened(scene, folder):
    folder.mkdir(exist_ok=True)
    assert scene.WriteToMRB(str(folder / "scene.mrb"))
    return opened(folder / "scene.mrb", folder)


def result_node(scene):
    (node,) = [
        node for node in scene.GetNodesByClass("vtkMRMLTransformNode") if node.GetAttribute("GuidedMorph.Result")
    ]
    return node


def contents(scene):
    """The scene's nodes and subject hierarchy items."""
    return scene.GetSubjectHierarchyNode().GetNumberOfItems(), [node.GetID() for node in scene.GetNodes()]


def pose(degrees, shift_mm):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix(), shift_mm
    return matrix


def add_volume(scene, values, ijk_to_ras, name="scan", kind="vtkMRMLScalarVolumeNode"):
    node = scene.AddNewNodeByClass(kind)
    node.SetName(name)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(ijk_to_ras))
    slicer.util.updateVolumeFromArray(node, values)
    return node


def add_scans(scene, pair):
    return [
        add_volume(scene, volume.values, volume.grid.ijk_to_ras, name)
        for name, volume in (("current", pair.fixed), ("prior", pair.moving))
    ]


def add_sequence(scene, volumes, index_values, unit="s", name="series"):
    """With a browser and the proxy that Slicer makes for it."""
    sequence = scene.AddNewNodeByClass("vtkMRMLSequenceNode", name)
    sequence.SetIndexUnit(unit)
    for volume, value in zip(volumes, index_values, strict=True):
        frame = add_volume(scene, volume.values, volume.grid.ijk_to_ras)
        sequence.SetDataNodeAtValue(frame, str(value))
        scene.RemoveNode(frame)
    browser = scene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode")
    browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    return sequence, browser.GetProxyNode(sequence)


def add_points(scene, ras, names=(), kind="vtkMRMLMarkupsFiducialNode"):
    node = scene.AddNewNodeByClass(kind, "points")
    for index, point in enumerate(ras):
        node.AddControlPoint(point, names[index] if names else "")
    return node


def add_segmentation(scene, masks, ijk_to_ras):
    """`masks` maps a name to (colour, booleans). Each is cropped to its own box, as the Segment Editor leaves it."""
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "outlines")
    for name, (colour, inside) in masks.items():
        first, last = np.argwhere(inside).min(0), np.argwhere(inside).max(0)
        box = inside[tuple(slice(a, b + 1) for a, b in zip(first, last, strict=True))]
        image = slicer.vtkOrientedImageData()
        image.SetExtent(*np.stack([first, last], axis=1)[::-1].ravel())
        image.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(ijk_to_ras))
        image.GetPointData().SetScalars(numpy_to_vtk(box.astype(np.uint8).ravel(), deep=True))
        segment = slicer.vtkSegment()
        segment.SetName(name)
        segment.SetColor(colour)
        segment.AddRepresentation("Binary labelmap", image)
        node.GetSegmentation().AddSegment(segment, f"id-{name}")
    return node


def add_prostate(scene, pair):
    """The ultrasound, the MRI, and their gland outlines."""
    scans = [
        add_volume(scene, v.values, v.grid.ijk_to_ras, name) for name, v in (("TRUS", pair.fixed), ("T2", pair.moving))
    ]
    return scans + [
        add_segmentation(scene, {"gland": ((1, 1, 0), gland.values > 0)}, gland.grid.ijk_to_ras)
        for gland in (pair.fixed_gland, pair.moving_gland)
    ]


def paint(node, segment_id, inside, ijk_to_ras):
    """Replace a segment's voxels, by the call that Segment Editor's effects end in."""
    image = slicer.vtkOrientedImageData()
    image.SetDimensions(inside.shape[::-1])
    image.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(ijk_to_ras))
    image.GetPointData().SetScalars(numpy_to_vtk(inside.astype(np.uint8).ravel(), deep=True))
    logic = slicer.vtkSlicerSegmentationsModuleLogic
    assert logic.SetBinaryLabelmapToSegment(image, node, segment_id, logic.MODE_REPLACE)


def add_linear(scene, to_parent):
    node = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    node.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(to_parent))
    return node


def add_bend(scene):
    """A grid transform, as the DICOM loader adds for uneven slices, that moves the phantom by up to 8 mm."""
    k, j, i = np.indices((9, 9, 9)) - 4
    vectors = np.stack([8 * np.cos(k / 2), 5 * np.sin(i / 2), 3 * np.cos(j / 2)], axis=-1)
    image = vtk.vtkImageData()
    image.SetDimensions(9, 9, 9)
    image.SetOrigin(-240, -240, -240)
    image.SetSpacing(60, 60, 60)
    image.GetPointData().SetScalars(numpy_to_vtk(vectors.reshape(-1, 3), deep=True))
    grid = slicer.vtkOrientedGridTransform()
    grid.SetDisplacementGridData(image)
    grid.SetInterpolationModeToCubic()
    node = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetAndObserveTransformToParent(grid)
    return node


def through(transform, points):
    return np.array([transform.TransformDoublePoint(point) for point in points])


def world_points(node):
    return np.array([node.GetNthControlPointPositionWorld(n) for n in range(node.GetNumberOfControlPoints())])


def ijk_to_ras(node):
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)


def resampled_by_slicer(node, transform_node, reference):
    """The volume as Slicer reslices it under a transform, on the voxels of the reference."""
    indices = vtk.vtkGeneralTransform()
    indices.PostMultiply()
    indices.Concatenate(slicer.util.vtkMatrixFromArray(ijk_to_ras(reference)))
    indices.Concatenate(transform_node.GetTransformFromParent())
    indices.Concatenate(slicer.util.vtkMatrixFromArray(np.linalg.inv(ijk_to_ras(node))))
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(node.GetImageData())
    reslice.SetResliceTransform(indices)
    reslice.SetInterpolationModeToLinear()
    reslice.SetOutputExtent(reference.GetImageData().GetExtent())
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    reslice.Update()
    values = vtk.util.numpy_support.vtk_to_numpy(reslice.GetOutput().GetPointData().GetScalars())
    return values.reshape(slicer.util.arrayFromVolume(reference).shape).copy()


def segment_voxels(node, segment_id, reference):
    """One segment on the voxels of a volume, as Slicer exports it."""
    labels = node.GetScene().AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
    ids = vtk.vtkStringArray()
    ids.InsertNextValue(segment_id)
    assert slicer.vtkSlicerSegmentationsModuleLogic.ExportSegmentsToLabelmapNode(node, ids, labels, reference, 0)
    return slicer.util.arrayFromVolume(labels) > 0


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())
