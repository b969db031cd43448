"""What the commands' options have in common."""

import argparse
from collections.abc import Callable

DEVICE_HELP = "auto (default), cpu, cuda or cuda:N"

type NewCommand = Callable[[str, str], argparse.ArgumentParser]
"""Adds a command, from its name and its summary."""
