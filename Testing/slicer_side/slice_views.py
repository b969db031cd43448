"""What Slicer's own slice logic makes of a scene. Only `windows` need OpenGL."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy


class Screen:
    """The layout logic, crosshair and slice logics that the application has, with its default views."""

    def __init__(self, scene, size=(320, 240), windows=False):
        self.scene, self.size, self.logics = scene, size, {}
        self.layout = slicer.vtkMRMLLayoutLogic()
        self.layout.SetMRMLScene(scene)
        scene.AddNewNodeByClass("vtkMRMLCrosshairNode")
        if not scene.GetNodeByID("vtkMRMLColorTableNodeGrey"):  # the application's, which new volumes refer to
            grey = slicer.vtkMRMLColorTableNode()
            grey.SetTypeToGrey()
            grey.SetSingletonTag("Grey")
            grey.SaveWithSceneOff()
            scene.AddNode(grey)
        collection = vtk.vtkCollection()
        for name in ("Red", "Yellow"):
            logic = self.logics[name] = slicer.vtkMRMLSliceLogic()
            logic.SetMRMLApplicationLogic(scene.logics[0])
            logic.SetMRMLScene(scene)
            logic.SetSliceNode(scene.GetSingletonNode(name, "vtkMRMLSliceNode"))
            logic.ResizeSliceNode(*size)
            collection.AddItem(logic)
        scene.logics[0].SetSliceLogics(collection)
        self._windows = {name: self._window(name) for name in self.logics if windows}

    def node(self, name):
        return self.logics[name].GetSliceNode()

    def composite(self, name):
        return self.logics[name].GetSliceCompositeNode()

    def pixels(self, name):
        """(rows from the bottom, columns, RGB), over black."""
        port = self.logics[name].GetImageDataConnection()
        port.GetProducer().Update()
        rgba = _array(port.GetProducer().GetOutputDataObject(0)).astype(float)
        return rgba[..., :3] * rgba[..., 3:] / 255

    def ras(self, name):
        """Where each pixel lies."""
        y, x = np.indices(self.size[::-1])
        matrix = slicer.util.arrayFromVTKMatrix(self.node(name).GetXYToRAS())
        return (np.stack([x, y, 0 * x, 0 * x + 1], -1) @ matrix.T)[..., :3]

    def xyz(self, name, ras):
        return (np.linalg.inv(slicer.util.arrayFromVTKMatrix(self.node(name).GetXYToRAS())) @ [*ras, 1])[:3]

    def scroll(self, name, by_mm):
        self.logics[name].SetSliceOffset(self.logics[name].GetSliceOffset() + by_mm)

    def screenshot(self, name):
        """(rows from the top, columns, RGB), with the legend, grid and markers that displayable managers draw."""
        window, mapper, _ = self._windows[name]
        mapper.SetInputConnection(self.logics[name].GetImageDataConnection())
        window.Render()
        grab = vtk.vtkWindowToImageFilter()
        grab.SetInput(window)
        grab.ReadFrontBufferOff()
        grab.Update()
        return _array(grab.GetOutput())[::-1].copy()

    def click(self, name, ras, button="Left"):
        """Through Slicer's own mouse handling."""
        interactor = self._windows[name][2][0]
        interactor.SetEventPosition(*self.xyz(name, ras)[:2].round().astype(int))
        for event in ("Enter", "MouseMove", f"{button}ButtonPress", f"{button}ButtonRelease", "MouseMove", "Leave"):
            interactor.InvokeEvent(f"{event}Event")

    def drag(self, name, from_ras, to_ras):
        interactor = self._windows[name][2][0]
        self._windows[name][0].Render()
        for ras, events in (
            (from_ras, ("Enter", "MouseMove", "LeftButtonPress")),
            (to_ras, ("MouseMove", "LeftButtonRelease", "Leave")),
        ):
            interactor.SetEventPosition(*self.xyz(name, ras)[:2].round().astype(int))
            for event in events:
                interactor.InvokeEvent(f"{event}Event")

    def _window(self, name):
        window, renderer, mapper, actor = (
            vtk.vtkRenderWindow(),
            vtk.vtkRenderer(),
            vtk.vtkImageMapper(),
            vtk.vtkActor2D(),
        )
        window.SetOffScreenRendering(True)
        window.SetSize(*self.size)
        window.SetNumberOfLayers(2)
        window.AddRenderer(renderer)
        renderer.GetActiveCamera().ParallelProjectionOn()
        interactor = vtk.vtkGenericRenderWindowInteractor()
        interactor.SetRenderWindow(window)
        interactor.SetInteractorStyle(vtk.vtkInteractorStyleUser())
        mapper.SetColorWindow(255)
        mapper.SetColorLevel(127.5)
        actor.SetMapper(mapper)
        actor.GetProperty().SetDisplayLocationToBackground()
        renderer.AddViewProp(actor)
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        factory.SetMRMLApplicationLogic(self.scene.logics[0])
        for kind in ("Crosshair", "Markups", "ColorLegend", "Transforms", "Segmentations"):
            manager = f"vtkMRML{kind}DisplayableManager" + "2D" * (kind in ("Transforms", "Segmentations"))
            if not factory.IsDisplayableManagerRegistered(manager):
                factory.RegisterDisplayableManager(manager)
        group = factory.InstantiateDisplayableManagers(renderer)
        group.SetMRMLDisplayableNode(self.node(name))
        style = slicer.vtkMRMLSliceViewInteractorStyle()
        style.SetSliceLogic(self.logics[name])
        style.SetDisplayableManagers(group)
        style.SetInteractor(interactor)
        return window, mapper, (interactor, group, style)


def _array(image):
    columns, rows, _ = image.GetDimensions()
    return vtk_to_numpy(image.GetPointData().GetScalars()).reshape(rows, columns, -1)
