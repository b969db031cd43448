"""The command that registers every pair of a manifest."""

from guidedmorph.cli.arguments.shared import NewCommand


def add_commands(command: NewCommand) -> None:
    pass
