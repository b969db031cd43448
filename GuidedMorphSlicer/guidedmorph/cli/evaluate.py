"""`guidedmorph evaluate`."""

from typing import Any

from guidedmorph.cli import console
from guidedmorph.cli.outcome import FAILED
from guidedmorph.cli.training_progress import TrainingProgress
from guidedmorph.errors import DivergedError, InputError
from guidedmorph.training.evaluation.api import ablate, cross_validate, evaluate
from guidedmorph.training.news import News

_OF_TRAINING: dict[str, Any] = {"size": "small", "changes": [], **dict.fromkeys(("steps", "seed", "settings", "cache"))}


def run(manifest: str, out: str, model: list[str] | None, folds: int | None, ablations: bool, **options: Any) -> int:
    options["on_progress"] = _Progress()
    found: object
    if folds is None and not ablations:
        for name in (name for name, usual in _OF_TRAINING.items() if options.pop(name) != usual):
            option = "set" if name == "changes" else name
            raise InputError(f"--{option} is for training; give --folds or --ablations too, or leave it out.")
        found = evaluate(manifest, out=out, model=model, **options)
    elif model:
        raise InputError("--folds and --ablations train their own models; leave out --model.")
    else:
        try:
            if folds is None or ablations:
                found = ablate(manifest, out=out, folds=folds, **options)
            else:
                found = cross_validate(manifest, out=out, folds=folds, **options)
        except DivergedError as error:
            console.note(str(error))
            return FAILED
    console.say(f"{found}\n\nWritten to {out}")
    return 0


class _Progress:
    def __init__(self) -> None:
        self._training = TrainingProgress()

    def __call__(self, news: News) -> None:
        if news.kind == "run":
            self._training = TrainingProgress()
            console.note(f"Training {news.count} of {news.total}: {news.folder}")
        elif news.kind == "evaluated":
            console.show_line(f"Evaluated pair {news.count} of {news.total}")
        else:
            self._training(news)
