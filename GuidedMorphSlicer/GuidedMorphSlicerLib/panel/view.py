"""Every call to Qt and to the Slicer application, in PythonQt's style. It decides nothing."""

import html
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import qt
import slicer
import vtk

from GuidedMorphSlicerLib.naming import reworded
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

# By class: the signal that reports the user's change, and the property that holds the value.
_CONTROLS = {
    "QCheckBox": ("toggled(bool)", "checked"),
    "QDoubleSpinBox": ("valueChanged(double)", "value"),
    "QLabel": ("", "text"),
    "QPushButton": ("clicked()", "checked"),
    "QSlider": ("valueChanged(int)", "value"),
    "QTableWidget": ("cellClicked(int,int)", ""),
    "qMRMLNodeComboBox": ("currentNodeChanged(vtkMRMLNode*)", ""),
}
# A tint and an edge, so that the text keeps the colour of Slicer's light or dark theme.
_TONE = "QLabel {{ background: rgba({0}, 45); border-left: 4px solid rgb({0}); padding: 6px; }}"
_ROW_PX = 22
_TONES = {"good": "46, 160, 67", "review": "230, 160, 0", "failed": "215, 50, 50", "info": "70, 130, 200"}


class Timer:
    def __init__(self, interval_ms: int, action: Callable[[], None]) -> None:
        self._timer = qt.QTimer()
        self._timer.interval = interval_ms
        self._timer.connect("timeout()", lambda: action())

    def run(self, wanted: bool) -> None:
        if not wanted:
            self._timer.stop()
        elif not self._timer.active:
            self._timer.start()


class View:
    """Widgets go by their names in the .ui file."""

    def __init__(self, root: Any, scene: Scene) -> None:
        self._root = root
        self.ui = slicer.util.childWidgetVariables(root)
        self._widgets = vars(self.ui)
        self._choices: dict[str, Mapping[str, str]] = {}
        self._rows: dict[str, Sequence[Sequence[str]]] = {}
        self._captions: dict[str, Mapping[str, str]] = {}
        self._timers: list[Timer] = []
        self._preset = ""
        self._barred: set[str] = set()  # by the purpose
        self._wanted: dict[str, bool] = {}  # by the sections
        self._texts = {  # those of the .ui file
            (name, kind): text
            for name, widget in self._widgets.items()
            for kind in ("toolTip", "text")
            if isinstance(text := getattr(widget, kind, ""), str) and text
        }
        for selector in slicer.util.findChildren(root, className="qMRMLNodeComboBox"):
            selector.setMRMLScene(scene)

    def set_purpose(self, preset: str, hidden: set[str]) -> None:
        """From now on these widgets stay hidden, and every text calls the scans what the preset does."""
        if preset == self._preset:
            return
        before, self._preset = self._preset, preset
        changed, self._barred = hidden ^ self._barred, hidden
        for name in changed & self._widgets.keys():
            self.set_visible(name, self._wanted.get(name, True))
        for (name, kind), text in self._texts.items():
            if reworded(text, preset) != reworded(text, before):
                setattr(self._widgets[name], kind, reworded(text, preset))

    def on(self, name: str, action: Callable[..., None]) -> None:
        """`action` gets the new value: nothing from a button, a key from a choice, row and column from a table."""
        widget = self._widgets[name]
        if widget.className() == "QComboBox":
            widget.connect("activated(int)", lambda index: action(list(self._choices[name])[index]))
        else:
            widget.connect(_CONTROLS[widget.className()][0], action)

    def show(self, name: str, value: Any) -> None:
        widget = self._widgets[name]
        if widget.className() != "qMRMLNodeComboBox":
            holder = _CONTROLS[widget.className()][1]
            if getattr(widget, holder) != value:  # setting it again would undo what is being typed
                setattr(widget, holder, value)
        elif widget.currentNode() is not value:
            # By way of None: Slicer skips a node that its drop-down list still highlights, as after the mouse wheel.
            widget.setCurrentNodeID("")
            if value:
                widget.setCurrentNodeID(value.GetID())

    def show_choice(self, name: str, labels: Mapping[str, str], key: str) -> None:
        widget = self._widgets[name]
        if labels != self._choices.get(name):
            self._choices[name] = labels
            widget.clear()
            for label in labels.values():
                widget.addItem(label)
        if widget.currentIndex != list(labels).index(key):
            widget.currentIndex = list(labels).index(key)

    def show_note(self, name: str, text: str, tone: str = "", details: str = "") -> None:
        """A label that takes no room while it has nothing to say."""
        label = self._widgets[name]
        style = _TONE.format(_TONES[tone]) if tone else ""
        if label.styleSheet != style:
            label.styleSheet = style
        self.show(name, reworded(text, self._preset))
        label.toolTip = f"<pre>{html.escape(details)}</pre>" if details else ""
        self.set_visible(name, bool(text))

    def show_progress(self, name: str, share_done: float | None) -> None:
        bar = self._widgets[name]
        bar.maximum = 0 if share_done is None else 100  # a range of nothing means busy
        bar.value = round(100 * (share_done or 0))

    def show_table(self, name: str, titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        table = self._widgets[name]
        table.visible = bool(rows)
        if rows == self._rows.get(name):
            return
        self._rows[name] = rows
        table.columnCount, table.rowCount = len(titles), len(rows)
        table.setHorizontalHeaderLabels(list(titles))
        for row, cells in enumerate(rows):
            for column, text in enumerate(cells):
                table.setItem(row, column, qt.QTableWidgetItem(reworded(text, self._preset)))
        table.resizeColumnsToContents()

    def set_visible(self, name: str, visible: bool) -> None:
        self._wanted[name] = visible
        self._widgets[name].visible = visible and name not in self._barred

    def fit_rows(self, name: str, most: int) -> None:
        """Make a table as tall as its rows, with room for its titles and a scroll bar."""
        table = self._widgets[name]
        table.minimumHeight = table.maximumHeight = _ROW_PX * (min(table.rowCount, most) + 2)

    def select_row(self, name: str, row: int | None) -> None:
        if row is None:
            self._widgets[name].clearSelection()
        else:
            self._widgets[name].selectRow(row)

    def set_row_visible(self, name: str, visible: bool) -> None:
        for each in (name, f"{name}Title"):
            self.set_visible(each, visible)

    def unfold(self, name: str) -> None:
        self._widgets[name].collapsed = False

    def set_range(self, name: str, low: float, high: float) -> None:
        self._widgets[name].minimum, self._widgets[name].maximum = low, high

    def disable(self, name: str, why: str) -> None:
        """Disabled for this reason, which becomes its tooltip; or enabled, if there is none."""
        widget = self._widgets[name]
        usual_tip = self._texts.setdefault((name, "toolTip"), "")
        widget.enabled, widget.toolTip = not why, reworded(why or usual_tip, self._preset)

    def list_only(self, name: str, kind: str, attribute: str) -> None:
        self._widgets[name].addAttribute(kind, attribute)

    def timer(self, interval_ms: int, action: Callable[[], None]) -> Timer:
        self._timers.append(Timer(interval_ms, action))
        return self._timers[-1]

    def confirm(self, question: str) -> bool:
        return bool(slicer.util.confirmOkCancelDisplay(question))

    def ask_file_to_open(self, title: str, kinds: str) -> str:
        return str(qt.QFileDialog.getOpenFileName(self._root, title, "", kinds))

    def ask_file_to_save(self, title: str, name: str, kinds: str) -> str:
        return str(qt.QFileDialog.getSaveFileName(self._root, title, name, kinds))

    def ask_folder(self, title: str) -> str:
        return str(qt.QFileDialog.getExistingDirectory(self._root, title, ""))

    def edit_segment(self, segmentation: Node, segment_id: str, scan: Node) -> None:
        slicer.util.selectModule("SegmentEditor")
        editor = slicer.util.getModuleWidget("SegmentEditor").editor
        editor.setSegmentationNode(segmentation)
        editor.setSourceVolumeNode(scan)
        editor.setCurrentSegmentID(segment_id)

    def show_scan(self, node: Node) -> None:
        if slicer.app.layoutManager():
            slicer.util.setSliceViewerLayers(background=node, fit=True)

    def show_chart(self, chart: Node) -> None:
        slicer.modules.plots.logic().ShowChartInLayout(chart)

    def show_captions(self, captions: Mapping[str, str], owner: str = "review") -> None:
        """By slice view name. They go on the upper edge, since the Data Probe module rewrites the corners."""
        layouts = slicer.app.layoutManager()
        names, self._captions[owner] = {*self._captions.get(owner, ()), *captions}, captions
        captions = {name: text for each in self._captions.values() for name, text in each.items() if text}
        for name in names if layouts else ():  # there is none without a main window
            if widget := layouts.sliceWidget(name):
                view = widget.sliceView()
                view.cornerAnnotation().SetText(vtk.vtkCornerAnnotation.UpperEdge, captions.get(name, ""))
                view.scheduleRender()

    def close(self) -> None:
        for timer in self._timers:
            timer.run(False)
