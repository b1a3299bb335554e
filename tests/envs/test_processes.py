import subprocess
import sys

import psutil
import pytest
from commands import wait_until

START_BUSY_CHILDREN = """
import ctypes, os, subprocess, sys, time
from marl_traffic.envs.processes import ManagedProcess, ProcessPool

def sleep_holding_the_gil():
    print("started", flush=True)
    ctypes.PyDLL(None).sleep(60)

shell = ManagedProcess(["sh", "-c", "sleep 60 & echo started; wait"], stdout=sys.stderr)
pool = ProcessPool(2)
futures = [pool.submit(sleep_holding_the_gil) for _ in range(2)]
time.sleep(60)
"""


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(sys.platform != "linux", reason="requires F_SETSIG")
def test_busy_descendants_exit_when_the_parent_is_killed():
    with psutil.Popen([sys.executable, "-c", START_BUSY_CHILDREN], stderr=subprocess.PIPE, text=True) as parent:
        assert "".join(parent.stderr.readline() for _ in range(3)).count("started") == 3
        descendants = parent.children(recursive=True)
        parent.kill()
        assert len(descendants) >= 4
        wait_until(lambda: all(map(has_exited, descendants)), 20)
