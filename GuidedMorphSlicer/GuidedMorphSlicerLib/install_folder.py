"""Where the extension keeps the packages that it installs: apart from Slicer's own, and seen by the worker alone.

Each install is one folder, `NUMBER-NAME`, which appears whole or not at all. Of those with one name the newest counts.
"""

import sys
from pathlib import Path


def default_home() -> Path:
    """Inside Slicer's Python, so that the packages leave with the Slicer that they were chosen for."""
    return Path(sys.prefix, "guidedmorph-lib")


def layers(home: Path) -> list[Path]:
    """The folders in use, newest first."""
    newest = {folder.name.partition("-")[2]: folder for folder in sorted(home.glob("[0-9]*-*"))}
    return sorted(newest.values(), reverse=True)


def next_layer(home: Path, name: str) -> Path:
    """A new name each time, since Windows cannot replace a folder whose libraries a worker has loaded."""
    last = max((int(folder.name.partition("-")[0]) for folder in layers(home)), default=0)
    return home / f"{last + 1:04}-{name}"


def activate() -> None:
    """Call this in the worker before NumPy is imported. The bundled engine stays first on the path."""
    sys.path[1:1] = map(str, layers(default_home()))
