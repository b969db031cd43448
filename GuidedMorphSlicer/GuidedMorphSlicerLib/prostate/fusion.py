"""A prostate result in a scene: its targets and cores, the user's decision, and the export."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import slicer

from guidedmorph.errors import InputError
from guidedmorph.geometry import masks
from guidedmorph.geometry.points import Points
from guidedmorph.geometry.space import Array, apply_matrix, translation
from guidedmorph.geometry.volume import Segmentation
from guidedmorph.io.files import FilePath
from guidedmorph.quality.conclusion import check_usable
from guidedmorph.targets.types import Fusion
from GuidedMorphSlicerLib import changes, reading, writing
from GuidedMorphSlicerLib.i18n import tr as _
from GuidedMorphSlicerLib.mouse import keeping_place_mode
from GuidedMorphSlicerLib.naming import reworded
from GuidedMorphSlicerLib.prostate import edits, geometry, rows, storing
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.vtk_bridge import Node

if TYPE_CHECKING:
    from guidedmorph import result as engine

TARGET_COLOUR, CORE_COLOUR = (1.0, 0.35, 0.3), (1.0, 0.5, 1.0)
TARGETS_MOVED = _("The target points have changed since this result; update the targets, or register again.")
_CHANGED = {
    "fixed_mask": _("The ultrasound's outline has changed since this result; register again."),
    "moving_mask": _("The MRI's outline has changed since this result; register again."),
    "lesions": _("The target lesions have changed since this result; register again."),
    "points": TARGETS_MOVED,
}


class GlandResult:
    """Reads a result of the preset prostate, also from a reopened scene. Its nodes are hidden: a review draws them."""

    def __init__(self, result: Result) -> None:
        if result.kept("fingerprints") is None:
            raise InputError(_("That result has no targets or gland; choose one made with the preset prostate."))
        self.result = result

    @classmethod
    def of(cls, result: Result | None) -> GlandResult | None:
        return cls(result) if result and result.kept("fingerprints") is not None else None

    @classmethod
    def add(cls, result: Result, answer: dict[str, Any], prints: dict[str, Any]) -> None:
        """`prints` are the `fingerprints` of its inputs as they were read."""
        result.keep("fingerprints", prints)
        node = slicer.vtkMRMLTextNode()
        node.SetText(answer["fusion"])
        node.SetForceCreateStorageNode(node.CreateStorageNodeAlways)
        result.add_part("fusion", node, _("glands and margins (data)"))
        added = cls(result)
        added._show_targets(answer["regions"])
        added._show_cores()

    @property
    def fusion(self) -> Fusion:
        """The engine's own form: the outlines that drove the fit, the rigid fit, the view and the margins."""
        if not ((node := self.result.part("fusion")) and self.result.part("report")):
            raise InputError(_("This result's report or its glands and margins have been deleted; register again."))
        return storing.from_text(node.GetText())

    @property
    def targets(self) -> list[rows.Row]:
        """The report's rows, each with its `name`."""
        return self._named("targets", [target.name for target in self.fusion.targets], _("Target {number}"))

    @property
    def cores(self) -> list[rows.Row]:
        return self._named("cores", self.fusion.cores.names if self.fusion.cores else (), _("Core {number}"))

    @property
    def regions(self) -> Node | None:
        """The segmentation of lesions and margins. If it has been deleted, a new one that is in no scene."""
        if (node := self.result.part("regions")) or not self.fusion.targets:
            return node
        from guidedmorph.deciding import target_segments

        found = target_segments(self._engine_result())
        return writing.segmentation_node(found) if found else None

    @property
    def decision(self) -> str:
        """One of accepted, rejected and undecided."""
        return str((self.result.report or {}).get("decision", "undecided"))

    @property
    def earlier_stages(self) -> dict[str, Array]:
        """Fixed point -> moving point. Unrelated coordinates would show nothing, so "none" still centres the glands."""
        centre_ras, rigid_ras = masks.centre_ras(self.fusion.fixed_gland or self.fusion.view), self.fusion.rigid_ras
        return {"centred": translation(apply_matrix(rigid_ras, centre_ras) - centre_ras), "rigid": rigid_ras}

    @property
    def why_outdated(self) -> str:
        """Why it no longer describes its scans, outlines and targets; empty if it does."""
        return self.why_not_of({})

    def why_not_of(self, chosen: Mapping[str, Any]) -> str:
        """The same, with these outlines and `targets` in place of its own."""
        try:
            self.fusion  # noqa: B018
        except InputError as error:
            return str(error)
        if reason := changes.why_outdated(self.result):
            return reworded(reason, self.result.settings["preset"])
        return next((_CHANGED[name] for name in self.changed(chosen) if name in _CHANGED), "")

    def changed(self, chosen: Mapping[str, Any]) -> list[str]:
        """Which of fixed_mask, moving_mask, lesions, points and cores differ. A deleted node has not changed."""
        result = self.result
        if not (result.fixed and result.moving):
            return []
        given = result.inputs | {name: value for name, value in chosen.items() if value}
        # Kind by kind, or deleting the last lesion would go unseen beside a list of points.
        own, others = _by_kind(result.inputs.get("targets")), _by_kind(chosen.get("targets"))
        given["targets"] = [source for kind in own for source in others[kind] or own[kind]]
        then = result.kept("fingerprints")
        now = fingerprints(given, result.fixed, result.moving, (result.node, result.inverse))
        return [name for name, found in now.items() if found is not None and edits.differ(then[name] or [], found)]

    def accept(self) -> None:
        """Refused for a result that failed or is out of date."""
        self._require_current()
        self._decide("accepted")

    def reject(self) -> None:
        self._decide("rejected")

    def export(self, folder: FilePath) -> list[Path]:
        """As `guidedmorph.export_targets`. Refused for a result that failed, was rejected or is out of date."""
        from guidedmorph.deciding import export_targets  # SciPy would slow the panel's opening

        self._require_current()
        result = self._engine_result()
        if (matrix_ras := geometry.correction_of(self.result.fixed)) is not None:
            result.report["fixed_correction"] = {"file_to_corrected_ras": matrix_ras.tolist()}
        return export_targets(result, folder)

    def move_targets(self, points: Node) -> None:
        """Take these points of the MRI in place of the point targets, without a rerun. The result becomes undecided."""
        from guidedmorph.deciding import target_segments, with_targets

        found = with_targets(self._engine_result(), self._placed(points, "target points"))
        lesions = _by_kind(self.result.inputs.get("targets"))["lesions"]
        self.result.keep_inputs(self.result.inputs | {"targets": [points, *lesions]})
        self._store(found, "points", points, self.result.moving)
        self._show_targets(target_segments(found))

    def carry_cores(self, points: Node) -> None:
        """Carry these points of the ultrasound back to the MRI, in place of any earlier cores. The decision stands."""
        from guidedmorph.prostate.reading import check_target_count
        from guidedmorph.targets.table import core_rows

        found, cores = self._engine_result(), self._placed(points, "cores")
        check_target_count(len(cores.ras), "cores")
        fusion = replace(self.fusion, cores=cores if len(cores.ras) else None)
        report = found.report | {"cores": core_rows(found.registration, fusion)}
        self.result.keep_inputs(self.result.inputs | {"cores": points})
        self._store(replace(found, fusion=fusion, report=report), "cores", points, self.result.fixed)
        self._show_cores()

    def require_usable(self) -> None:
        """Refuse a result that failed or was rejected."""
        if report := self.result.report:
            check_usable(report)

    def _placed(self, node: Node, role: str) -> Points:
        changes.require_in_place(self.result)
        reading.require(node, role, reading.MARKUPS)
        if any(aligner and reading.is_under(node, aligner) for aligner in (self.result.node, self.result.inverse)):
            raise InputError(_("Those points are under this result's transform; take them out of it first."))
        if node in (self.result.part("targets"), self.result.part("cores")):
            raise InputError(_("That point list has already been warped; choose the one placed on the scan itself."))
        return reading.placed_points(node, role)

    def _engine_result(self) -> engine.Result:
        from guidedmorph import result as engine

        fusion = self.fusion
        return engine.Result(self.result.registration(), None, (), self.result.report or {}, fusion=fusion)

    def _require_current(self) -> None:
        if reason := self.why_outdated:
            raise InputError(reason)

    def _decide(self, decision: str) -> None:
        from guidedmorph.deciding import decide

        self.result.write_report(decide(self._engine_result(), decision).report)

    def _store(self, found: engine.Result, name: str, points: Node, scan: Node) -> None:
        node = self.result.part("fusion")
        assert found.fusion and node
        node.SetText(storing.as_text(found.fusion))
        self.result.keep("fingerprints", self.result.kept("fingerprints") | {name: edits.fingerprint(points, scan)})
        self.result.write_report(found.report)

    def _named(self, key: str, names: Sequence[str], form: str) -> list[rows.Row]:
        found = (self.result.report or {})[key]
        names = names or [""] * len(found)
        return [row | {"name": name or form.format(**row)} for row, name in zip(found, names, strict=True)]

    def _show_targets(self, regions: Segmentation | None) -> None:
        targets = self.targets
        self._replace("regions", writing.segmentation_node(regions) if regions else None, _("lesions and margins"))
        self._replace("target_table", rows.table_node(targets) if targets else None, _("target table"))
        self._replace("targets", _point_list(points_of(targets, "fixed")), _("targets on the ultrasound"))

    def _show_cores(self) -> None:
        self._replace("cores", _point_list(points_of(self.cores, "moving")), _("cores on the MRI"))

    def _replace(self, role: str, node: Node | None, name: str) -> None:
        scene = self.result.node.GetScene()
        if old := self.result.part(role):
            scene.RemoveNode(old)
        if node:
            with keeping_place_mode(scene):
                self.result.add_part(role, node, name)
            if node.IsA("vtkMRMLDisplayableNode"):
                node.CreateDefaultDisplayNodes()
                node.SetDisplayVisibility(False)


def points_of(found: Sequence[rows.Row], side: str) -> Points:
    """Where rows lie in the "fixed" or the "moving" scan; NaN for one that could not be mapped."""
    ras = np.array([row[f"{side}_ras"] or [np.nan] * 3 for row in found], float).reshape(-1, 3)
    return Points(ras, tuple(row["name"] for row in found))


def fingerprints(
    options: Mapping[str, Any], fixed: Node, moving: Node, aligners: Sequence[Node | None] = ()
) -> dict[str, list[float] | None]:
    """None for what is not given. Where one of the `aligners` has moved it or its scan, it counts in its own space."""
    given = {name: reading.sources(options.get(name)) for name in ("fixed_mask", "moving_mask")}
    given |= _by_kind(options.get("targets")) | {"cores": reading.sources(options.get("cores"))}
    found: dict[str, list[float] | None] = {}
    for name, sources in given.items():
        scan = fixed if name in ("fixed_mask", "cores") else moving
        nodes = [scan, *(reading.split(source)[0] for source in sources)]
        is_aligned = any(aligner and reading.is_under(node, aligner) for node in nodes for aligner in aligners)
        found[name] = edits.fingerprint(sources, None if is_aligned else scan) if sources else None
    return found


def _by_kind(targets: Any) -> dict[str, list[reading.Mask]]:
    found: dict[str, list[reading.Mask]] = {"lesions": [], "points": []}
    for source in reading.sources(targets):
        found["points" if reading.is_a(source, reading.MARKUPS) else "lesions"].append(source)
    return found


def _point_list(points: Points) -> Node | None:
    node = writing.fill_points(slicer.vtkMRMLMarkupsFiducialNode(), points)
    node.SetLocked(True)
    return node if node.GetNumberOfControlPoints() else None
