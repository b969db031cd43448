"""For a process that only registers: keep idle threads off the cores that torch needs."""

import os
from importlib import import_module

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


def spare_the_cores() -> None:
    """Call it before NumPy and torch are imported."""
    # Threads that spin while they wait for a partner slow a job severalfold once another program takes a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # This one is set for NumPy's import alone, because torch may read it too.
    if _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
        import_module("numpy")
        del os.environ[_BLAS_THREADS]
