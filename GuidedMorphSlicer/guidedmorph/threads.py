"""For a process that only registers: keep NumPy's idle threads off the cores that torch needs."""

import os
from importlib import import_module

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"


def import_numpy_on_one_thread() -> None:
    """The variable is set for that import alone, because torch may read it too."""
    if _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
        import_module("numpy")
        del os.environ[_BLAS_THREADS]
