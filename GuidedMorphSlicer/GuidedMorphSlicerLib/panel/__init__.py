"""The module's panel. Only `view.py` uses Qt or the application; each file of `sections/` presents one section."""
