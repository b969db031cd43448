"""Deformable registration of medical images, with the checks that say whether to trust it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from guidedmorph.api import apply, carry, load, register
    from guidedmorph.cohort.api import batch
    from guidedmorph.deciding import decide, export_targets, target_segments, target_table, with_targets
    from guidedmorph.delivery.api import export_dicom
    from guidedmorph.errors import InputError
    from guidedmorph.geometry.points import Points
    from guidedmorph.inspecting import inspect
    from guidedmorph.io.itk import to_itk
    from guidedmorph.io.model_file import read_model
    from guidedmorph.mammography.view import Corrections, View
    from guidedmorph.matching import Mammograms, match, read_view
    from guidedmorph.networks.model import Model
    from guidedmorph.outlining.api import outline_gland
    from guidedmorph.reporting.api import write_page
    from guidedmorph.result import Result
    from guidedmorph.series.api import correct_phases, load_series, load_study, register_study
    from guidedmorph.series.types import Prior, Series, Study, Visit
    from guidedmorph.settings import Settings
    from guidedmorph.training.api import train
    from guidedmorph.training.evaluation.api import ablate, cross_validate, evaluate
    from guidedmorph.training.generating import generate
    from guidedmorph.warping_views import ViewWarp, warp_views

__version__ = "0.1.0"
__all__ = [
    "Corrections",
    "InputError",
    "Mammograms",
    "Model",
    "Points",
    "Prior",
    "Result",
    "Series",
    "Settings",
    "Study",
    "View",
    "ViewWarp",
    "Visit",
    "ablate",
    "apply",
    "batch",
    "carry",
    "correct_phases",
    "cross_validate",
    "decide",
    "evaluate",
    "export_dicom",
    "export_targets",
    "generate",
    "inspect",
    "load",
    "load_series",
    "load_study",
    "match",
    "outline_gland",
    "read_model",
    "read_view",
    "register",
    "register_study",
    "target_segments",
    "target_table",
    "to_itk",
    "train",
    "warp_views",
    "with_targets",
    "write_page",
]

_HOMES = {
    "InputError": "errors",
    "Points": "geometry.points",
    "Result": "result",
    "Settings": "settings",
    "Model": "networks.model",
    "batch": "cohort.api",
    "export_dicom": "delivery.api",
    "inspect": "inspecting",
    "write_page": "reporting.api",
    "generate": "training.generating",
    "read_model": "io.model_file",
    "train": "training.api",
    "outline_gland": "outlining.api",
    "to_itk": "io.itk",
    **dict.fromkeys(("Corrections", "View"), "mammography.view"),
    **dict.fromkeys(("Mammograms", "match", "read_view"), "matching"),
    **dict.fromkeys(("ViewWarp", "warp_views"), "warping_views"),
    **dict.fromkeys(("ablate", "cross_validate", "evaluate"), "training.evaluation.api"),
    **dict.fromkeys(("decide", "export_targets", "target_segments", "target_table", "with_targets"), "deciding"),
    **dict.fromkeys(("Prior", "Series", "Study", "Visit"), "series.types"),
    **dict.fromkeys(("correct_phases", "load_series", "load_study", "register_study"), "series.api"),
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and Slicer's start-up pay for nothing."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
