"""The real module, .ui file and scene, with stand-ins for what only the Slicer application has.

Each stand-in is a plain class with the members that were checked in Slicer's source, so any other use raises.
"""

import importlib.util
import sys
import time
import unittest
from pathlib import Path
from types import SimpleNamespace

import pythonqt
import scenes
import slicer
import vtk
from PySide6 import QtCore, QtTest, QtWidgets
from slice_views import Screen

MODULE_FILE = Path(__file__).parents[2] / "GuidedMorphSlicer" / "GuidedMorphSlicer.py"


class Module:
    def __init__(self, parent):
        self.parent = parent


class ModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        pass

    def resourcePath(self, name):
        return str(MODULE_FILE.parent / "Resources" / name)


class ModuleLogic:
    pass


class ModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        print(message)


class SliceView:
    __slots__ = ("_annotation",)

    def __init__(self):
        self._annotation = vtk.vtkCornerAnnotation()

    def cornerAnnotation(self):
        return self._annotation

    def scheduleRender(self):
        pass


class SegmentEditor:
    """The public slots of qMRMLSegmentEditorWidget that the panel calls."""

    __slots__ = ("scan", "segment_id", "segmentation")

    def setSegmentationNode(self, node):
        self.segmentation = node

    def setSourceVolumeNode(self, node):
        assert self.segmentation, "the real one ignores a volume until it has a segmentation"
        self.scan = node

    def setCurrentSegmentID(self, segment_id):
        assert self.segmentation.GetSegmentation().GetSegment(segment_id)
        self.segment_id = segment_id


class DicomDatabase:
    __slots__ = ("files",)
    isOpen = True

    def __init__(self):
        self.files = {}

    def fileForInstance(self, uid):
        return self.files.get(uid, "")


class Desktop:
    """Acts as a user does, and reads what is on the screen. An exception in a slot fails the next step."""

    file = ""  # what the next file dialog returns; or a list, for several in turn

    def __init__(self, patch, folder, view_size=(320, 240), windows=False):
        self.scene = scenes.new_scene(folder / "cache")
        self.screen = Screen(self.scene, view_size, windows)
        self.views = {name: SliceView() for name in ("Red", "Yellow", "Green")}
        self.questions, self.charts, self.faults, self.agrees = [], [], [], True
        self.longest_block_s = 0.0
        self._stand_in(patch)
        spec = importlib.util.spec_from_file_location("GuidedMorphSlicerInTheApplication", MODULE_FILE)
        self.module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        self.widget = None

    def _stand_in(self, patch):
        bases = SimpleNamespace(
            ScriptedLoadableModule=Module,
            ScriptedLoadableModuleWidget=ModuleWidget,
            ScriptedLoadableModuleLogic=ModuleLogic,
            ScriptedLoadableModuleTest=ModuleTest,
        )
        widgets = {name: SimpleNamespace(sliceView=lambda view=view: view) for name, view in self.views.items()}
        layouts = SimpleNamespace(sliceWidget=widgets.get)
        plots = SimpleNamespace(logic=lambda: SimpleNamespace(ShowChartInLayout=self.charts.append))
        Desktop.file = ""
        patch.setitem(sys.modules, "qt", pythonqt.qt_module(self._chosen_file))
        self.database = DicomDatabase()
        patch.setattr(slicer, "dicomDatabase", self.database, raising=False)
        patch.setitem(sys.modules, "slicer.ScriptedLoadableModule", bases)
        patch.setattr(slicer, "mrmlScene", self.scene, raising=False)
        self._slots = {"startupCompleted()": []}
        app = SimpleNamespace(layoutManager=lambda: layouts, connect=lambda name, slot: self._slots[name].append(slot))
        patch.setattr(slicer, "app", app, raising=False)
        patch.setattr(slicer, "modules", SimpleNamespace(plots=plots), raising=False)
        patch.setattr(slicer.util, "confirmOkCancelDisplay", lambda text: self.questions.append(text) or self.agrees)
        patch.setattr(slicer.util, "setSliceViewerLayers", self._set_layers)
        self.editor, self.modules = SegmentEditor(), []
        patch.setattr(slicer.util, "selectModule", self.modules.append)
        patch.setattr(slicer.util, "getModuleWidget", {"SegmentEditor": SimpleNamespace(editor=self.editor)}.get)
        patch.setattr(sys, "excepthook", lambda _kind, error, _trace: self.faults.append(error))

    def _chosen_file(self):
        return str(Desktop.file.pop(0) if isinstance(Desktop.file, list) else Desktop.file)

    def _set_layers(self, background, fit):
        for name, logic in self.screen.logics.items():
            self.screen.composite(name).SetBackgroundVolumeID(background.GetID())
            if fit:
                logic.FitSliceToAll()

    def start_up(self):
        self.module.GuidedMorphSlicer(SimpleNamespace())
        for slot in self._slots["startupCompleted()"]:
            self.settle(slot)

    def open(self):
        self.window = QtWidgets.QWidget()
        QtWidgets.QVBoxLayout(self.window).setContentsMargins(0, 0, 0, 0)
        self.widget = self.module.GuidedMorphSlicerWidget(pythonqt.Wrapped(self.window))
        self.widget.setup()
        self.widget.enter()
        self.window.resize(440, 800)
        self.window.show()
        self.session, self.logic = self.widget.session, self.widget.logic
        self.settle()
        return self

    def quit(self):
        self.widget.cleanup()
        self.window.close()
        for selector in self.window.findChildren(pythonqt.qMRMLNodeComboBox):
            for tag in selector.tags:
                self.scene.RemoveObserver(tag)

    def __getitem__(self, name):
        return getattr(self.widget.ui, name).real

    def settle(self, action=lambda: None):
        for step in (action, *[pythonqt.application.processEvents] * 2):
            began = time.perf_counter()
            step()
            self.longest_block_s = max(self.longest_block_s, time.perf_counter() - began)
        if self.faults:
            raise self.faults.pop()

    def until(self, condition):
        deadline = time.monotonic() + 120
        self.settle()
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)
            self.settle()

    def wait(self):
        self.until(lambda: self["progressBox"].isHidden() and not self.session.task)
        self.settle()

    def unfold(self, *names):
        for section in self.window.findChildren(pythonqt.ctkCollapsibleButton):
            section.setProperty("collapsed", section.objectName() not in names if names else False)
        self.settle()

    def usable(self, name):
        assert self[name].isEnabled() and self[name].isVisible(), f"{name}: {self[name].toolTip()}"
        return self[name]

    def click(self, name):
        spot = QtCore.QPoint(8, self[name].height() // 2)
        self.settle(lambda: QtTest.QTest.mouseClick(self.usable(name), QtCore.Qt.LeftButton, pos=spot))

    def click_row(self, name, row):
        table = self.usable(name)
        spot = table.visualItemRect(table.item(row, 0)).center()
        self.settle(lambda: QtTest.QTest.mouseClick(table.viewport(), QtCore.Qt.LeftButton, pos=spot))

    def choose(self, **choices):
        """A node or None for a selector, or the text of an entry."""
        for name, value in choices.items():
            widget = self.usable(name)
            box = getattr(widget, "box", widget)
            index = box.findText(value) if isinstance(value, str) else box.findData(value.GetID() if value else "")
            assert index >= 0, f"{name} does not offer that"
            self.settle(lambda box=box, index=index: (box.setCurrentIndex(index), box.activated.emit(index)))

    def register(self, fixed=None, moving=None):
        if fixed:
            self.choose(fixedSelector=fixed, movingSelector=moving)
        self.click("registerButton")
        self.wait()
        return self.session.state.result

    def text(self, name):
        return self[name].text() if self[name].isVisible() else ""

    def caption(self, view):
        return self.views[view].cornerAnnotation().GetText(vtk.vtkCornerAnnotation.UpperEdge) or ""

    def screenshot(self, path):
        self.settle()
        self.window.resize(440, self.window.heightForWidth(440))
        self.settle()
        assert self.window.grab().save(str(path))


def file_under(node, **tags):
    """Put a node under a patient and a study, as Slicer's DICOM loader does."""
    hierarchy = node.GetScene().GetSubjectHierarchyNode()
    patient = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "patient")
    study = hierarchy.CreateStudyItem(patient, "study")
    hierarchy.SetItemParent(hierarchy.GetItemByDataNode(node) or hierarchy.CreateItem(study, node), study)
    for tag, value in tags.items():
        name = getattr(slicer.vtkMRMLSubjectHierarchyConstants, f"GetDICOM{tag}AttributeName")()
        hierarchy.SetItemAttribute(patient if tag.startswith("Patient") else study, name, value)
