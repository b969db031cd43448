"""Comparing methods on test patients. Only `volumes.py` and `measures.py` know what a row holds."""
