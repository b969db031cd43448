"""The command that says what a path holds."""

from guidedmorph.cli.arguments.shared import NewCommand


def add_commands(command: NewCommand) -> None:
    pass
