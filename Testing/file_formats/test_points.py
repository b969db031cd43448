import csv
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from guidedmorph.errors import InputError
from guidedmorph.geometry.points import Points
from guidedmorph.inputs import paired
from guidedmorph.io.points import WRITTEN_SUFFIXES, read_points, write_points

RAS = [[1.5, -2.0, 3.0], [-4.0, 5.25, 6.0]]
FCSV = "# Markups fiducial file version = 4.11\n{}1,{},0,0,0,1,1,1,0,a,,\n2,{},0,0,0,1,1,1,0,b,,\n"


def read(tmp_path, name, text, space=None):
    (tmp_path / name).write_bytes(text.encode())
    return read_points(tmp_path / name, "list", space)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ras.csv", "label,r,a,s\na,1.5,-2,3\nb,-4,5.25,6\n"),
        ("lps.CSV", '"label","l","p","s","defined"\n"a",-1.5,2,3,1\n"b",4,-5.25,6,1'),
        ("excel.csv", "\ufeffVisit 1;;;\r\n\r\nName;R (mm);A (mm);S (mm)\r\na;1,5;-2;3\r\n;;;\r\nb;-4;5,25;6\r\n"),
        ("units.csv", "label,r,a,s\n,mm,mm,mm\na,1.5,-2,3\nb,-4,5.25,6\n"),
        ("tabs.tsv", "s\ta\tr\tlabel\n3\t-2\t1.5\ta\n6\t5.25\t-4\tb\n"),
        ("comment.csv", "# CoordinateSystem = LPS\nlabel, x, y, z\na, -1.5, 2, 3\nb, 4, -5.25, 6\n"),
        ("ras.fcsv", FCSV.format("# CoordinateSystem = 0\n", "1.5,-2,3", "-4,5.25,6")),
        ("lps.fcsv", FCSV.format("# CoordinateSystem = LPS\n", "-1.5,2,3", "4,-5.25,6")),
        ("unstated.fcsv", FCSV.format("", "-1.5,2,3", "4,-5.25,6")),
        ("slicer3.fcsv", "# name = F\n# columns = label,x,y,z,sel,vis\na,1.5,-2,3,1,1\nb,-4,5.25,6,1,1\n"),
    ],
)
def test_points_are_read_as_people_save_them(name, text, tmp_path):
    points = read(tmp_path, name, text)
    assert (points.ras.tolist(), points.names) == (RAS, ("a", "b"))


@pytest.mark.parametrize("text", ["x,y,z\n1.5,-2,3\n-4,5.25,6", "1.5,-2,3\n-4,5.25,6", "1.5  -2 3\n-4 5.25 6"])
def test_ras_against_lps_is_never_guessed(text, tmp_path):
    with pytest.raises(InputError, match="whether it is in RAS or LPS"):
        read(tmp_path, "plain.csv", text)
    assert read(tmp_path, "plain.csv", text, "ras").ras.tolist() == RAS
    assert read(tmp_path, "plain.csv", text, "lps").lps.tolist() == RAS


def test_a_file_that_states_its_space_is_believed(tmp_path):
    assert read(tmp_path, "stated.csv", "r,a,s\n1.5,-2,3\n-4,5.25,6", "lps").ras.tolist() == RAS


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "l,p,s\n1,2,3\n1,two,3", "Line 3 .* lacks a number"),
        ("a.csv", "l,p,s\n1,5,2,5,3,5", "Line 2 .* more than 3 values"),
        ("a.csv", "l,p,s\n", "no points"),
        ("a.csv", "label,l,p,s\na,1,2,3\nb,4,5,6\n\nTotal,5,7,9\n", "Line 5 .* summary"),
        ("a.csv", "1,2,3,4,5,6", "no header"),
        ("a.csv", "r,a,s,x,y,z\n1,2,3,4,5,6", "more than three coordinate columns"),
        ("a.fcsv", FCSV.format("# CoordinateSystem = 2\n", "1,2,3", "4,5,6"), "neither RAS nor LPS"),
        ("a.mrk.json", '{"markups": [', "not valid JSON"),
        ("a.mrk.json", '{"markups": [{}, {}]}', "2 markups"),
        ("a.mrk.json", '{"markups": [{"coordinateUnits": "um"}]}', "millimetres"),
        ("a.mrk.json", '{"markups": [{"controlPoints": [{"position": [1, 2]}]}]}', "not a valid markups file"),
        ("a.xlsx", "PK", "not a point list"),
    ],
)
def test_a_bad_point_list_is_refused_with_its_cause(name, text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, text, "lps")


@pytest.mark.slicer
@pytest.mark.parametrize("suffix", [".mrk.json", ".fcsv"])
def test_points_survive_being_opened_and_saved_by_slicer(suffix, tmp_path):
    import slicer

    ours = Points.from_ras([*RAS, [np.nan] * 3], ('nipple, "left"', "lésion", "not placed"))
    write_points(tmp_path / f"ours{suffix}", ours)
    scene, node = slicer.vtkMRMLScene(), slicer.vtkMRMLMarkupsFiducialNode()
    storage = (
        slicer.vtkMRMLMarkupsFiducialStorageNode() if suffix == ".fcsv" else slicer.vtkMRMLMarkupsJsonStorageNode()
    )
    scene.AddNode(node)
    scene.AddNode(storage)
    storage.SetFileName(str(tmp_path / f"ours{suffix}"))
    assert storage.ReadData(node)
    assert_allclose([node.GetNthControlPointPosition(n) for n in range(2)], RAS)
    assert node.GetNumberOfDefinedControlPoints() == 2

    storage.SetFileName(str(tmp_path / f"theirs{suffix}"))
    assert storage.WriteData(node)
    theirs = read_points(tmp_path / f"theirs{suffix}", "list")
    assert_allclose(theirs.ras, ours.ras)
    assert theirs.names == ours.names


def test_a_markups_file_in_ras_is_not_flipped(tmp_path):
    markup = {"coordinateSystem": "RAS", "controlPoints": [{"position": position} for position in RAS]}
    assert read(tmp_path, "ras.mrk.json", json.dumps({"markups": [markup]})).ras.tolist() == RAS


@pytest.mark.parametrize("suffix", WRITTEN_SUFFIXES)
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.text('ab é,;"#=-1', min_size=1).map(str.strip).filter(bool), st.tuples(*[st.floats(-2e3, 2e3)] * 3)
        ),
        min_size=1,
        max_size=4,
    )
)
def test_any_points_are_read_back_as_written(suffix, tmp_path_factory, rows):
    names, ras = zip(*rows, strict=True)
    write_points(path := tmp_path_factory.getbasetemp() / f"any{suffix}", Points.from_ras(ras, names))
    back = read_points(path, "list")
    assert back.names == names
    assert_allclose(back.ras, ras, atol=1e-6)


def test_a_name_is_not_a_formula_in_a_spreadsheet(tmp_path):
    write_points(tmp_path / "out.csv", Points.from_ras(RAS, ("=1+1", "b")))
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))[1][0] == "'=1+1"


def numbered(*names):
    return Points.from_ras([[row, 0, 0] for row in range(len(names))], names)


@pytest.mark.parametrize(
    ("moving_names", "order"),
    [
        (("C", "a", "b "), [1, 2, 0]),
        (("M-1", "M-2", "M-3"), [0, 1, 2]),
        (("a", "x", "c"), [0, 1, 2]),
        (("", "", ""), [0, 1, 2]),
    ],
)
def test_points_pair_by_name_or_else_by_order(moving_names, order):
    assert paired(numbered("a", "b", "c"), numbered(*moving_names))[1].ras[:, 0].tolist() == order


def test_names_that_contradict_the_order_are_refused():
    with pytest.raises(InputError, match="only some names"):
        paired(numbered("a", "b", "c"), numbered("c", "b", "x"))
