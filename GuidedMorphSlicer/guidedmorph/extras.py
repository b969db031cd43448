"""The optional dependencies."""

from importlib.util import find_spec

from guidedmorph.errors import InputError

_MODELS = ("monai", "einops", "safetensors")
_EXTRAS = {
    "batch": ("distributed", "filelock"),
    "dicom": ("highdicom",),
    "models": _MODELS,
    "train": (*_MODELS, "matplotlib", "huggingface_hub"),
}


def require(extra: str) -> None:
    """Imports nothing."""
    if missing := [name for name in _EXTRAS[extra] if not find_spec(name)]:
        raise InputError(f"This needs {', '.join(missing)}; {how_to_install(extra)}")


def how_to_install(extra: str) -> str:
    """By its folder, since the package's name on PyPI is not ours."""
    return f'in GuidedMorph\'s source folder, run: pip install ".[{extra}]"'
