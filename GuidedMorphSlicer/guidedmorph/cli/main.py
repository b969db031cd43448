"""Running a command, and the status that it ends with."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from guidedmorph.cli import console
from guidedmorph.cli.arguments import parse
from guidedmorph.errors import InputError
from guidedmorph.threads import spare_the_cores

BAD_INPUT = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status. A fault of ours is raised, so Python prints it and exits with 1."""
    try:
        options = parse(arguments)
        spare_the_cores()
        command = import_module(f"guidedmorph.cli.{options.pop('command')}")
        return int(command.run(**options))
    except InputError as error:
        console.note(str(error))
        return BAD_INPUT
    except KeyboardInterrupt:
        console.note("Interrupted.")
        return INTERRUPTED
    except RuntimeError as error:
        torch = sys.modules.get("torch")
        if not (torch and isinstance(error, torch.cuda.OutOfMemoryError)):
            raise
        console.note("The GPU ran out of memory; close other programs that use it, or add --device cpu.")
        return BAD_INPUT


def run() -> NoReturn:
    """The entry point of a process that does nothing else."""
    # Importing torch makes so many objects that collecting among them, and freeing them at exit, takes longer
    # than a stage of the fit. Every file is closed by the time that `main` returns.
    gc.set_threshold(500_000)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a path may hold letters that a pipe's encoding lacks
    status = main()
    for stream in (sys.stdout, sys.stderr):
        with suppress(BrokenPipeError):
            stream.flush()
    os._exit(status)
