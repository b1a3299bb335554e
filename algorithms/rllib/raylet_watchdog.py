"""A process that kills the raylet's children when the raylet dies. Its arguments are the pids of all of these.

If the driver is killed, the kernel kills the raylet and the GCS server with it. Ray's agent processes then try to
report this to the GCS server, and stay alive until that call times out after about a minute.
"""

import contextlib
import subprocess
import sys
import threading
import time

import psutil

_POLL_INTERVAL_S = 0.25


def start_watchdog(raylet_pid: int) -> None:
    """Start the watchdog for the current children of the raylet. It exits when the raylet does."""
    pids = [raylet_pid, *(child.pid for child in psutil.Process(raylet_pid).children())]
    watchdog = subprocess.Popen(
        [sys.executable, "-P", __file__, *map(str, pids)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C must not reach it
    )
    threading.Thread(target=watchdog.wait, daemon=True).start()


def _kill_children_after_raylet(raylet_pid: int, *child_pids: int) -> None:
    children = []  # a `psutil.Process` refuses to signal a later process that reuses its pid
    for pid in child_pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            children.append(psutil.Process(pid))
    with contextlib.suppress(psutil.NoSuchProcess):
        raylet = psutil.Process(raylet_pid)
        while raylet.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_INTERVAL_S)
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()


if __name__ == "__main__":
    _kill_children_after_raylet(*map(int, sys.argv[1:]))
