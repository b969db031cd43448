"""`guidedmorph match`."""

import json
from pathlib import Path
from typing import Any

from guidedmorph.cli import console
from guidedmorph.errors import InputError
from guidedmorph.io.files import check_writable, is_among, replacing, suffix_among
from guidedmorph.mammography.view import Corrections, Kind, Point
from guidedmorph.matching import Answer, Mammograms

_PLANES = {"detector": "at the detector", "calibrated": "as calibrated", "unstated": "in a plane that the file omits"}


def run(
    cc: str,
    mlo: str,
    at: Point | None = None,
    from_view: Kind = "cc",
    as_json: bool = False,
    picture: str | None = None,
    cc_nipple: Point | None = None,
    mlo_nipple: Point | None = None,
    pectoral_line: list[Point] | None = None,
    **options: Any,
) -> int:
    if picture:
        _check_picture(Path(picture), [cc, mlo])
    views = Mammograms(
        cc,
        mlo,
        cc_corrections=Corrections(nipple_xy=cc_nipple),
        mlo_corrections=Corrections(nipple_xy=mlo_nipple, pectoral_line_xy=pectoral_line),
        **options,
    )
    answer = views.pairs() if at is None else views.match(at, from_view)
    answer["geometry"] = {view: views.geometry(view) for view in views.views}
    if picture:
        from guidedmorph.cli.match_picture import draw_match

        with replacing(Path(picture)) as scratch:
            draw_match(scratch, views, answer)
    if as_json:
        console.say(json.dumps(answer))
    else:
        console.say("\n".join([*(_pair_lines(answer) if at is None else _click_lines(answer)), *answer["notes"]]))
    return 0


def _check_picture(path: Path, inputs: list[str]) -> None:
    if not suffix_among(path, (".png", ".jpg", ".jpeg")) or path.is_dir():
        raise InputError("The picture must be a .png or .jpg file; give it such a name.")
    if is_among(path, inputs):
        raise InputError("The picture would replace one of the views; give it another name.")
    check_writable(path.parent, "picture")


def _click_lines(answer: Answer) -> list[str]:
    band, other = answer["band"], answer["to"].upper()
    lines = [
        f"The point lies {_distance(band['nipple_distance'])} from the nipple; "
        f"its band covers {band['share_of_breast']:.0%} of the breast in the {other}.",
        f"Candidates in the {other}:" if answer["convincing"] else f"No convincing match. The nearest in the {other}:",
    ]
    for rank, found in enumerate(answer["candidates"], 1):
        distance = _distance(found["nipple_distance"])
        lines.append(f"  {rank}. {_place(found)}  score {found['score']:.2f}, {distance} from the nipple")
    if location := answer["location"]:
        assumed = f", if the MLO's angle is {location['angle_deg']:.0f} degrees" if location["angle_assumed"] else ""
        lines.append(f"With the first: {location['text']}{assumed}.")
    elif answer["convincing"]:
        lines.append("For the quadrant and clock position, give --side and --cc-top.")
    return lines


def _pair_lines(answer: Answer) -> list[str]:
    lines = ["Likely pairs:" if answer["pairs"] else "No likely pair was found, which does not rule out a finding."]
    for rank, pair in enumerate(answer["pairs"], 1):
        location = f"  {pair['location']['text']}" if pair["location"] else ""
        lines.append(
            f"  {rank}. CC {_place(pair['cc'])}  MLO {_place(pair['mlo'])}  score {pair['score']:.2f}{location}"
        )
    return lines


def _place(candidate: Answer) -> str:
    return f"{candidate['x']:.0f},{candidate['y']:.0f}"


def _distance(distance: Answer) -> str:
    if distance["mm"] is None:
        return f"{distance['px']:.0f} px"
    return f"{distance['mm']:.0f} mm ({_PLANES[distance['plane']]})"
