"""The command that registers every pair of a manifest."""

from guidedmorph.cli.arguments.pairs import add_fit_options
from guidedmorph.cli.arguments.shared import NewCommand


def add_commands(command: NewCommand) -> None:
    batch = command("batch", "register every pair of a manifest, skipping those that are done")
    add = batch.add_argument
    add("manifest", metavar="MANIFEST", help="a table with id, fixed, moving and any other option of register")
    add("--out", metavar="DIR", required=True, help="gets results.csv, cohort.html and a folder for each row")
    add("--dry-run", action="store_true", help="only check every row and estimate the disk space")
    add("--workers", metavar="N", type=int, help="pairs at once; default: one to a GPU, or to a core if there is none")
    add("--scheduler", metavar="ADDRESS", help="use an existing Dask cluster: its address or its scheduler file")
    add("--time-limit", metavar="MINUTES", type=float, default=60, help="for each row; default: %(default)s")
    add("--point-space", choices=("ras", "lps"), type=str.lower, help="for point files and models that do not say")
    add_fit_options(batch)
