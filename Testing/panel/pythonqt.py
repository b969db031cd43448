"""PySide6 widgets that behave as PythonQt's do, and stand-ins for the two Slicer widgets that the .ui file uses.

A stand-in has only members that the real class declares as a property, slot, signal or Q_INVOKABLE, in
qMRMLNodeComboBox.h and ctkCollapsibleButton.h. Any other attribute raises, as it does in Slicer.
"""

import os
import sys
from types import SimpleNamespace

os.environ["QT_QPA_PLATFORM"] = "offscreen"

import vtk
from PySide6 import QtCore, QtUiTools, QtWidgets

application = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
# The offscreen platform remarks on every resize that it has no window manager to tell.
QtCore.qInstallMessageHandler(lambda _kind, _where, text: "propagateSizeHints" in text or print(text, file=sys.stderr))


def stored(kind, name, default):
    return QtCore.Property(
        kind, lambda self: self.__dict__.get(f"_{name}", default), lambda self, value: setattr(self, f"_{name}", value)
    )


class qMRMLNodeComboBox(QtWidgets.QWidget):
    """Like the real one, it moves to a neighbour when its node is deleted, and reports that as a change.

    It also lists the nodes afresh once a scene has been loaded or closed, and reports the lost selection.
    """

    SCRIPTABLE = ("addAttribute", "currentNode", "setCurrentNodeID", "setMRMLScene")
    nodeTypes = stored("QStringList", "nodeTypes", [])
    hideChildNodeTypes = stored("QStringList", "hideChildNodeTypes", [])
    noneEnabled = stored(bool, "noneEnabled", False)
    noneDisplay = stored(str, "noneDisplay", "None")
    addEnabled = stored(bool, "addEnabled", True)
    removeEnabled = stored(bool, "removeEnabled", True)

    def __init__(self, parent):
        super().__init__(parent)
        self.scene, self.attributes, self.tags = None, {}, []
        self.signals = {"currentNodeChanged(vtkMRMLNode*)": []}
        self.box = QtWidgets.QComboBox()
        self.box.setSizeAdjustPolicy(QtWidgets.QComboBox.AdjustToMinimumContentsLengthWithIcon)
        self.box.currentIndexChanged.connect(self.changed)
        layout = QtWidgets.QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.box)
        self.setEnabled(False)

    def setMRMLScene(self, scene):
        assert self.noneEnabled, "without None, the real selector chooses the first node by itself"
        self.scene = scene
        self.tags = [
            scene.AddObserver(scene.NodeAddedEvent, self.added, 10.0),
            scene.AddObserver(scene.NodeAboutToBeRemovedEvent, self.removed, -10.0),
            scene.AddObserver(scene.EndImportEvent, self.rebuild),
            scene.AddObserver(scene.EndCloseEvent, self.rebuild),
        ]
        self.fill()
        self.setEnabled(True)

    def addAttribute(self, kind, name):
        assert kind in self.nodeTypes, "the real filter looks attributes up by the listed type"
        self.attributes[kind] = name
        self.fill()

    def currentNode(self):
        return self.scene.GetNodeByID(self.box.currentData()) if self.box.currentData() else None

    def setCurrentNodeID(self, node_id):
        self.box.setCurrentIndex(max(0, self.box.findData(node_id)))

    def fill(self):
        self.box.clear()
        self.box.addItem(self.noneDisplay, "")
        for node in self.scene.GetNodes():
            self.added(None, None, node)

    def rebuild(self, *_event):
        self.box.model().removeRows(1, self.box.count() - 1)
        for node in self.scene.GetNodes():
            self.added(None, None, node)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def added(self, _scene, _event, node):
        kind = next(filter(node.IsA, self.nodeTypes), None)
        hidden = node.GetHideFromEditors() or any(map(node.IsA, self.hideChildNodeTypes))
        if kind and not hidden and (kind not in self.attributes or node.GetAttribute(self.attributes[kind])):
            self.box.addItem(node.GetName(), node.GetID())

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def removed(self, _scene, _event, node):
        self.box.removeItem(self.box.findData(node.GetID()))

    def changed(self):
        for slot in self.signals["currentNodeChanged(vtkMRMLNode*)"]:
            slot(self.currentNode())


class ctkCollapsibleButton(QtWidgets.QWidget):
    SCRIPTABLE = ()
    HEAD = 24

    def __init__(self, parent):
        super().__init__(parent)
        self.head = QtWidgets.QPushButton(self)
        self.head.setStyleSheet("text-align: left; padding-left: 6px")
        self.setContentsMargins(0, self.HEAD, 0, 0)
        self.title, self.folded = "", False

    def redraw(self, **changes):
        vars(self).update(changes)
        self.head.setText(f"{'▸' if self.folded else '▾'} {self.title}")
        self.setMinimumHeight(self.HEAD if self.folded else 0)
        self.setMaximumHeight(self.HEAD if self.folded else 100_000)

    def resizeEvent(self, _event):
        self.head.setGeometry(0, 0, self.width(), self.HEAD)

    text = QtCore.Property(str, lambda self: self.title, lambda self, text: self.redraw(title=text))
    collapsed = QtCore.Property(bool, lambda self: self.folded, lambda self, folded: self.redraw(folded=folded))


STAND_INS = {kind.__name__: kind for kind in (qMRMLNodeComboBox, ctkCollapsibleButton)}


class Wrapped:
    """A property hides the getter of its name, no attribute can be added, and signals go by their signatures."""

    def __init__(self, real):
        object.__setattr__(self, "real", real)

    def __getattr__(self, name):
        real = self.real
        meta = real.metaObject()
        if name == "name":
            return real.objectName()
        if meta.indexOfProperty(name) >= 0:
            return real.property(name)
        if hasattr(real, "SCRIPTABLE") and name not in real.SCRIPTABLE and not hasattr(QtWidgets.QWidget, name):
            raise AttributeError(f"{meta.className()} has no attribute named '{name}'")
        method = getattr(real, name)
        return lambda *values: wrapped(
            method(*[value.real if isinstance(value, Wrapped) else value for value in values])
        )

    def __setattr__(self, name, value):
        meta = self.real.metaObject()
        if meta.indexOfProperty(name) < 0 or not self.real.setProperty(name, value):
            raise AttributeError(f"'{name}' of {meta.className()} cannot be set to {value!r}")

    def className(self):
        return self.real.metaObject().className()

    def connect(self, signature, slot):
        real = self.real
        if signature in getattr(real, "signals", ()):
            return real.signals[signature].append(slot)
        assert real.metaObject().indexOfSignal(signature) >= 0, f"{self.className()} has no signal {signature}"
        name, _, kinds = signature[:-1].partition("(")
        count = len(kinds.split(",")) if kinds else 0
        return getattr(real, name).connect(lambda *values: slot(*values[:count]))


def wrapped(value):
    if isinstance(value, list):
        return [wrapped(item) for item in value]
    return Wrapped(value) if isinstance(value, QtCore.QObject) else value


class Loader(QtUiTools.QUiLoader):
    def createWidget(self, kind, parent=None, name=""):
        widget = STAND_INS[kind](parent) if kind in STAND_INS else super().createWidget(kind, parent, name)
        widget.setObjectName(name)
        return widget


class File(QtCore.QFile):
    ReadOnly = QtCore.QIODevice.ReadOnly


def qt_module(choose_file):
    """Slicer's `qt`, as far as the panel and `slicer.util.loadUI` use it."""

    def ask(parent, title, folder, kinds):
        assert isinstance(parent, Wrapped) and all(isinstance(text, str) for text in (title, folder, kinds))
        return choose_file()  # one string, where PySide6 gives a pair

    def ask_folder(parent, title, folder):
        return ask(parent, title, folder, "")

    return SimpleNamespace(
        QFile=File,
        QFileDialog=SimpleNamespace(getOpenFileName=ask, getSaveFileName=ask, getExistingDirectory=ask_folder),
        QTableWidgetItem=QtWidgets.QTableWidgetItem,
        QTimer=lambda: Wrapped(QtCore.QTimer()),
        QUiLoader=lambda: Wrapped(Loader()),
    )
