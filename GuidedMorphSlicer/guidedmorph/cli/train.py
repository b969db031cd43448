"""`guidedmorph train`."""

import os
from pathlib import Path
from typing import Any

from guidedmorph.cli import console
from guidedmorph.cli.outcome import FAILED
from guidedmorph.cli.training_progress import TrainingProgress, listed
from guidedmorph.errors import DivergedError
from guidedmorph.training.api import train
from guidedmorph.training.run_folder import MODEL, PICTURE


def run(manifest: str, out: str, **options: Any) -> int:
    try:
        model = train(manifest, out=out, on_progress=TrainingProgress(), **options)
    except DivergedError as error:
        console.note(str(error))
        return FAILED
    if os.environ.get("RANK", "0") == "0":
        console.say(
            f"Best {model.purpose} model, at step {model.training['step']}: {listed(model.validation)}\n"
            f"Curves: {Path(out, PICTURE)}\nWritten to {Path(out, MODEL)}"
        )
    return 0
