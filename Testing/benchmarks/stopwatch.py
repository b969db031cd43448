"""Run a command, then print its exit status, seconds and peak megabytes.

This is a process of its own because a child's peak memory starts from its parent's.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    began = time.perf_counter()
    status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=False).returncode
    seconds = time.perf_counter() - began
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    print(status, seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit_bytes / 1e6)
