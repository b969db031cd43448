"""The progress of generating and training, on standard error."""

import sys
from time import monotonic

from guidedmorph.cli import console
from guidedmorph.training.news import News

_COUNTED = {"generated": "Making pair", "prepared": "Preparing pair", "step": "Step"}


class TrainingProgress:
    def __init__(self) -> None:
        self._firsts: dict[str, tuple[float, int]] = {}  # when each count was first heard of, and at what
        self._shown_at = monotonic()

    def __call__(self, news: News) -> None:
        if news.kind in _COUNTED:
            self._count(news)
        elif news.kind == "split":
            self._firsts.pop("step", None)
            console.note(f"Patients: {listed(news.figures)}")
        elif news.kind == "set-aside":
            console.note(f"The folder held a run with other settings or data, which is now in {news.folder}")
        elif news.kind == "resumed":
            console.note(
                "This run has finished already" if news.count == news.total else f"Resuming at step {news.count}"
            )
        else:
            kept = " (best so far)" if news.kind == "best" else ""
            console.note(f"Validation at step {news.count} of {news.total}: {listed(news.figures)}{kept}")

    def _count(self, news: News) -> None:
        now = monotonic()
        began, first = self._firsts.setdefault(news.kind, (now, news.count))
        if news.count > first and now - self._shown_at > (0.2 if sys.stderr.isatty() else 10):
            minutes, seconds = divmod(round((now - began) / (news.count - first) * (news.total - news.count)), 60)
            loss = f", loss {news.figures['loss']:.4g}" if news.figures else ""
            console.show_line(f"{_COUNTED[news.kind]} {news.count} of {news.total}{loss}, {minutes}:{seconds:02} left")
            self._shown_at = now


def listed(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
