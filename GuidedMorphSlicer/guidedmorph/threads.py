"""How many threads work, and how a process of ours shares the machine."""

import ctypes
import os
import sys
from collections.abc import Callable, Iterable
from importlib import import_module

_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_MOST_THREADS = 8  # more would only queue for the interpreter


def spare_the_cores() -> None:
    """For a process that only registers. Call it before NumPy and torch are imported."""
    # Threads that spin while they wait for a partner slow a job severalfold once another program takes a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    if tune := getattr(_LIBC, "mallopt", None):
        # Left to itself, glibc keeps freed volumes of up to 32 MB, which adds an eighth to a usual job's memory.
        tune(_M_MMAP_THRESHOLD, 16_000_000)
        tune(_M_TRIM_THRESHOLD, 64_000_000)
    # This one is set for NumPy's import alone, because torch may read it too.
    if _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
        import_module("numpy")
        del os.environ[_BLAS_THREADS]


def give_back_memory() -> None:
    """Before a job's largest arrays are made: glibc would not reuse the holes that smaller ones left."""
    if trim := getattr(_LIBC, "malloc_trim", None):
        trim(ctypes.c_size_t(0))


def in_threads[Part, Done](work: Callable[[Part], Done], parts: Iterable[Part]) -> list[Done]:
    """For work in NumPy, which lets other threads run. It keeps to torch's limit on threads, or to OMP_NUM_THREADS."""
    from concurrent.futures import ThreadPoolExecutor

    if "torch" in sys.modules:
        count = sys.modules["torch"].get_num_threads()
    else:
        asked = os.environ.get("OMP_NUM_THREADS", "")
        count = int(asked) if asked.isdecimal() else os.cpu_count()
    with ThreadPoolExecutor(min(count or 1, _MOST_THREADS)) as pool:
        return list(pool.map(work, parts))
