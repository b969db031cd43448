"""One step of an install, in a process of its own: `python step_main.py STEP ARGUMENT...`.

`pip` and `check` end when their input closes. So they stop with Slicer, and can be cancelled although the process that
Slicer starts, PythonSlicer, is only a launcher.
"""

import faulthandler
import json
import os
import runpy
import shutil
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path


def pip(*arguments: str) -> None:
    _end_with_input()
    sys.argv[1:] = arguments
    runpy.run_module("pip", run_name="__main__", alter_sys=True)


def check(answer_path: str) -> None:
    """Do what fails with a build for another NumPy, and what fails with a build for another GPU."""
    _end_with_input()
    faulthandler.enable()  # a crash then leaves a trace, which tells it from being killed
    numpy, torch = import_module("numpy"), import_module("torch")
    ones = torch.from_numpy(numpy.ones(2))
    ones.numpy()
    answer = {"torch": str(torch.__version__), "device": "cpu"}
    if torch.cuda.is_available():
        answer["device"] = "unusable"
        with suppress(RuntimeError):
            (ones.cuda() + 1).sum().item()
            answer["device"] = "cuda"
    Path(answer_path).write_text(json.dumps(answer))


def remove(*folders: str) -> None:
    """Gigabytes of small files take seconds to delete, which Slicer need not wait for."""
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _end_with_input() -> None:
    # On Windows, loading a DLL can hang while another thread waits on standard input, so we wait on a copy.
    copy = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def listen() -> None:
        os.read(copy, 1)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()


if __name__ == "__main__":
    # In place of this package's own folder. PYTHONPATH would not do: the launcher puts Slicer's packages before it.
    sys.path[:1] = filter(None, os.environ.get("GUIDEDMORPH_PATH", "").split(os.pathsep))
    if sys.argv[1] == "pip":
        pip(*sys.argv[2:])
    elif sys.argv[1] == "check":
        check(sys.argv[2])
    else:
        remove(*sys.argv[2:])
