"""The commands for CC and MLO mammograms."""

import argparse

from guidedmorph.cli.arguments.shared import DEVICE_HELP, NewCommand


def add_commands(command: NewCommand) -> None:
    _add_match_options(command("match", "find a finding of one mammogram in the other view, or list likely pairs"))
    _add_warp_options(command("warp", "warp an MLO mammogram onto its CC, for research; to find a lesion, use match"))


def _add_match_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("cc", metavar="CC", help="the craniocaudal view: DICOM, PNG or TIFF")
    add("mlo", metavar="MLO", help="the mediolateral oblique view of the same breast")
    add("--at", metavar="X,Y", type=_point, help="the finding's column and row in the file, counted from 0")
    add(
        "--from", dest="from_view", choices=("cc", "mlo"), type=str.lower, default="cc", help="--at's view; default: cc"
    )
    add("--json", dest="as_json", action="store_true", help="print the whole answer as JSON")
    add("--picture", metavar="FILE", help="a .png or .jpg of both views, with the band and the candidates")
    add("--model", metavar="FILE", help="what train wrote, in place of the shipped matcher")
    add("--device", default="auto", help=DEVICE_HELP)

    add = command.add_argument_group("for the quadrant and clock position, where no DICOM tag says").add_argument
    add("--side", choices=("left", "right"), type=str.lower, help="which breast it is")
    add("--cc-top", choices=("lateral", "medial"), type=str.lower, help="what lies at the CC's first row")
    add("--angle", dest="angle_deg", metavar="DEG", type=float, help="of the MLO's beam from the vertical; default: 45")

    add = command.add_argument_group("to correct the geometry").add_argument
    add("--cc-nipple", metavar="X,Y", type=_point, help="the nipple in the CC")
    add("--mlo-nipple", metavar="X,Y", type=_point, help="the nipple in the MLO")
    add("--pectoral-line", metavar="X,Y", type=_point, nargs=2, help="two points on the muscle's edge in the MLO")


def _add_warp_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("cc", metavar="CC", help="the view that stays: DICOM, PNG or TIFF")
    add("mlo", metavar="MLO", help="the view that is warped")
    add("--out", metavar="DIR", required=True, help="receives both views, the warped MLO, the transform and a report")
    add("--model", metavar="FILE", help="what train wrote for mammography-dense; default: the shipped model")
    add("--refine", action="store_true", help="go on optimising on this pair; the views look more alike, no more")
    add("--device", help=DEVICE_HELP)


def _point(text: str) -> tuple[float, float]:
    try:
        column, row = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError("give a column and a row, such as 120,340") from None
    return column, row
