"""Registration of a gland from its two outlines, starting at `solving.py`."""
