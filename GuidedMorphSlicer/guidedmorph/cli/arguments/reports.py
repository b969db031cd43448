"""The command that writes a page about a result."""

from guidedmorph.cli.arguments.shared import NewCommand


def add_commands(command: NewCommand) -> None:
    pass
