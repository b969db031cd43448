"""Pairs of points on the two scans: placing them, and the errors that they measure."""

from GuidedMorphSlicerLib.landmarks.check import LandmarkCheck, as_options, lists_of

__all__ = ["LandmarkCheck", "as_options", "lists_of"]
