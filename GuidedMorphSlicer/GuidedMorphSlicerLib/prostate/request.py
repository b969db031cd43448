"""What a registration under the preset prostate needs besides that of any pair."""

import os
from typing import Any

from guidedmorph.errors import InputError
from guidedmorph.io.settings_file import read_settings
from guidedmorph.presets import PRESETS
from GuidedMorphSlicerLib import reading
from GuidedMorphSlicerLib.prostate import geometry
from GuidedMorphSlicerLib.prostate.fusion import GlandResult, fingerprints
from GuidedMorphSlicerLib.results import Result
from GuidedMorphSlicerLib.vtk_bridge import Node

_SCANS = {"fixed": "ultrasound", "moving": "MRI"}
_SEGMENTS = ("fixed_segments", "moving_segments")


def is_for_glands(options: dict[str, Any]) -> bool:
    """Whether the options of `Logic.start` come to a preset that fits outlines."""
    settings, previous = options["settings"], options["previous"]
    if isinstance(settings, str | os.PathLike):
        settings = read_settings(settings)
    earlier = Result(previous).settings["preset"] if previous else ""
    preset = PRESETS.get(options["preset"] or getattr(settings, "preset", earlier))
    return bool(preset and preset.fits_outlines)


class GlandRequest:
    """`fixed` and `options` are what to register: where the geometry is corrected, copies that are in no scene yet."""

    def __init__(self, fixed: Node, moving: Node, options: dict[str, Any]) -> None:
        for side, node in zip(_SCANS, (fixed, moving), strict=True):
            reading.require(node, _SCANS[side], reading.VOLUME)
        lacking = [name for side, name in _SCANS.items() if options[f"{side}_mask"] is None]
        if lacking and not (options["model"] and len(lacking) == len(_SCANS)):
            raise InputError(
                f"The gland is not outlined on the {' or the '.join(lacking)}; make an outline with outline_gland "
                "or in Segment Editor, and give the two as fixed_mask and moving_mask."
            )
        self.fixed, self.options, self._corrected = fixed, _with_kept(options, fixed, moving), None
        stated = {name: self.options.pop(f"fixed_{name}") for name in ("spacing", "orientation")}
        if unknown := [name for name in geometry.missing(fixed) if stated[name] is None]:
            raise InputError(
                f"The ultrasound seems to lack its {' and '.join(unknown)}; "
                f"give {' and '.join(f'fixed_{name}' for name in unknown)}, even if only to confirm what it has."
            )
        is_stated = any(value is not None for value in stated.values())
        if is_stated and (matrix_ras := geometry.stated_ras(fixed, *stated.values())) is not None:
            self._corrected = corrected = geometry.Corrected(fixed, matrix_ras)
            self.fixed = corrected.scan
            for name, given in self.options.items():
                if name.startswith(("fixed", "cores")):
                    self.options[name] = corrected.of(given)
                elif name == "drive_points" and (lists := reading.listed(given)):
                    self.options[name] = [corrected.of(lists[0]), *lists[1:]]

    def note_inputs(self, moving: Node) -> None:
        """Call it once they have been read, which refuses those of the wrong kind."""
        self._fingerprints = fingerprints(self.options, self.fixed, moving)

    def in_scene(self, node: Node) -> Node:
        """The node itself, or the one of which it is a copy."""
        copies = self._corrected.copies if self._corrected else {}
        return next((source for source, copy in copies.items() if copy is node), node)

    def add_copies(self) -> None:
        if self._corrected:
            self._corrected.add()

    def add_targets(self, result: Result, answer: dict[str, Any]) -> None:
        result.keep("segments", {name: self.options[name] for name in _SEGMENTS})
        GlandResult.add(result, answer, self._fingerprints)


def _with_kept(options: dict[str, Any], fixed: Node, moving: Node) -> dict[str, Any]:
    """A rerun keeps the earlier result's targets, cores and choice of segments, unless it is given others."""
    if not options["previous"]:
        return dict(options)
    earlier = Result(options["previous"])
    inputs, kept = earlier.inputs, {}
    for name, is_same in (("targets", earlier.moving is moving), ("cores", earlier.fixed is fixed)):
        kept[name] = inputs.get(name) if is_same else None
    for name, chosen in (earlier.kept("segments") or {}).items():
        mask = name.replace("segments", "mask")
        kept[name] = chosen if inputs.get(mask) == options[mask] else None
    return options | {name: given for name, given in kept.items() if options[name] is None}
