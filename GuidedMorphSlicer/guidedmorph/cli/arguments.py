"""The commands and their options. An option of `register` or `apply` has the name of its argument in Python."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from guidedmorph import __version__
from guidedmorph.errors import InputError
from guidedmorph.settings import CHOICES, Settings
from guidedmorph.training.purposes import PURPOSES, SIZES

_DEVICE_HELP = "auto (default), cpu, cuda or cuda:N"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}; see '{self.prog} --help'.")


def parse(arguments: Sequence[str] | None) -> dict[str, Any]:
    root = parser()
    found, left = root.parse_known_args(arguments)
    # argparse gives an optional MOVING nothing once an option follows FIXED, and leaves those scans over.
    if found.command == "register" and not found.moving and not any(word.startswith("-") for word in left):
        found.moving = left
    elif left:
        root.error(f"unrecognized arguments: {' '.join(left)}")
    return vars(found)


def parser() -> argparse.ArgumentParser:
    root = _Parser(
        prog="guidedmorph",
        description="Align two 3D scans, and check whether to trust the result.",
        epilog="Exit status: 0 for a good or review verdict, 2 for bad input, 3 for a failed verdict, 1 for a fault.",
    )
    root.add_argument("--version", action="version", version=f"guidedmorph {__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        # An abbreviation that works today would break when a similar option is added.
        return commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", allow_abbrev=False)

    demo = command("demo", "register or match made-up scans, and draw the result")
    demo.add_argument(
        "--preset", choices=("breast", "prostate", "mammography"), default="breast", help="default: %(default)s"
    )
    demo.add_argument("--out", metavar="DIR", default="guidedmorph-demo", help="default: %(default)s")
    _add_register_options(command("register", "align each moving scan with the fixed scan"))
    _add_apply_options(command("apply", "carry a volume, segmentation or point list from moving to fixed"))
    _add_outline_options(command("outline", "propose a prostate's outline from six to eight clicks on its edge"))
    _add_decisions(command)
    _add_match_options(command("match", "find a finding of one mammogram in the other view, or list likely pairs"))
    _add_warp_options(command("warp", "warp an MLO mammogram onto its CC, for research; to find a lesion, use match"))
    _add_generate_options(command("generate", "make up pairs with known deformations, to try training without data"))
    add_training_options(command("train", "train a network on the pairs that a manifest lists"))
    _add_evaluate_options(command("evaluate", "compare methods and models on a manifest's test patients"))
    return root


def _add_register_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("fixed", metavar="FIXED", help="the scan that stays: NRRD, NIfTI or MetaImage, 3D or 4D")
    add("moving", metavar="MOVING", nargs="*", help="the scan that is warped; several get a subfolder each")
    add("--out", metavar="DIR", required=True, help="the result's folder; an earlier result there is replaced")
    add("--preset", choices=CHOICES["preset"], help=f"default: {Settings.preset}")
    add("--stop-after", choices=CHOICES["stop_after"], help=f"default: {Settings.stop_after}, the last stage")
    add("--settings", metavar="FILE", help="a JSON settings file, which the other options override")
    add("--device", help=_DEVICE_HELP)

    add = command.add_argument_group("to use a trained network").add_argument
    add("--model", metavar="FILE", action="append", help="what train wrote; repeat it to add a segmentation model")
    add("--no-refine", dest="refine", action="store_false", default=None, help="only remove the network's folds")

    add = command.add_argument_group("to drive the fit").add_argument
    add("--fixed-mask", metavar="FILE", help="the organ in the fixed scan, in place of the automatic mask")
    add("--moving-mask", metavar="FILE", help="the organ in the moving scan")
    add("--fixed-guidance", metavar="FILE", help="dense tissue in the fixed scan, to guide stage 2")
    add("--moving-guidance", metavar="FILE", help="dense tissue in the moving scan")
    add("--fixed-exclusion", metavar="FILE", help="what to leave out of the comparison, such as a clip or an implant")
    add("--moving-exclusion", metavar="FILE", help="the same in the moving scan")
    add("--initial", metavar="FILE", help="a linear ITK transform to start from")
    add(
        "--drive-points",
        metavar=("FIXED", "MOVING"),
        nargs=2,
        help="two lists of points that the fit must bring together",
    )
    add("--previous", metavar="DIR", help="a result for these scans, to correct with --drive-points")

    add = command.add_argument_group("to protect and measure lesions").add_argument
    add("--fixed-lesions", metavar="FILE", help="a label map or segmentation, with one segment for each lesion")
    add("--moving-lesions", metavar="FILE", help="the same in the moving scan")
    add("--fixed-baseline", metavar="FILE", help="the fixed visit before contrast, to measure enhancement")
    add("--moving-baseline", metavar="FILE", help="the moving visit before contrast")

    add = command.add_argument_group(
        "for the preset prostate",
        "FIXED is the ultrasound and MOVING the MRI. Both masks are needed; each may be an STL.",
    ).add_argument
    add("--targets", metavar="FILE", action="append", help="points or lesions, on T2 or ADC; may be repeated")
    add("--cores", metavar="FILE", help="points of the ultrasound, to carry back to the MRI")
    add("--fixed-segments", metavar="NAME", nargs="+", help="names or values of the mask's segments that are the gland")
    add("--moving-segments", metavar="NAME", nargs="+", help="the same in the MRI's mask")
    add("--fixed-spacing", metavar="MM", type=float, nargs="+", help="the ultrasound's voxel size: one, or I J K")
    add("--fixed-orientation", metavar="XYZ", help="the way in which its axes I, J and K run, such as LPS or LAS")

    add = command.add_argument_group(
        "for series and studies", "Phases are counted from 0. Give a --moving option once for each MOVING, in order."
    ).add_argument
    add("--reference", metavar="N", type=int, help="the phase of FIXED that stays as it is")
    add("--times", metavar="S", type=float, nargs="+", help="each phase's time in seconds; in a study, FIXED's")
    add("--fixed-phases", metavar="FILE", nargs="+", help="the phases that follow FIXED in its visit")
    add("--fixed-others", metavar="FILE", nargs="+", help="that visit's other series, such as T2 and ADC")
    add("--moving-phases", metavar="FILE", nargs="*", action="append", help="the phases that follow MOVING")
    add("--moving-others", metavar="FILE", nargs="*", action="append", help="its other series, which follow the fit")
    add("--moving-times", metavar="S", type=float, nargs="*", action="append", help="its phases' times")

    add = command.add_argument_group("to carry over and to check (these never drive the fit)").add_argument
    add("--labels", metavar="FILE", action="append", help="the moving scan's labels, to warp; may be repeated")
    add("--fixed-labels", metavar="FILE", action="append", help="their partners, in the same order, for Dice and HD95")
    add("--fixed-points", metavar="FILE", help="landmarks in the fixed scan: .mrk.json, .fcsv or .csv")
    add("--moving-points", metavar="FILE", help="their partners in the moving scan")
    add("--point-space", choices=("ras", "lps"), type=str.lower, help="for point files and models that do not say")


def _add_warp_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("cc", metavar="CC", help="the view that stays: DICOM, PNG or TIFF")
    add("mlo", metavar="MLO", help="the view that is warped")
    add("--out", metavar="DIR", required=True, help="receives both views, the warped MLO, the transform and a report")
    add("--model", metavar="FILE", help="what train wrote for mammography-dense; default: the shipped model")
    add("--refine", action="store_true", help="go on optimising on this pair; the views look more alike, no more")
    add("--device", help=_DEVICE_HELP)


def _add_generate_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--out", metavar="DIR", required=True, help="receives manifest.csv, and a folder for each pair")
    add("--purpose", choices=tuple(PURPOSES), default="breast", help="default: %(default)s")
    add("--pairs", metavar="N", type=int, default=24, help="each of another patient; default: %(default)s")
    add("--size", choices=SIZES, default="small", help="of the scans; default: %(default)s")
    add("--seed", metavar="N", type=int, default=0, help="another seed gives other patients; default: %(default)s")


def add_training_options(
    command: argparse.ArgumentParser, out_help: str = "receives model.safetensors; the same command resumes there"
) -> None:
    add = command.add_argument
    add("manifest", metavar="MANIFEST", help="a CSV table with the columns patient, fixed, moving and more")
    add("--out", metavar="DIR", required=True, help=out_help)
    add("--purpose", choices=tuple(PURPOSES), help="default: what the manifest's preset says, or else breast")
    add("--size", choices=SIZES, default="small", help="small (default) suits a CPU; paper is the published size")
    add("--steps", metavar="N", type=int, help="default: the size's own")
    add("--seed", metavar="N", type=int, help="of the first weights, the order and the augmentation; default: 0")
    add("--settings", metavar="FILE", help="a TOML file that overrides the paper's settings")
    add("--set", metavar="KEY=VALUE", dest="changes", action="append", default=[], help="such as objective.alpha=2")
    add("--cache", metavar="DIR", help="prepared pairs, which runs can share; default: cache in the output folder")
    add("--device", help=_DEVICE_HELP)


def _add_evaluate_options(command: argparse.ArgumentParser) -> None:
    add_training_options(command, "receives the tables and box plots, and any models that are trained")
    add = command.add_argument_group(
        "what to compare", "The options of train, from --size to --cache, serve --folds and --ablations."
    ).add_argument
    add("--model", metavar="FILE", action="append", help="what train wrote; may be repeated")
    add("--folds", metavar="K", type=int, help="train and judge a model for each of K folds of patients")
    add("--ablations", action="store_true", help="train and judge the variants that the paper compared")
    add("--guided", action="store_true", help="give the manifest's masks to every method, needed or not")


def _add_decisions(command: Callable[[str, str], argparse.ArgumentParser]) -> None:
    for name, summary in (
        ("accept", "record that a prostate result has been reviewed and may be used"),
        ("reject", "record that a prostate result must not be used"),
        ("export", "write a prostate result's targets and glands to another folder"),
    ):
        add = command(name, summary).add_argument
        add("result", metavar="DIR", help="a folder that register wrote")
        if name == "export":
            add("--out", metavar="DIR", required=True, help="receives CSV, STL and .seg.nrrd files")


def _add_apply_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("result", metavar="DIR", help="a folder that register wrote")
    add("source", metavar="INPUT", help="a scan, label map, .seg.nrrd or point list")
    add("--out", metavar="FILE", required=True, help="its suffix picks the format")
    add("--inverse", action="store_true", help="carry it from fixed to moving instead")
    add("--kind", choices=("auto", "scan", "labels"), default="auto", help="a scan's values are blended, labels' never")
    add("--point-space", choices=("ras", "lps"), type=str.lower, help="for a point file that does not say")
    add("--device", help=_DEVICE_HELP)


def _point(text: str) -> tuple[float, float]:
    try:
        column, row = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError("give a column and a row, such as 120,340") from None
    return column, row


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
    add("--device", default="auto", help=_DEVICE_HELP)

    add = command.add_argument_group("for the quadrant and clock position, where no DICOM tag says").add_argument
    add("--side", choices=("left", "right"), type=str.lower, help="which breast it is")
    add("--cc-top", choices=("lateral", "medial"), type=str.lower, help="what lies at the CC's first row")
    add("--angle", dest="angle_deg", metavar="DEG", type=float, help="of the MLO's beam from the vertical; default: 45")

    add = command.add_argument_group("to correct the geometry").add_argument
    add("--cc-nipple", metavar="X,Y", type=_point, help="the nipple in the CC")
    add("--mlo-nipple", metavar="X,Y", type=_point, help="the nipple in the MLO")
    add("--pectoral-line", metavar="X,Y", type=_point, nargs=2, help="two points on the muscle's edge in the MLO")


def _add_outline_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("scan", metavar="SCAN", help="a T2 or a 3D ultrasound")
    add("clicks", metavar="CLICKS", help="a point list: apex, base, left, right, front, back and any corrections")
    add("--out", metavar="FILE", required=True, help="a .seg.nrrd or a label map")
    add("--modality", choices=("mri", "ultrasound"), default="mri", help="ultrasound stops at the field of view")
    add("--fixed-spacing", metavar="MM", type=float, nargs="+", help="an ultrasound's true spacing, as in register")
    add("--fixed-orientation", metavar="LPS", help="its true orientation, as in register")
    add("--point-space", choices=("ras", "lps"), type=str.lower, help="for a point file that does not say")
