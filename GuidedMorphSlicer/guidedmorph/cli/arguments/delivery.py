"""The commands that hand a result on."""

from guidedmorph.cli.arguments.shared import NewCommand


def add_commands(command: NewCommand) -> None:
    for name, summary in (
        ("accept", "record that a prostate result has been reviewed and may be used"),
        ("reject", "record that a prostate result must not be used"),
        ("export", "write a prostate result's targets and glands to another folder"),
    ):
        add = command(name, summary).add_argument
        add("result", metavar="DIR", help="a folder that register wrote")
        if name == "export":
            add("--out", metavar="DIR", required=True, help="receives CSV, STL and .seg.nrrd files")
