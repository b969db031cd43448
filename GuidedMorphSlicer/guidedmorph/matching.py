"""The API that matches a finding between two mammograms. Its answers are plain data, ready for JSON.

Every point is a zero-based (column, row) of the file as stored.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from guidedmorph.errors import InputError
from guidedmorph.geometry.space import Array
from guidedmorph.io.files import FilePath
from guidedmorph.io.mammograms import checked_pixels, read_mammogram
from guidedmorph.io.model_file import checked, read_model
from guidedmorph.mammography import pairing
from guidedmorph.mammography.band import find_band
from guidedmorph.mammography.breast import Breast, find_breast, with_landmarks
from guidedmorph.mammography.contours import polygons_of
from guidedmorph.mammography.location import USUAL_ANGLE_DEG, locate
from guidedmorph.mammography.view import Corrections, Kind, Point, Side, View, as_point
from guidedmorph.networks.model import Model
from guidedmorph.settings import Settings

if TYPE_CHECKING:
    import SimpleITK as sitk

    from guidedmorph.mammography.matcher import Candidate, Matcher, Seen

type ViewSource = FilePath | sitk.Image | Array | View
type Answer = dict[str, Any]

SHIPPED_MODELS = {"mammography": "matcher.safetensors", "mammography-dense": "dense.safetensors"}  # by purpose
OTHER: dict[Kind, Kind] = {"cc": "mlo", "mlo": "cc"}
_SKIN_MARGIN_PX = 3  # of the canonical image: the outline can miss the faintest skin


def match(
    cc: ViewSource, mlo: ViewSource, *, at: Point | None = None, from_view: Kind = "cc", **options: Any
) -> Answer:
    """Rank the places in the other view that could be the finding `at`; with no point, list likely pairs.

    The options are those of `Mammograms`, which is faster for several clicks.
    """
    views = Mammograms(cc, mlo, **options)
    return views.pairs() if at is None else views.match(at, from_view)


def read_view(source: ViewSource, what: str = "mammogram") -> View:
    if isinstance(source, View):
        return replace(source, pixels=checked_pixels(np.asarray(source.pixels), what))
    pixels, known = read_mammogram(source, what)
    return View(pixels, **known)


def model_for(purpose: str, source: FilePath | Model | None = None) -> Model:
    """The given model, or else the one that is shipped."""
    source = source or Path(__file__).parent / "mammography" / SHIPPED_MODELS[purpose]
    model = checked(source) if isinstance(source, Model) else read_model(source)
    if model.purpose != purpose:
        raise InputError(f"The model's purpose is {model.purpose[:40]!r}; give a model for {purpose}, or none.")
    return model


class Mammograms:
    """The CC and MLO views of one breast. Only `match` and `pairs` use the network, which reads each view once.

    `side` ("left" or "right") and `cc_top` ("lateral" or "medial": what lies at the CC's first row) stand in for
    DICOM tags, and so does `angle_deg`, the MLO beam's angle from the vertical.
    """

    def __init__(
        self,
        cc: ViewSource,
        mlo: ViewSource,
        *,
        side: Side | None = None,
        cc_top: str | None = None,
        angle_deg: float | None = None,
        cc_corrections: Corrections | None = None,
        mlo_corrections: Corrections | None = None,
        model: FilePath | Model | None = None,
        device: str = "auto",
    ) -> None:
        _check_choice("side", side, (None, "left", "right"))
        _check_choice("top of the CC", cc_top, (None, "lateral", "medial"))
        if angle_deg is not None and not 20 <= angle_deg <= 80:
            raise InputError("The MLO's angle must be from 20 to 80 degrees; give the beam's angle from the vertical.")
        first, second = read_view(cc, "CC view"), read_view(mlo, "MLO view")
        pairing.check_tags(first, second)
        self.side = first.side or second.side or side
        if side and side != self.side:
            raise InputError(f"The files show the {self.side} breast, not the {side}; check them, or give no side.")
        self.views: dict[Kind, View] = {
            "cc": replace(first, top=cc_top or first.top),
            "mlo": replace(second, angle_deg=angle_deg or second.angle_deg),
        }
        self.corrections: dict[Kind, Corrections] = {
            "cc": cc_corrections or Corrections(),
            "mlo": mlo_corrections or Corrections(),
        }
        with ThreadPoolExecutor(2) as pool:
            found = pool.map(find_breast, self.views.values(), self.views, self.corrections.values())
            self.breasts: dict[Kind, Breast] = dict(zip(self.views, found, strict=True))
        is_vouched_for = bool(first.kind and second.kind) or self.corrections["mlo"].pectoral_line_xy is not None
        self.notes = pairing.check_looks(self.breasts["cc"], self.breasts["mlo"], is_vouched_for)
        if self.breasts["cc"].chest_wall != self.breasts["mlo"].chest_wall and not (first.side and second.side):
            self.notes.append("The two breasts point opposite ways; check that both views are of the same side.")
        if cc_top and first.top not in (None, cc_top):
            self.notes.append(f"The CC's tags put its {first.top} side at the top; check that it is the {cc_top}.")
        self._model, self._device = model, Settings(device=device).device
        self._matcher: Matcher | None = None
        self._readings: dict[Kind, Seen] = {}

    def correct(self, view: Kind, corrections: Corrections) -> Answer:
        """Replace all of that view's corrections, and return its new `geometry`. A refusal changes nothing."""
        _check_choice("view", view, ("cc", "mlo"))
        old = self.corrections[view]
        same_outline = np.array_equal(np.asarray(old.outline_xy), np.asarray(corrections.outline_xy))
        if same_outline and old.chest_wall == corrections.chest_wall:
            self.breasts[view] = with_landmarks(self.breasts[view], view, corrections)
        else:
            self.breasts[view] = find_breast(self.views[view], view, corrections)
            self._readings.pop(view, None)
        self.corrections[view] = corrections
        return self.geometry(view)

    def geometry(self, view: Kind) -> Answer:
        """The outline and the landmarks, under the names that `Corrections` takes, and the scale."""
        _check_choice("view", view, ("cc", "mlo"))
        breast, stored = self.breasts[view], self.views[view]
        return {
            "chest_wall": breast.chest_wall,
            "outline_xy": _listed(breast.to_file(polygons_of(breast.mask)[0][::4])),
            "nipple_xy": _listed(breast.to_file(breast.nipple_xy)),
            "pectoral_line_xy": _listed(breast.to_file(breast.pectoral_line_xy)),
            "nipple_line_end_xy": _listed(breast.to_file(breast.nipple_line_end_xy)),
            "nipple_line": self._from_nipple(view, breast.nipple_line_end_xy),
            "spacing_mm": list(stored.spacing_mm) if stored.spacing_mm else None,
        }

    def band(self, at: Point, from_view: Kind = "cc") -> Answer:
        """Where in the other view that point can lie, from geometry alone."""
        at_xy = self._inside(from_view, at)
        other = self.breasts[OTHER[from_view]]
        band = find_band(self.breasts[from_view], at_xy, other, self._scale_by_spacing(from_view))
        return {
            "polygons": [_listed(other.to_file(edge[::2])) for edge in polygons_of(band.mask) if len(edge) > 8],
            "share_of_breast": round(band.share, 3),
            "nipple_distance": self._from_nipple(from_view, at_xy),
        }

    def match(self, at: Point, from_view: Kind = "cc") -> Answer:
        """The band, and the candidates in the other view, best first. They are listed even if none convinces."""
        band = self.band(at, from_view)
        to_view = OTHER[from_view]
        at_xy = self._inside(from_view, at)
        found = self._loaded().candidates(self._read(from_view), self._read(to_view), at_xy, from_view == "cc")
        from guidedmorph.mammography.matcher import is_convincing  # after every refusal, since it loads torch

        candidates = [self._described(to_view, candidate) for candidate in found]
        for candidate, original in zip(candidates, found, strict=True):
            points = {from_view: at_xy, to_view: original.xy}
            candidate["location"] = self._location(points["cc"], points["mlo"])
        convincing = bool(found) and bool(is_convincing(found))
        return {
            "from": from_view,
            "to": to_view,
            "at": _listed(np.asarray(at, float)),
            "answer": "match" if convincing else "no convincing match",
            "convincing": convincing,
            "candidates": candidates,
            "band": band,
            "location": candidates[0]["location"] if convincing else None,
            "notes": self.notes,
        }

    def pairs(self) -> Answer:
        """The likeliest findings that show in both views, best first."""
        return {
            "pairs": [
                {
                    "cc": self._described("cc", in_cc),
                    "mlo": self._described("mlo", in_mlo),
                    "score": round(float(score), 4),
                    "location": self._location(in_cc.xy, in_mlo.xy),
                }
                for in_cc, in_mlo, score in self._loaded().pairs(self._read("cc"), self._read("mlo"))
            ],
            "notes": self.notes,
        }

    def measure(self, cc_xy: Point, mlo_xy: Point) -> Answer:
        """Two matched points' distances from the nipple, and their location, which needs the side and `cc_top`."""
        in_cc, in_mlo = self._inside("cc", cc_xy), self._inside("mlo", mlo_xy)
        return {
            "cc_nipple_distance": self._from_nipple("cc", in_cc),
            "mlo_nipple_distance": self._from_nipple("mlo", in_mlo),
            "location": self._location(in_cc, in_mlo),
        }

    def _scale_by_spacing(self, from_view: Kind) -> float | None:
        source, other = (self.views[view].spacing_mm for view in (from_view, OTHER[from_view]))
        if not source or not other:
            return None
        steps = [abs(self.breasts[view].step_xy[1]) for view in (from_view, OTHER[from_view])]
        return float(source[1] * steps[0] / (other[1] * steps[1]))

    def _location(self, cc_xy: Any, mlo_xy: Any) -> Answer | None:
        if not self.side or self.views["cc"].top not in ("lateral", "medial"):
            return None
        angle = self.views["mlo"].angle_deg
        place = locate(self.breasts["cc"], cc_xy, self.breasts["mlo"], mlo_xy, self.side, angle or USUAL_ANGLE_DEG)
        return {**asdict(place), "text": str(place), "angle_deg": angle or USUAL_ANGLE_DEG, "angle_assumed": not angle}

    def _inside(self, view: Kind, at: Point) -> Array:
        """The point in the canonical image."""
        _check_choice("view", view, ("cc", "mlo"))
        breast, (rows, columns) = self.breasts[view], self.views[view].pixels.shape
        x, y = as_point(at, "point")
        if not (-0.5 <= x <= columns - 0.5 and -0.5 <= y <= rows - 0.5):
            raise InputError(
                f"The point lies outside the {view.upper()} image, which has {columns} columns and {rows} rows; "
                "give the column and then the row, counted from 0."
            )
        at_xy = breast.from_file((x, y))
        if breast.outside_px(at_xy) > _SKIN_MARGIN_PX:
            raise InputError(
                f"The point lies outside the breast in the {view.upper()} view; "
                "choose one inside, or correct the outline."
            )
        return at_xy.clip(0, len(breast.mask) - 1)

    def _from_nipple(self, view: Kind, point_xy: Any) -> Answer:
        breast, stored = self.breasts[view], self.views[view]
        offset_px = (np.asarray(point_xy) - breast.nipple_xy) * breast.step_xy
        return {
            "px": round(float(np.linalg.norm(offset_px)), 1),
            "mm": round(float(np.linalg.norm(offset_px * stored.spacing_mm)), 1) if stored.spacing_mm else None,
            "plane": (stored.spacing_plane or "unstated") if stored.spacing_mm else None,
        }

    def _described(self, view: Kind, candidate: Candidate) -> Answer:
        breast = self.breasts[view]
        x, y = _listed(breast.to_file(candidate.xy))
        return {
            "x": x,
            "y": y,
            "score": round(float(candidate.score), 4),
            "radius_px": round(float(candidate.radius_px * np.abs(breast.step_xy).mean()), 1),
            "nipple_distance": self._from_nipple(view, candidate.xy),
        }

    def _loaded(self) -> Matcher:
        if self._matcher is None:
            model = model_for("mammography", self._model)
            from guidedmorph.mammography.matcher import Matcher
            from guidedmorph.registration.device import choose_device

            self._matcher = Matcher(model, choose_device(self._device))
        return self._matcher

    def _read(self, view: Kind) -> Seen:
        if view not in self._readings:
            self._readings[view] = self._loaded().read(self.breasts[view])
        return self._readings[view]._replace(breast=self.breasts[view])  # its landmarks may have been corrected


def _check_choice(what: str, value: object, choices: tuple[str | None, ...]) -> None:
    if value not in choices:
        raise InputError(f"The {what} cannot be {value!r}; give {' or '.join(filter(None, choices))}.")


def _listed(points_xy: Array) -> Any:
    return points_xy.round(2).tolist()
