"""`guidedmorph accept`."""

from guidedmorph.cli import console
from guidedmorph.deciding import decide


def run(result: str) -> int:
    console.say("\n".join([*console.verdict(decide(result, "accepted").report), "Accepted"]))
    return 0
