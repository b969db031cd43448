"""What report.json holds: the checks' figures, and how the result was made."""

import math
import platform
import sys
from dataclasses import asdict
from typing import Any

import numpy as np

from guidedmorph import __version__
from guidedmorph.io import folder
from guidedmorph.io.model_file import model_summary
from guidedmorph.io.previous import scan_checksum
from guidedmorph.job import Job
from guidedmorph.progress import Steps
from guidedmorph.quality.figures import Figures
from guidedmorph.registration.pair import Solution


def report_of(job: Job, solution: Solution, figures: Figures, steps: Steps) -> Figures:
    libraries = {name: sys.modules[name].__version__ for name in ("torch", "numpy", "SimpleITK") if name in sys.modules}
    ran = ((job.pair.model, solution.raw), (job.pair.segmenter, job.settings.runs("stage1")))
    models = [model for model, has_run in ran if model and has_run]
    return {
        "format": folder.REPORT_FORMAT,
        "format_version": folder.REPORT_VERSION,
        **_strict(figures),
        "seconds": seconds_of(steps),
        "settings": asdict(job.settings),
        "driven_by": [name for name, given in vars(job.pair).items() if given is not None],
        **({"models": _strict([model_summary(model) for model in models])} if models else {}),
        "scan_checksums": {"fixed": scan_checksum(job.pair.fixed), "moving": scan_checksum(job.pair.moving)},
        "device": solution.device,
        "versions": {"guidedmorph": __version__, "python": platform.python_version(), **_strict(libraries)},
        "files": [],
    }


def seconds_of(steps: Steps) -> dict[str, float]:
    return {step: round(seconds, 4) for step, seconds in steps.seconds.items()}


def _strict(value: Any) -> Any:
    """As strict JSON holds it: a figure that is not finite becomes null."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, str) else value
