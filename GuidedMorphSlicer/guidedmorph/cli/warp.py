"""`guidedmorph warp`."""

from typing import Any

from guidedmorph.cli import console
from guidedmorph.warping_views import warp_views


def run(out: str, **options: Any) -> int:
    console.say(f"{warp_views(out=out, **options)}\nWritten to {out}")
    return 0
