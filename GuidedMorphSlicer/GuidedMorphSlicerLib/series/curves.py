"""Each lesion's enhancement before and after motion correction, as a table and a plot."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import slicer
import vtk

from GuidedMorphSlicerLib import tables, writing
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.vtk_bridge import Node, Scene

_STAGES = {"before": _("{lesion} before (%)"), "after": _("{lesion} after (%)")}
_COLOURS = ((0.0, 0.45, 0.7), (0.84, 0.37, 0.0), (0.0, 0.62, 0.45), (0.8, 0.47, 0.65))


def columns(report: dict[str, Any], names: Sequence[str | None]) -> dict[str, list[float]]:
    """Time, then each lesion's two curves, from the first phase to the last. A missing figure is NaN."""
    times_s, count = report["times_s"], len(report["phases"])
    order = sorted(range(count), key=(times_s or range(count)).__getitem__)
    found: dict[str, list[Any]]
    found = {_("Time (s)"): [times_s[n] - min(times_s) for n in order]} if times_s else {_("Phase"): order}
    for row in report["curves"]:
        name = names[row["lesion"] - 1] if names else None
        name = name if name and names.count(name) == 1 else _("Lesion {number}").format(number=row["lesion"])
        for stage, title in _STAGES.items():
            values = row[stage]["enhancement_percent"] if row[stage] else [None] * count
            found[title.format(lesion=name)] = [math.nan if values[n] is None else values[n] for n in order]
    return found


def add(scene: Scene, found: dict[str, list[float]], name: str, folder: int) -> tuple[Node, Node]:
    """The table and the chart."""
    table = tables.table_node({title: (vtk.vtkDoubleArray, values) for title, values in found.items()})
    writing.add_to_folder(scene, table, f"{name} enhancement", folder)
    chart = writing.add_to_folder(scene, slicer.vtkMRMLPlotChartNode(), f"{name} enhancement plot", folder)
    time, *titles = found
    chart.SetTitle(_("Enhancement before and after motion correction"))
    chart.SetXAxisTitle(time)
    chart.SetYAxisTitle(_("Above the first phase (%)"))
    for before, after, colour in zip(titles[::2], titles[1::2], cycle(_COLOURS), strict=False):
        for title in (before, after):
            line = scene.AddNewNodeByClass("vtkMRMLPlotSeriesNode")
            line.SetName(title)  # the legend shows it
            line.SetPlotType(line.PlotTypeScatter)
            line.SetLineStyle(line.LineStyleDash if title == before else line.LineStyleSolid)
            line.SetAndObserveTableNodeID(table.GetID())
            line.SetXColumnName(time)
            line.SetYColumnName(title)
            line.SetColor(colour)
            chart.AddAndObservePlotSeriesNodeID(line.GetID())
    return table, chart
