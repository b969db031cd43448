"""What the commands print: results on standard output, progress and refusals on standard error."""

import sys
from contextlib import suppress
from typing import Any

from guidedmorph.cli.tables import fusion_lines, lesion_lines

_CLEAR_LINE = "\r" + " " * 64 + "\r"
_ACTIVITIES = {
    "mask": "Finding the region to fit",
    "start": "Finding a start",
    "rigid": "Rigid fit",
    "affine": "Affine fit",
    "stage1": "Stage 1",
    "stage2": "Stage 2",
    "inverse": "Inverting",
    "compare": "Comparing the aligned scans",
    "warp": "Warping",
    "check": "Checking",
    "write": "Writing",
}


def show_progress(step: str, done: float) -> None:
    if step != "read":  # so that a refusal stands alone
        show_line(f"[{done:4.0%}] {_ACTIVITIES.get(step, step)}")


def show_line(line: str) -> None:
    """It is rewritten on a terminal, and added in a log."""
    with suppress(BrokenPipeError):
        sys.stderr.write(_CLEAR_LINE + line if sys.stderr.isatty() else line + "\n")
        sys.stderr.flush()


def note(text: str) -> None:
    _clear_progress()
    print(text, file=sys.stderr)


def say(text: str) -> None:
    _clear_progress()
    with suppress(BrokenPipeError):
        print(text, flush=True)


def summary(report: dict[str, Any]) -> str:
    """The verdict, its reasons, and the checks that the user asked for."""
    return "\n".join([*verdict(report), *checks(report)])


def verdict(report: dict[str, Any]) -> list[str]:
    return [f"Verdict: {report['verdict']}", *(f"  {reason}" for reason in report["reasons"])]


def checks(report: dict[str, Any]) -> list[str]:
    lines = []
    if errors := report.get("tre_mm"):
        before, after = (_shown((errors[when] or {}).get("mean")) for when in ("before", "after"))
        if rigid := report.get("rigid_tre_mm"):
            axes = ", ".join(f"{name.upper()} {_shown(on['mean'])}" for name, on in errors["after_by_axis"].items())
            lines.append(f"Mean landmark error: {_shown(rigid['mean'])} mm rigid, {after} mm after (by axis {axes})")
        else:
            lines.append(f"Mean landmark error: {before} mm before, {after} mm after")
    dice = []
    for when in ("before", "after"):
        scores = [row[when]["dice"] for row in report.get("labels", ()) if row[when] and row[when]["dice"] is not None]
        if scores:
            dice.append(f"{sum(scores) / len(scores):.2f} {when}")
    if dice:
        lines.append(f"Mean Dice: {', '.join(dice)}")
    if "gland_agreement" in report:
        lines += fusion_lines(report)
    return lines + lesion_lines(report.get("lesions") or [])


def _shown(figure: float | None) -> str:
    return "unknown" if figure is None else f"{figure:.2f}"


def _clear_progress() -> None:
    if sys.stderr.isatty():
        print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
