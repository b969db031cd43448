"""`guidedmorph report`."""

from typing import Any

from guidedmorph.cli import console
from guidedmorph.reporting.api import write_page


def run(**options: Any) -> int:
    console.say(f"Written to {write_page(**options)}")
    return 0
