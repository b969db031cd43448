"""Slicer's translation function. Import it as `_`, which is the name that Slicer's translation tools look for."""

__all__ = ["tr"]

try:
    from slicer.i18n import tr
except ModuleNotFoundError:  # the slicer-core wheel has no translations

    def tr(text: str) -> str:
        return text
