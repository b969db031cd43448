"""Landmark rows as a table node, a plot and a CSV file."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import slicer
import vtk

from guidedmorph.io.files import FilePath, replacing
from guidedmorph.io.point_tables import as_spreadsheet_text
from GuidedMorphSlicerLib import tables, writing
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.landmarks.rows import Row, Triple
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

_STAGES = {"Before": (0.62, 0.62, 0.62), "After": (0.0, 0.45, 0.7)}
_LEGEND = {"Before": _("Before"), "After": _("After")}
_COLUMNS = (  # not translated, since scripts look columns up by name
    *("Pair", "Current point", "Prior point", "Before (mm)", "After (mm)", "Note"),
    *(f"{stage} {axis} (mm)" for stage in _STAGES for axis in "RAS"),
)
_CSV_COLUMNS = (
    *("pair", "fixed_name", "moving_name", "before_mm", "after_mm", "note"),
    *(f"{vector}_{axis}_mm" for vector in ("before", "after", "fixed", "moving") for axis in "ras"),
    *("coordinate_system", "paired_by"),
)


def add_chart(scene: Scene, name: str, folder: int) -> Node:
    """Its bars read a hidden table of the measured pairs alone: in a numeric column, a gap would be drawn as zero."""
    values = slicer.vtkMRMLTableNode()
    values.HideFromEditorsOn()
    values.SetName(scene.GenerateUniqueName(f"{name} values"))
    scene.AddNode(values)
    _fill_values(values, [])
    chart = writing.add_to_folder(scene, slicer.vtkMRMLPlotChartNode(), name, folder)
    chart.SetTitle(_("Landmark error"))
    chart.SetXAxisTitle(_("Pair"))
    chart.SetYAxisTitle(_("Error (mm)"))
    for stage, colour in _STAGES.items():
        series = scene.AddNewNodeByClass("vtkMRMLPlotSeriesNode")
        series.SetName(_LEGEND[stage])  # the legend shows it
        series.SetPlotType(series.PlotTypeBar)
        series.SetAndObserveTableNodeID(values.GetID())
        series.SetLabelColumnName("Pair")
        series.SetYColumnName(stage)
        series.SetColor(colour)
        chart.AddAndObservePlotSeriesNodeID(series.GetID())
    return chart


def fill_chart(chart: Node, rows: Sequence[Row]) -> None:
    series = chart.GetPlotSeriesNode()
    if series and series.GetTableNode():
        _fill_values(series.GetTableNode(), [row for row in rows if not row.note])


def fill_table(node: Node, rows: Sequence[Row]) -> None:
    cells = [_cells(row, row.fixed_name, row.moving_name, digits=2) for row in rows]
    tables.fill(node, tables.as_text(_COLUMNS, cells))


def write_csv(path: FilePath, rows: Sequence[Row], by_name: bool, list_names: Sequence[str]) -> None:
    # Without the byte order mark, Excel misreads accented names.
    with replacing(Path(path)) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_CSV_COLUMNS)
        for row in rows:
            cells = _cells(row, *map(_shareable, (row.fixed_name, row.moving_name), list_names), digits=4)
            writer.writerow([*cells, *_axes(4, row.fixed_ras, row.moving_ras), "RAS", "name" if by_name else "order"])


def _shareable(point_name: str, list_name: str) -> str:
    """Slicer names a new point after its list, which may be named after a patient."""
    return as_spreadsheet_text(re.sub(rf"^{re.escape(list_name)}-(?=\d+$)", "", point_name))


def _cells(row: Row, *names: str, digits: int) -> list[str]:
    lengths = _number(row.before_mm, digits), _number(row.after_mm, digits)
    return [str(row.number), *names, *lengths, row.note, *_axes(digits, row.before_ras_mm, row.after_ras_mm)]


def _axes(digits: int, *vectors: Triple | None) -> list[str]:
    return [_number(value, digits) for vector in vectors for value in vector or (None,) * 3]


def _number(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:z.{digits}f}"


def _fill_values(node: Node, rows: Sequence[Row]) -> None:
    columns: dict[str, tuple[type, Sequence[object]]] = {
        "Pair": (vtk.vtkStringArray, [str(row.number) for row in rows]),
        "Before": (vtk.vtkDoubleArray, [row.before_mm for row in rows]),
        "After": (vtk.vtkDoubleArray, [row.after_mm for row in rows]),
    }
    tables.fill(node, columns)
