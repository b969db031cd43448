"""`guidedmorph reject`."""

from guidedmorph.cli import console
from guidedmorph.deciding import decide


def run(result: str) -> int:
    decide(result, "rejected")
    console.say("Rejected. Its folder no longer holds targets or glands for other programs.")
    return 0
