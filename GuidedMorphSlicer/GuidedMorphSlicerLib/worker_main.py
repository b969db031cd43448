"""The worker process's script: `python worker_main.py FOLDER`.

Each line of input is `{"task": NAME, "folder": SUBFOLDER}`; the subfolder holds `request.json` and receives
`answer.json`. Events are appended to FOLDER/events.jsonl, where no stray print can reach them and Slicer can read
them without blocking. When the input closes, even in mid-job, the folder is removed and the process ends.
"""

import json
import os
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn

_BROKEN = (
    "The registration engine could not be loaded ({}); install or reinstall PyTorch in Slicer's Python and try again."
)


def main(folder: Path, load_tasks: Callable[[], Any]) -> NoReturn:
    events = (folder / "events.jsonl").open("a", encoding="ascii", buffering=1)

    def tell(**event: Any) -> None:
        events.write(json.dumps(event) + "\n")

    requests: SimpleQueue[bytes] = SimpleQueue()
    # On Windows, loading a DLL can hang while another thread waits on standard input, so we wait on a copy.
    lines = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def leave(*_: object) -> NoReturn:
        with suppress(OSError, RuntimeError):
            events.close()  # Windows removes no file that is open
        for _attempt in range(3):  # the job may add a file while we remove the others
            shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)

    def listen() -> None:
        for line in lines:
            requests.put(line)
        leave()

    signal.signal(signal.SIGTERM, leave)  # logging out ends Slicer and us together
    threading.Thread(target=listen).start()
    try:
        tell(pid=os.getpid())
        _serve(load_tasks, requests, folder, tell)
    except BaseException:
        traceback.print_exc()
    finally:
        leave()


def _serve(
    load_tasks: Callable[[], Any], requests: SimpleQueue[bytes], folder: Path, tell: Callable[..., None]
) -> None:
    try:
        tasks = load_tasks()
        tell(ready=tasks.warm())
    except Exception as error:
        tell(failed=_BROKEN.format(type(error).__name__), details=traceback.format_exc())
        threading.Event().wait()  # leaving would remove the explanation before Slicer has read it
        return
    while True:
        request = json.loads(requests.get())
        tasks.serve(request["task"], folder / request["folder"], tell)


def load_tasks() -> Any:
    from guidedmorph.threads import spare_the_cores
    from GuidedMorphSlicerLib import install_folder

    install_folder.activate()
    spare_the_cores()
    from GuidedMorphSlicerLib import tasks

    return tasks


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])  # in place of this package's own folder
    main(Path(sys.argv[1]), load_tasks)
