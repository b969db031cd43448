"""The commands and their options. An option of `register` or `apply` has the name of its argument in Python."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from guidedmorph import __version__
from guidedmorph.cli.arguments import cohorts, delivery, inspecting, mammograms, models, pairs, reports
from guidedmorph.errors import InputError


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

    for family in (pairs, inspecting, reports, delivery, cohorts, mammograms, models):
        family.add_commands(command)
    return root
