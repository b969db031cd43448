"""Deformable registration of medical images, with the checks that say whether to trust it."""

__version__ = "0.1.0"
