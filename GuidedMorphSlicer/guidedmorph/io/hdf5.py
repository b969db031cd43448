"""Reading an .h5 transform in a process of its own, since one wrong bit can crash the HDF5 library or make it loop."""

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

_TIMEOUT_S = 20
_CONVERTER = """
import json, sys
sys.path[:] = sys.argv[1:]
import SimpleITK as sitk
for line in sys.stdin:
    source, target = json.loads(line)
    sitk.WriteTransform(sitk.ReadTransform(source), target)
    print(flush=True)
"""

_lock = threading.Lock()
_converters: dict[int, subprocess.Popen[bytes]] = {}  # by our process ID: kept, since a cohort has thousands of files


def as_tfm(path: Path) -> Path:
    """A copy beside it as text, which loses no digit. Raises RuntimeError if it cannot be read, as ITK does."""
    target = path.with_suffix(".tfm")
    with _lock:
        child = _converters.pop(os.getpid(), None)
        child = child if child and child.poll() is None else _started()
        assert child.stdin and child.stdout
        watchdog = threading.Timer(_TIMEOUT_S, child.kill)
        watchdog.start()
        try:
            with suppress(OSError):  # one that has died gives no answer
                child.stdin.write(json.dumps([str(path), str(target)]).encode() + b"\n")
            if not child.stdout.readline():
                raise RuntimeError
        except BaseException:
            _end(child)
            raise
        finally:
            watchdog.cancel()
        _converters[os.getpid()] = child
    return target


def _started() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-c", _CONVERTER, *map(str, sys.path)],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _end(child: subprocess.Popen[bytes]) -> None:
    with child:
        child.kill()


@atexit.register
def close() -> None:
    if child := _converters.pop(os.getpid(), None):
        _end(child)
