"""The commands that hand a result on."""

from guidedmorph.cli.arguments.shared import NewCommand


def add_commands(command: NewCommand) -> None:
    for name, summary in (
        ("accept", "record that a prostate result has been reviewed and may be used"),
        ("reject", "record that a prostate result must not be used"),
        ("export", "write a result for a hospital's archive, or a prostate result's targets and glands"),
    ):
        add = command(name, summary).add_argument
        add("result", metavar="DIR", help="a folder that register wrote")
        if name == "export":
            add("--out", metavar="DIR", required=True, help="receives DICOM, or else CSV, STL and .seg.nrrd files")
            add(
                "--dicom",
                metavar="SCAN",
                nargs="+",
                help="write DICOM; give the fixed and then the moving scan's DICOM, or one folder that holds both",
            )
            add("--only", nargs="+", choices=("images", "seg", "rtstruct"), help="default: all that the result holds")
            add(
                "--same-patient",
                action="store_true",
                help="confirm that the scans are of one patient, though their tags differ or cannot show it",
            )
