"""The command that writes a page about a result."""

from guidedmorph.cli.arguments.shared import NewCommand


def add_commands(command: NewCommand) -> None:
    add = command("report", "write one self-contained web page about a result").add_argument
    add("result", metavar="DIR", help="a folder that register wrote")
    add("fixed", metavar="FIXED", help="the fixed scan that it was made from")
    add("moving", metavar="MOVING", help="its moving scan")
    add("--out", metavar="FILE", required=True, help="the page, such as page.html")
    for side in ("fixed", "moving"):
        add(f"--{side}-lesions", metavar="FILE", help=f"the {side} scan's lesions again, to picture each one")
    add("--names", action="store_true", help="show the names of labels and lesions, which may identify a patient")
