"""Targets, cores, figures and exports, with the true deformation in the solver's place."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose
from scipy.spatial import KDTree
from Testing.geometry.awkward import FLIP, itk_image, oblique_grid
from Testing.prostate.known import MARGIN_MM, model_by_vtk, voxels_ras

import guidedmorph
from guidedmorph import InputError, Points, Settings
from guidedmorph.cli.main import main
from guidedmorph.cohort import solving, store
from guidedmorph.cohort.types import Order
from guidedmorph.geometry.sampling import CPU
from guidedmorph.geometry.space import translation
from guidedmorph.geometry.transform import Registration, Transform
from guidedmorph.geometry.volume import Segment, Segmentation, Volume
from guidedmorph.io.points import read_points, write_points
from guidedmorph.quality.gland_overlap import gland_agreement
from guidedmorph.targets.table import target_rows

STORED = Path(__file__).parent / "stored" / "prostate-v1"
NAMES = ("=1+1 Doe", "Läsion; 2")


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def segment_ras(segmentation, segment):
    return voxels_ras(segmentation.layers[segment.layer], segment.value)


def test_points_land_on_their_true_places_and_cores_go_back(a_prostate, fuse):
    result = fuse(targets=a_prostate.moving_targets, cores=a_prostate.fixed_points)
    rows = result.report["targets"]
    assert_allclose([row["fixed_ras"] for row in rows], a_prostate.fixed_targets.ras, atol=0.05)
    assert_allclose([row["moving_ras"] for row in result.report["cores"]], a_prostate.moving_points.ras, atol=0.05)
    assert [(row["margin_mm"], row["flags"]) for row in rows] == [(MARGIN_MM, [])] * 2
    assert all(0 < row["round_trip_mm"] < 0.05 and abs(row["volume_change_percent"]) < 1 for row in rows)
    assert (result.verdict, result.report["decision"]) == ("good", "undecided")


def test_a_lesion_on_the_adc_grid_is_carried_with_its_volume_and_grown_by_its_margin(a_prostate, fuse):
    centre_ras = a_prostate.moving_targets.ras[0]
    adc = oblique_grid(np.random.default_rng(1), (30, 30, 20), (2, 2, 3))
    adc = adc.moved(translation(-adc.centre_ras))
    lesion = Volume((np.linalg.norm(adc.voxel_centres_ras() - centre_ras, axis=-1) < 6).astype(np.uint8), adc)
    result = fuse(targets=[lesion, Points(centre_ras[None])])
    segments = guidedmorph.target_segments(result)
    assert [segment.name for segment in segments.segments] == ["Label 1", "Label 1 + 3.0 mm", "Target 2 + 3.0 mm"]
    carried, grown, ball = (segment_ras(segments, segment) for segment in segments.segments)
    voxel_mm3 = segments.layers[0].grid.spacing_mm.prod()
    true_ras = a_prostate.fixed_to_moving.inverse(voxels_ras(lesion))
    assert_allclose(carried.mean(0), true_ras.mean(0), atol=0.2)
    assert_allclose(len(carried) * voxel_mm3, lesion.values.sum() * 12, rtol=0.02)
    assert MARGIN_MM <= KDTree(carried).query(grown)[0].max() < MARGIN_MM + 0.2
    assert_allclose(np.linalg.norm(ball - a_prostate.fixed_targets.ras[0], axis=1).max(), MARGIN_MM, atol=0.15)
    assert_allclose(len(ball) * voxel_mm3, 4 / 3 * np.pi * MARGIN_MM**3, rtol=0.1)


def test_lesions_that_share_a_label_are_separate_targets(a_prostate, fuse):
    both = Volume(a_prostate.moving_lesions.values != 0, a_prostate.moving.grid)
    rows = guidedmorph.target_table(fuse(targets=both))
    assert [row["name"] for row in rows] == ["Label 1 (1)", "Label 1 (2)"]
    assert_allclose([row["fixed_ras"] for row in rows], a_prostate.fixed_targets.ras, atol=0.7)


def test_volume_change_is_the_ultrasounds_volume_over_the_mris(a_prostate, fuse):
    result = fuse(targets=a_prostate.moving_targets)
    shrink = np.diag([0.9, 0.9, 0.9, 1])
    grid = a_prostate.moving.grid
    scaled = Registration(Transform(shrink, None, grid), Transform(np.linalg.inv(shrink), None, grid))
    assert_allclose(target_rows(scaled, result.fusion)[0]["volume_change_percent"], 100 / 0.9**3 - 100, atol=0.01)


def test_flags_follow_targets_that_are_moved_without_a_rerun(a_prostate, fuse):
    result = fuse(targets=[a_prostate.moving_targets, a_prostate.moving_lesions])
    guidedmorph.decide(result, "accepted")
    moved = guidedmorph.with_targets(result, Points.from_ras([(0, 20, 0), (28, -22, 0), [np.nan] * 3, (0, 0, 34)]))
    flags = [row["flags"] for row in moved.report["targets"]]
    assert flags[0] == ["outside the gland"] and flags[2] == ["not mappable"]
    assert flags[1] == ["outside the view", "outside the gland", "far from the gland"]
    assert "no margin" in flags[3] and flags[4:] == [[], []]
    assert (moved.verdict, moved.report["decision"], result.report["decision"]) == ("review", "undecided", "accepted")
    assert any(reason.startswith("Target") and "2" in reason and "view" in reason for reason in moved.report["reasons"])
    assert guidedmorph.with_targets(moved, None).verdict == "good"


def test_a_target_far_from_the_gland_calls_for_a_review_but_one_at_its_capsule_does_not(a_prostate, fuse):
    inside_ras = voxels_ras(a_prostate.moving_gland)
    front_ras = inside_ras[inside_ras[:, 1].argmax()]
    near, far = (fuse(targets=Points.from_ras([front_ras + np.array([0, mm, 0])])) for mm in (3, 8))
    assert (near.verdict, near.report["targets"][0]["flags"]) == ("good", ["outside the gland"])
    assert far.verdict == "review" and any("far from the gland" in reason for reason in far.report["reasons"])


def test_agreement_is_counted_within_the_view_and_not_on_the_cut():
    grid = oblique_grid(np.random.default_rng(2), (64, 64, 64), (1, 1, 1))
    radius_mm = np.linalg.norm(grid.voxel_centres_ras() - grid.centre_ras, axis=-1)
    seen = np.indices(grid.shape)[0] < 32
    fixed, moving, view = Volume((radius_mm < 20) & seen, grid), Volume(radius_mm < 24, grid), Volume(seen, grid)
    scale = translation(grid.centre_ras) @ np.diag([1.2, 1.2, 1.2, 1]) @ translation(-grid.centre_ras)
    found = gland_agreement(fixed, moving, view, translation((500, 0, 0)), Transform(scale, None, grid), CPU)
    assert_allclose(found["none"]["dice"], 2 * 20**3 / (20**3 + 24**3), atol=0.01)
    assert_allclose(found["none"]["hd95_mm"], 4, atol=0.5)
    assert found["rigid"] == {"dice": 0, "hd95_mm": None}
    assert found["deformable"]["dice"] > 0.98 and found["deformable"]["hd95_mm"] <= 1.01


def test_landmark_error_is_given_by_axis_and_for_the_rigid_fit(a_prostate, fuse):
    off = Points(a_prostate.moving_points.ras + np.array([0, -1, 2]))
    report = fuse(fixed_points=a_prostate.fixed_points, moving_points=off).report
    assert_allclose([report["tre_mm"]["after_by_axis"][axis]["mean"] for axis in "ras"], (0, 1, 2), atol=0.03)
    pose = a_prostate.fixed_to_moving.pose_ras
    rigid_mm = np.linalg.norm(a_prostate.fixed_points.ras @ pose[:3, :3].T + pose[:3, 3] - off.ras, axis=1)
    assert_allclose(report["rigid_tre_mm"]["mean"], rigid_mm.mean(), atol=1e-3)


@pytest.mark.slicer
def test_exports_agree_with_independent_readers_and_names_stay_text_and_private(a_prostate, fuse, tmp_path):
    import slicer

    lesions = Segmentation((a_prostate.moving_lesions,), (Segment(0, 1, "Doe lesion"),))
    points = Points(a_prostate.moving_targets.ras, NAMES)
    fuse(targets=[points, lesions], cores=Points(a_prostate.fixed_targets.ras, NAMES), out=tmp_path)
    assert "Doe" not in (tmp_path / "report.json").read_text() + "".join(path.name for path in tmp_path.iterdir())
    true_ras = a_prostate.fixed_targets.ras

    rows = table(tmp_path / "targets.csv")
    assert [row["label"] for row in rows] == ["'" + NAMES[0], NAMES[1], "Doe lesion"]
    assert_allclose([[float(row[axis]) for axis in "lps"] for row in rows[:2]], true_ras * FLIP, atol=0.05)
    image = itk_image(a_prostate.fixed.values, a_prostate.fixed.grid)
    voxel = [float(rows[0][f"voxel_{axis}"]) for axis in "ijk"]
    assert_allclose(image.TransformContinuousIndexToPhysicalPoint(voxel), true_ras[0] * FLIP, atol=0.05)
    assert (rows[0]["coordinate_system"], rows[0]["decision"]) == ("LPS mm, ultrasound", "undecided")
    cores = read_points(tmp_path / "cores.csv", "cores")
    assert cores.names == NAMES
    assert_allclose(cores.ras, points.ras, atol=0.05)

    gland_mm3 = a_prostate.moving_gland.values.sum() * a_prostate.moving.grid.spacing_mm.prod()
    lesion_mm3 = float(rows[2]["mri_volume_mm3"])
    for name, expected_mm3 in (("gland-mri", gland_mm3), ("target-3", lesion_mm3), ("target-1-margin", 36 * np.pi)):
        corners_lps, bad_edges, volume_mm3 = model_by_vtk(tmp_path / f"{name}.stl")
        assert bad_edges == 0
        assert_allclose(volume_mm3, expected_mm3, rtol=0.1 if "margin" in name else 0.03)
    assert_allclose(corners_lps.mean(0), true_ras[0] * FLIP, atol=0.2)

    stored = sitk.ReadImage(tmp_path / "targets.seg.nrrd")
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.Execute(sitk.VectorIndexSelectionCast(stored, int(stored.GetMetaData("Segment1_Layer"))))
    assert_allclose(shapes.GetCentroid(2), true_ras[1] * FLIP, atol=0.2)

    scene = slicer.vtkMRMLScene()

    def read_by_slicer(kind, name):
        node, storage = (scene.AddNewNodeByClass(f"vtkMRML{kind}{part}Node") for part in ("", "Storage"))
        storage.SetFileName(str(tmp_path / name))
        assert storage.ReadData(node)
        return node

    assert_allclose(read_by_slicer("Model", "target-1-margin.stl").GetPolyData().GetCenter(), true_ras[0], atol=0.3)
    segmentation = read_by_slicer("Segmentation", "targets.seg.nrrd").GetSegmentation()
    names = [segmentation.GetNthSegment(n).GetName() for n in range(segmentation.GetNumberOfSegments())]
    assert names == [f"{NAMES[0]} + 3.0 mm", f"{NAMES[1]} + 3.0 mm", "Doe lesion", "Doe lesion + 3.0 mm"]


def test_a_decision_is_stored_and_a_rejected_result_exports_nothing(a_prostate, fuse, tmp_path):
    out = tmp_path / "out"
    result = fuse(targets=a_prostate.moving_targets, out=out)
    written = sorted(path.name for path in out.iterdir())
    guidedmorph.decide(result, "rejected")
    assert not [path for path in out.iterdir() if path.name.endswith((".csv", ".stl", ".seg.nrrd"))]
    for source in (result, out):
        with pytest.raises(InputError, match="was rejected"):
            guidedmorph.export_targets(source, tmp_path / "export")
    with pytest.raises(InputError, match="was rejected"):
        guidedmorph.apply(out, a_prostate.moving_targets, out=tmp_path / "carried.csv")
    assert main(["accept", str(out)]) == 0
    assert sorted(path.name for path in out.iterdir()) == written == sorted(guidedmorph.load(out).report["files"])
    assert table(out / "targets.csv")[0]["decision"] == "accepted"
    assert main(["export", str(out), "--out", str(tmp_path / "export")]) == 0
    assert (tmp_path / "export/targets.csv").read_bytes() == (out / "targets.csv").read_bytes()
    with pytest.raises(InputError, match="already holds"):
        guidedmorph.export_targets(out, tmp_path / "export")


@pytest.mark.slow
def test_after_a_failure_and_an_edit_of_the_outline_a_rerun_keeps_the_targets_and_earlier_results(a_prostate, tmp_path):
    out, paths = (
        tmp_path / "out",
        {name: str(tmp_path / f"{name}.nrrd") for name in ("us", "mri", "us-mask", "mri-mask")},
    )
    drawn = a_prostate.fixed_gland.values.copy()
    drawn[: int(np.percentile(np.nonzero(drawn)[0], 75))] = 0
    volumes = a_prostate.fixed, a_prostate.moving, Volume(drawn, a_prostate.fixed.grid), a_prostate.moving_gland
    for path, volume in zip(paths.values(), volumes, strict=True):
        sitk.WriteImage(itk_image(volume.values, volume.grid), path)
    write_points(tmp_path / "targets.csv", Points(a_prostate.moving_targets.ras, NAMES))
    command = ["register", paths["us"], paths["mri"], "--preset", "prostate", "--out", str(out)]
    command += ["--fixed-mask", paths["us-mask"], "--moving-mask", paths["mri-mask"]]

    assert main([*command, "--targets", str(tmp_path / "targets.csv")]) == 3
    assert not (out / "targets.csv").exists()
    assert main(["accept", str(out)]) == main(["export", str(out), "--out", str(tmp_path / "export")]) == 2
    assert main(["reject", str(out)]) == 0
    stale = guidedmorph.load(out)

    sitk.WriteImage(itk_image(a_prostate.fixed_gland.values, a_prostate.fixed.grid), paths["us-mask"])
    assert main(command) == 0
    rows = guidedmorph.target_table(out)
    assert tuple(row["name"] for row in rows) == NAMES
    assert np.linalg.norm([row["fixed_ras"] for row in rows] - a_prostate.fixed_targets.ras, axis=1).max() < 3
    earlier = guidedmorph.load(out / "earlier-1")
    assert (earlier.verdict, earlier.report["decision"], len(earlier.fusion.targets)) == ("failed", "rejected", 2)
    assert guidedmorph.load(out).report["decision"] == "undecided"
    with pytest.raises(InputError, match="later result"):
        guidedmorph.decide(stale, "undecided")


def test_targets_are_not_kept_for_another_mri_or_when_others_are_given(a_prostate, fuse, tmp_path):
    first = fuse(targets=a_prostate.moving_lesions, cores=a_prostate.fixed_targets, out=tmp_path)
    assert fuse(previous=first).report["targets"] == first.report["targets"]
    assert fuse(previous=first, targets=[]).report["kept_from_earlier"] == ["cores"]
    other = fuse(moving=Volume(a_prostate.moving.values + 1, a_prostate.moving.grid), out=tmp_path)
    assert other.report["targets"] == [] and not (tmp_path / "targets.csv").exists()
    assert len(table(tmp_path / "earlier-1/targets.csv")) == 2


def test_a_batch_keeps_no_targets_or_cores_that_left_its_manifest(a_prostate, fuse, tmp_path):
    out, scans = tmp_path / "row", {"fixed": a_prostate.fixed, "moving": a_prostate.moving}
    first = fuse(targets=a_prostate.moving_targets, cores=a_prostate.fixed_targets, outputs="none", out=out)
    assert first.fusion.targets and first.fusion.cores
    row = scans | {"fixed_mask": a_prostate.fixed_gland, "moving_mask": a_prostate.moving_gland, "preset": "prostate"}
    with store.claimed(tmp_path) as token:
        solving.register(Order(2, row | {"outputs": []}, out, ""), token, solving._RELEASE, 0)
    again = guidedmorph.load(out).fusion
    assert not (again.targets or again.cores or (out / "targets.csv").exists() or (out / "cores.csv").exists())


def test_the_scans_do_not_pass_for_structures(a_prostate, fuse):
    with pytest.raises(InputError, match="guidance mask has the values of a scan"):
        fuse(fixed_guidance=a_prostate.fixed, moving_guidance=a_prostate.moving)


def test_swapped_scans_or_outlines_are_refused_even_where_the_scans_overlap(a_prostate, fuse):
    shift = translation(-voxels_ras(a_prostate.fixed_gland).mean(0))
    scan, gland = (Volume(v.values, v.grid.moved(shift)) for v in (a_prostate.fixed, a_prostate.fixed_gland))
    with pytest.raises(InputError, match="drawn on the other scan"):
        fuse(a_prostate.moving, scan, fixed_mask=gland)
    with pytest.raises(InputError, match="drawn on the other scan"):
        fuse(scan, fixed_mask=a_prostate.moving_gland, moving_mask=gland)


def test_what_a_preset_cannot_use_is_refused(a_prostate, fuse):
    mask = a_prostate.moving_gland
    overlapping = a_prostate.fixed.grid.moved(translation(-a_prostate.fixed.grid.centre_ras))
    for options, cause in (
        ({"fixed_mask": None}, "on the ultrasound; make an outline with guidedmorph outline or in Segment Editor"),
        ({"fixed": Volume(a_prostate.fixed.values, overlapping), "fixed_mask": mask}, "same outline"),
        ({"moving_lesions": mask}, "as --targets"),
        ({"moving_baseline": mask}, "--moving-baseline means nothing"),
        ({"moving_guidance": mask}, "one scan only"),
        ({"settings": Settings(similarity="squared-error")}, "similarity means nothing"),
        ({"targets": Volume(mask.values * 0, mask.grid)}, "map of targets is empty"),
        ({"targets": Points(np.zeros((201, 3)))}, "over 200 targets"),
        ({"targets": Points.from_ras([500, 0, 0])}, "No point of the target list lies in its scan"),
        ({"preset": "general", "targets": mask}, "--targets is for the preset prostate"),
        ({"preset": "general", "fixed_spacing": 0.5}, "--fixed-spacing is for the preset prostate"),
    ):
        with pytest.raises(InputError, match=cause):
            fuse(**options)
    assert main(["register", "a.nrrd", "b.nrrd", "--preset", "prostate", "--reference", "0", "--out", "c"]) == 2


def test_a_version_1_prostate_result_opens_whole_and_exports_without_torch(tmp_path):
    result = guidedmorph.load(STORED)
    stored_rows = json.loads((STORED / "report.json").read_text())["targets"]
    assert [row["name"] for row in guidedmorph.target_table(result)] == ["apex", "Label 1", "Label 2"]
    assert (result.report["decision"], result.fusion.cores.names) == ("accepted", ("core",))
    for row, stored in zip(target_rows(result.registration, result.fusion), stored_rows, strict=True):
        assert_allclose([*row["fixed_ras"], row["margin_mm"]], [*stored["fixed_ras"], stored["margin_mm"]], atol=1e-3)
    program = "import guidedmorph as g, sys; g.export_targets(*sys.argv[1:]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program, STORED, tmp_path], check=True)
    assert table(tmp_path / "targets.csv") == table(STORED / "targets.csv")
    assert (tmp_path / "target-3.stl").exists()
