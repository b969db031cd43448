"""The command that says what a path holds."""

from guidedmorph.cli.arguments.shared import NewCommand


def add_commands(command: NewCommand) -> None:
    add = command("inspect", "say what a file or folder holds, and how to choose among its series").add_argument
    add("path", metavar="PATH", help="DICOM, an image, points, a transform, a result folder or a model")
    add("--json", dest="as_json", action="store_true", help="print it as JSON")
    add("--names", action="store_true", help="print the segments' names too, which may identify a patient")
