"""`guidedmorph export`."""

from guidedmorph.api import load
from guidedmorph.cli import console
from guidedmorph.deciding import export_targets


def run(result: str, out: str) -> int:
    opened = load(result)
    count = len(export_targets(opened, out))
    lines = [*console.verdict(opened.report), f"Decision: {opened.report['decision']}"]
    console.say("\n".join([*lines, f"{count} files, in LPS millimetres, written to {out}"]))
    return 0
