"""A result's pictures: three planes through the organ, and through each lesion or target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from guidedmorph.geometry.masks import voxels_ras
from guidedmorph.geometry.space import Array, apply_matrix
from guidedmorph.geometry.volume import Volume
from guidedmorph.presets import PRESETS
from guidedmorph.quality.figures import Figures
from guidedmorph.reporting import colours, framing
from guidedmorph.reporting.planes import NAMES, Plane, outlines, read
from guidedmorph.result import Result

_BODY_PIXELS, _GLAND_PIXELS, _TARGET_PIXELS, _LESION_PIXELS = 400, 200, 160, 112
_BEYOND_GLAND_MM, _BEYOND_LESION_MM = 8.0, 20.0
_SCALES_MM = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)

type Lines = dict[str, str]
"""For each kind of outline, an SVG path in pixels."""


@dataclass(frozen=True)
class Picture:
    pixels: Array
    lines: Lines


@dataclass(frozen=True)
class View:
    """The pictures of one plane."""

    plane: Plane
    crossing_xy: Array  # where the other two planes cut it
    pictures: dict[str, Picture]

    @property
    def scale_mm(self) -> float:
        return max((mm for mm in _SCALES_MM if mm <= self.plane.grid.extent_mm[0] / 4), default=_SCALES_MM[0])


class Scans:
    """A result with its two scans, ready to be cut."""

    def __init__(self, result: Result, fixed: Volume, moving: Volume) -> None:
        self.result, self.forward = result, result.registration.forward
        self.preset = PRESETS[result.report["settings"]["preset"]]
        self.is_inverted = bool(result.report.get("match", {}).get("inverted_contrast"))
        self.fixed, self.tissue_ras = framing.windowed(fixed)
        self.moving, _ = framing.windowed(moving)
        both = framing.paired(self.fixed, self.moving, self.tissue_ras, self.forward)
        # Either of two phases may be the one with more contrast, and uptake should look bright.
        is_brighter = self.moving.stored(both[1]).sum() > self.fixed.stored(both[0]).sum()
        self.is_moving_first = self.preset.is_one_sitting and bool(is_brighter)
        if not result.fusion and not self.is_inverted:
            self.moving = framing.matched(self.moving, both)
        # An ultrasound's coordinates have nothing to do with the MRI's, so there the rigid fit stands for before.
        self.before_ras = result.fusion.rigid_ras if result.fusion else np.eye(4)

    @cached_property
    def unmatched(self) -> Volume | None:
        marked = self.result.unmatched.layers[0] if self.result.unmatched else None
        return Volume(marked.values != 0, marked.grid) if marked and marked.values.any() else None

    @cached_property
    def organ(self) -> tuple[Array, Array]:
        """A point in it, and a box round it."""
        fusion = self.result.fusion
        if fusion and fusion.fixed_gland:
            glands = [gland for gland in (fusion.fixed_gland, fusion.carried_gland) if gland]
            corners_ras = np.vstack([gland.grid.corners_ras for gland in glands])
            return fusion.fixed_gland.grid.centre_ras, framing.box_round(corners_ras, _BEYOND_GLAND_MM)
        is_breast = self.preset.finds_breast
        centre_ras = framing.breast_centre_ras(self.tissue_ras) if is_breast else np.median(self.tissue_ras, axis=0)
        return centre_ras, framing.body_box(self.tissue_ras, self.forward.grid)


class Cut:
    """Both scans on one plane of the fixed scan."""

    def __init__(self, scans: Scans, plane: Plane, point_ras: Array) -> None:
        self.scans, self.plane, self.point_ras = scans, plane, point_ras
        self.after_ras, self.determinants = plane.mapped(scans.forward)
        self.fixed, self.after = scans.fixed.at(plane.points_ras), scans.moving.at(self.after_ras)
        self.white = 1.0

    @cached_property
    def before_ras(self) -> Array:
        return apply_matrix(self.scans.before_ras, self.plane.points_ras)

    @cached_property
    def before(self) -> Array:
        return self.scans.moving.at(self.before_ras)

    def grey(self, brightness: Array) -> Array:
        return colours.grey(brightness / self.white)

    def overlay(self, moving: Array) -> Array:
        return colours.overlay(self.fixed / self.white, moving / self.white)

    def subtraction(self, moving: Array) -> Array:
        """Phases share a scale, and their difference is the uptake. Visits are subtracted at matched gains."""
        ours, theirs = self.scans.fixed, self.scans.moving
        if self.scans.preset.is_one_sitting:
            difference = (ours.stored(self.fixed) - theirs.stored(moving)) / max(ours.span, theirs.span)
        else:
            difference = self.fixed - moving
        return colours.subtraction((-difference if self.scans.is_moving_first else difference) / self.white)

    def path(self, mask: Volume | None, points_ras: Array | None = None) -> str:
        """Of a mask in the fixed scan, or of one in the moving scan at the given points."""
        lines = outlines(mask, self.plane.points_ras if points_ras is None else points_ras) if mask else []
        return "".join("M" + " ".join(f"{value:.1f}" for value in line.ravel().tolist()) + "Z" for line in lines)

    def maps(self, lines: Lines) -> dict[str, Picture]:
        found = {}
        if self.scans.forward.field:
            found["jacobian"] = Picture(colours.jacobian(self.determinants, self.fixed), lines)
        if doubt := self.scans.result.doubt:
            found["doubt"] = Picture(colours.doubt(read(doubt, self.plane.points_ras), self.fixed), {})
        return found

    def view(self, pictures: dict[str, Picture]) -> View:
        return View(self.plane, self.plane.to_xy(self.point_ras), pictures)


def cuts(scans: Scans, point_ras: Array, box_ras: Array, pixels: int, names: Sequence[str] = NAMES) -> list[Cut]:
    """At one scale and one window, which is widened where a bright lesion would burn out."""
    pixel_mm = float(np.ptp(box_ras, axis=0).max()) / pixels
    found = [Cut(scans, Plane.through(name, point_ras, box_ras, pixel_mm), point_ras) for name in names]
    seen = np.concatenate([values[::2, ::2].ravel() for cut in found for values in (cut.fixed, cut.after)])
    white = max(1.0, float(np.percentile(np.nan_to_num(seen), 99.7)))
    for cut in found:
        cut.white = white
    return found


def body_views(scans: Scans) -> list[View]:
    views = []
    for cut in cuts(scans, *scans.organ, _BODY_PIXELS):
        lines = {"unmatched": cut.path(scans.unmatched)}
        pictures = {"before": Picture(cut.overlay(cut.before), {}), "after": Picture(cut.overlay(cut.after), lines)}
        if not scans.is_inverted:
            pictures["subtracted_before"] = Picture(cut.subtraction(cut.before), {})
            pictures["subtracted_after"] = Picture(cut.subtraction(cut.after), {})
        views.append(cut.view(pictures | cut.maps({})))
    return views


def lesion_views(scans: Scans, current: Volume | None, prior: Volume | None) -> list[View]:
    """Through the current outline, or else through the place of the prior one."""
    parts = [voxels_ras(current, 500)] if current else []
    parts += [scans.result.registration.inverse(voxels_ras(prior, 500))] if prior else []
    # The centre of a ring or of several parts may lie outside the lesion.
    point_ras = parts[0][np.linalg.norm(parts[0] - parts[0].mean(0), axis=1).argmin()]
    views = []
    for cut in cuts(scans, point_ras, framing.cube_round(np.vstack(parts), _BEYOND_LESION_MM), _LESION_PIXELS):
        own, carried = {"fixed": cut.path(current)}, {"moving": cut.path(prior, cut.after_ras)}
        pictures = {
            "fixed": Picture(cut.grey(cut.fixed), own),
            "moving": Picture(cut.grey(cut.after), carried),
            "before": Picture(cut.overlay(cut.before), {}),
            "after": Picture(cut.overlay(cut.after), own | carried),
        }
        views.append(cut.view(pictures))
    return views


def largest_unmatched(scans: Scans) -> Volume | None:
    """A lesion that came or went need not lie on the organ's planes."""
    if not scans.unmatched:
        return None
    from scipy import ndimage

    parts, _ = ndimage.label(scans.unmatched.values, np.ones((3, 3, 3)))
    return Volume(parts == np.bincount(parts[parts > 0]).argmax(), scans.unmatched.grid)


def gland_views(scans: Scans) -> list[View]:
    fusion = scans.result.fusion
    assert fusion
    views = []
    centre_ras, box_ras = scans.organ
    for cut in cuts(scans, centre_ras, framing.cube_round(box_ras), _GLAND_PIXELS):
        own, ultrasound = {"fixed": cut.path(fusion.fixed_gland)}, cut.grey(cut.fixed)
        both = own | {"moving": cut.path(fusion.moving_gland, cut.after_ras)}
        pictures = {
            "before": Picture(ultrasound, own | {"moving": cut.path(fusion.moving_gland, cut.before_ras)}),
            "after": Picture(ultrasound, both),
            "moving": Picture(cut.grey(cut.after), both),
            "overlay": Picture(cut.overlay(cut.after), {}),
        }
        views.append(cut.view(pictures | cut.maps(own)))
    return views


def target_views(scans: Scans, row: Figures) -> list[View]:
    """The whole gland, on the planes through one target that could be mapped."""
    from guidedmorph.targets.regions import target_regions

    fusion = scans.result.fusion
    assert fusion
    target, point_ras = fusion.targets[row["number"] - 1], np.array(row["fixed_ras"])
    regions = target_regions(scans.forward.grid, replace(fusion, targets=(target,)), [row])
    box_ras = framing.box_round(np.vstack([scans.organ[1], point_ras, *(r.mask.grid.corners_ras for r in regions)]))
    views = []
    for cut in cuts(scans, point_ras, box_ras, _TARGET_PIXELS):
        x, y = cut.plane.to_xy(point_ras)
        lines = {
            "fixed": cut.path(fusion.fixed_gland),
            "margin": cut.path(regions[-1].mask if row["margin_mm"] else None),
            "target": cut.path(target.fixed_lesion) or f"M{x - 2:.1f} {y:.1f}h4m-2 -2v4",
        }
        pictures = {"fixed": Picture(cut.grey(cut.fixed), lines), "moving": Picture(cut.grey(cut.after), lines)}
        views.append(cut.view(pictures))
    return views
