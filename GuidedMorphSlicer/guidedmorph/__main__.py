"""`python -m guidedmorph`."""

from guidedmorph.cli.main import run

run()
