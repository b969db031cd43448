"""Filling table nodes."""

from collections.abc import Mapping, Sequence

import slicer
import vtk

from GuidedMorphSlicerLib.vtk_bridge import Node

type Columns = Mapping[str, tuple[type, Sequence[object]]]


def as_text(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> Columns:
    """In a column of text, a cell without a figure stays empty, also in a saved scene."""
    return {title: (vtk.vtkStringArray, [row[n] for row in rows]) for n, title in enumerate(titles)}


def table_node(columns: Columns) -> Node:
    node = slicer.vtkMRMLTableNode()
    node.SetLocked(True)
    node.SetUseColumnTitleAsColumnHeader(True)
    fill(node, columns)
    return node


def fill(node: Node, columns: Columns) -> None:
    """In one step, so that no view meets a half-filled table; and in the same vtkTable, which plots hold on to."""
    table = vtk.vtkTable()
    for name, (kind, values) in columns.items():
        column = kind()
        column.SetName(name)
        for value in values:
            column.InsertNextValue(value)
        table.AddColumn(column)
    was_modifying = node.StartModify()
    node.GetTable().ShallowCopy(table)
    node.GetTable().Modified()
    node.EndModify(was_modifying)
