"""The commands that register scans and use the result."""

import argparse

from guidedmorph.cli.arguments.shared import DEVICE_HELP, NewCommand
from guidedmorph.settings import CHOICES, USUAL_OUTPUTS, Settings


def add_commands(command: NewCommand) -> None:
    demo = command("demo", "register or match made-up scans, and draw the result")
    demo.add_argument(
        "--preset", choices=("breast", "prostate", "mammography"), default="breast", help="default: %(default)s"
    )
    demo.add_argument("--out", metavar="DIR", default="guidedmorph-demo", help="default: %(default)s")
    _add_register_options(command("register", "align each moving scan with the fixed scan"))
    _add_apply_options(command("apply", "carry a volume, segmentation or point list from moving to fixed"))
    _add_outline_options(command("outline", "propose a prostate's outline from six to eight clicks on its edge"))


def add_fit_options(command: argparse.ArgumentParser) -> None:
    """Those that register and batch share."""
    add = command.add_argument
    add("--preset", choices=CHOICES["preset"], help=f"default: {Settings.preset}")
    add("--stop-after", choices=CHOICES["stop_after"], help=f"default: {Settings.stop_after}, the last stage")
    add("--settings", metavar="FILE", help="a JSON settings file, which the other options override")
    add("--device", help=DEVICE_HELP)
    add("--outputs", metavar="NAME", nargs="+", help=f"optional files, or none; default: {' '.join(USUAL_OUTPUTS)}")
    add("--html", action="store_true", help="also write report.html, a page with the verdict and overlays")

    add = command.add_argument_group("to use a trained network").add_argument
    add("--model", metavar="FILE", action="append", help="what train wrote; repeat it to add a segmentation model")
    add("--no-refine", dest="refine", action="store_false", default=None, help="only remove the network's folds")


def _add_register_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("fixed", metavar="FIXED", help="the scan that stays: DICOM, NRRD, NIfTI or MetaImage, 3D or 4D")
    add("moving", metavar="MOVING", nargs="*", help="the scan that is warped; several get a subfolder each")
    add("--out", metavar="DIR", required=True, help="the result's folder; an earlier result there is replaced")
    add_fit_options(command)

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


def _add_apply_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("result", metavar="DIR", help="a folder that register wrote")
    add("source", metavar="INPUT", help="a scan, label map, .seg.nrrd or point list")
    add("--out", metavar="FILE", required=True, help="its suffix picks the format")
    add("--inverse", action="store_true", help="carry it from fixed to moving instead")
    add("--kind", choices=("auto", "scan", "labels"), default="auto", help="a scan's values are blended, labels' never")
    add("--point-space", choices=("ras", "lps"), type=str.lower, help="for a point file that does not say")
    add("--device", help=DEVICE_HELP)


def _add_outline_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("scan", metavar="SCAN", help="a T2 or a 3D ultrasound")
    add("clicks", metavar="CLICKS", help="a point list: apex, base, left, right, front, back and any corrections")
    add("--out", metavar="FILE", required=True, help="a .seg.nrrd or a label map")
    add("--modality", choices=("mri", "ultrasound"), default="mri", help="ultrasound stops at the field of view")
    add("--fixed-spacing", metavar="MM", type=float, nargs="+", help="an ultrasound's true spacing, as in register")
    add("--fixed-orientation", metavar="LPS", help="its true orientation, as in register")
    add("--point-space", choices=("ras", "lps"), type=str.lower, help="for a point file that does not say")
