"""`guidedmorph generate`."""

from typing import Any

from guidedmorph.cli import console
from guidedmorph.cli.training_progress import TrainingProgress
from guidedmorph.training.generating import generate


def run(**options: Any) -> int:
    manifest = generate(on_progress=TrainingProgress(), **options)
    console.say(f"Made-up pairs with simulated deformation, listed in {manifest}")
    return 0
