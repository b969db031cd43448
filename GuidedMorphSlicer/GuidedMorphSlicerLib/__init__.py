"""The Slicer side: nodes to and from the engine's types, and the worker process that solves. Never imports torch."""

import sys
from pathlib import Path


def _prefer_bundled_engine() -> None:
    """Slicer puts a module's folder last on the import path, where a pip-installed engine would hide ours."""
    folder = Path(__file__).resolve().parents[1]
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))
    loaded = sys.modules.get("guidedmorph")
    if loaded and Path(loaded.__file__ or "").resolve().parent != folder / "guidedmorph":
        for name in [name for name in sys.modules if name.partition(".")[0] == "guidedmorph"]:
            del sys.modules[name]


_prefer_bundled_engine()
