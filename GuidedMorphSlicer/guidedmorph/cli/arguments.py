"""The commands and their options. An option of `register` or `apply` has the name of its argument in Python."""

import argparse
from typing import NoReturn

from guidedmorph import __version__
from guidedmorph.errors import InputError
from guidedmorph.settings import CHOICES, Settings

_DEVICE_HELP = "auto (default), cpu, cuda or cuda:N"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}; see '{self.prog} --help'.")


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

    demo = command("demo", "register a made-up breast, and draw it before and after")
    demo.add_argument("--out", metavar="DIR", default="guidedmorph-demo", help="default: %(default)s")
    _add_register_options(command("register", "align each moving scan with the fixed scan"))
    _add_apply_options(command("apply", "carry a volume, segmentation or point list from moving to fixed"))
    return root


def _add_register_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("fixed", metavar="FIXED", help="the scan that stays: NRRD, NIfTI or MetaImage")
    add("moving", metavar="MOVING", nargs="+", help="the scan that is warped; several get a subfolder each")
    add("--out", metavar="DIR", required=True, help="the result's folder; an earlier result there is replaced")
    add("--preset", choices=CHOICES["preset"], help=f"default: {Settings.preset}")
    add("--stop-after", choices=CHOICES["stop_after"], help=f"default: {Settings.stop_after}, the last stage")
    add("--settings", metavar="FILE", help="a JSON settings file, which the other options override")
    add("--device", help=_DEVICE_HELP)

    add = command.add_argument_group("to drive the fit").add_argument
    add("--fixed-mask", metavar="FILE", help="the organ in the fixed scan, in place of the automatic mask")
    add("--moving-mask", metavar="FILE", help="the organ in the moving scan")
    add("--fixed-guidance", metavar="FILE", help="dense tissue in the fixed scan, to guide stage 2")
    add("--moving-guidance", metavar="FILE", help="dense tissue in the moving scan")
    add("--initial", metavar="FILE", help="a linear ITK transform to start from")

    add = command.add_argument_group("to carry over and to check (these never drive the fit)").add_argument
    add("--labels", metavar="FILE", action="append", help="the moving scan's labels, to warp; may be repeated")
    add("--fixed-labels", metavar="FILE", action="append", help="their partners, in the same order, for Dice and HD95")
    add("--fixed-points", metavar="FILE", help="landmarks in the fixed scan: .mrk.json, .fcsv or .csv")
    add("--moving-points", metavar="FILE", help="their partners in the moving scan")
    add("--point-space", choices=("ras", "lps"), type=str.lower, help="for point files that do not say")


def _add_apply_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("result", metavar="DIR", help="a folder that register wrote")
    add("source", metavar="INPUT", help="a scan, label map, .seg.nrrd or point list")
    add("--out", metavar="FILE", required=True, help="its suffix picks the format")
    add("--inverse", action="store_true", help="carry it from fixed to moving instead")
    add("--kind", choices=("auto", "scan", "labels"), default="auto", help="a scan's values are blended, labels' never")
    add("--point-space", choices=("ras", "lps"), type=str.lower, help="for a point file that does not say")
    add("--device", help=_DEVICE_HELP)
