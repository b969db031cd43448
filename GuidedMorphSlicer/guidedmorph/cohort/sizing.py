"""How many pairs this computer should run at once."""

import ctypes
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from heapq import nlargest

from guidedmorph.cohort.checking import scan_voxels
from guidedmorph.cohort.types import Order
from guidedmorph.errors import InputError
from guidedmorph.io.fingerprints import files_behind

_ENGINE_BYTES = 700_000_000
_BYTES_PER_VOXEL = 20  # of both scans together
_MODEL_FACTOR = 4
_JUDGED_ROWS, _SAMPLED_ROWS = 4, 200


def worker_count(orders: Sequence[Order], device: str) -> int:
    """One to a GPU. Without any, one to a core, as far as the memory goes."""
    if device.startswith("cuda:") or len(orders) == 1:
        return 1
    import psutil  # type: ignore[import-untyped]
    from dask.system import CPU_COUNT  # which heeds affinity and cgroups, as a cluster's job needs

    wanted = (device != "cpu" and gpu_count()) or CPU_COUNT
    return max(1, min(wanted, int(0.9 * _free_bytes(psutil.virtual_memory().available)) // _peak_bytes(orders)))


def gpu_count() -> int:
    """As torch sees it. Asking takes seconds, so that is done only where NVIDIA's driver is installed."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    command = [sys.executable, "-P", "-c", "import torch; print(torch.cuda.device_count())"]
    printed = subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()
    return int(printed[-1]) if printed and printed[-1].isdigit() else 0


def _free_bytes(available_bytes: int) -> int:
    from distributed.system import MEMORY_LIMIT  # a container's, which psutil does not see

    return min(available_bytes, MEMORY_LIMIT)


def _peak_bytes(orders: Sequence[Order]) -> int:
    """From the headers of the rows with the largest files. A row that dies all the same is tried again alone."""
    voxels = [0]
    for order in nlargest(_JUDGED_ROWS, orders[:: len(orders) // _SAMPLED_ROWS + 1], key=_file_bytes):
        with suppress(InputError):
            voxels.append(scan_voxels(order))
    factor = _MODEL_FACTOR if any("model" in order.options for order in orders) else 1
    return factor * (_ENGINE_BYTES + _BYTES_PER_VOXEL * max(voxels))


def _file_bytes(order: Order) -> int:
    try:
        return sum(path.stat().st_size for side in ("fixed", "moving") for path in files_behind(order.options[side]))
    except OSError:
        return 0
