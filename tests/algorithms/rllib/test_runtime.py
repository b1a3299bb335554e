"""A real local Ray, started in a child process."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from marl_traffic.envs.temporary_files import remove_abandoned_directories

DRIVER_SCRIPT = """
import sys
from marl_traffic.algorithms.rllib.runtime import start_ray
start_ray()
import ray
print(ray.get(ray.remote(lambda: sys.path).remote()), flush=True)
print(ray._private.worker._global_node.get_temp_dir_path(), flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("is_killed", [False, True], ids=["exit", "kill"])
def test_ray_starts_with_long_tmpdir_and_leaves_no_process_or_file(tmp_path, is_killed):
    long_directory, working_directory = tmp_path / ("x" * 150), tmp_path / "run"
    long_directory.mkdir()
    working_directory.mkdir()
    (tmp_path / "driver.py").write_text(DRIVER_SCRIPT)
    with subprocess.Popen(
        [sys.executable, tmp_path / "driver.py"],
        cwd=working_directory,
        env=os.environ | {"TMPDIR": str(long_directory)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as driver:
        worker_import_path, ray_directory = driver.stdout.readline(), driver.stdout.readline().strip()
        ray_processes = psutil.Process(driver.pid).children(recursive=True)
        if is_killed:
            driver.kill()
    assert ray_processes
    assert str(tmp_path) in worker_import_path
    assert str(working_directory) not in worker_import_path
    _, survivors = psutil.wait_procs(ray_processes, timeout=20)
    assert not [process for process in survivors if process.status() != psutil.STATUS_ZOMBIE]
    if is_killed:
        remove_abandoned_directories()
    assert not Path(ray_directory).exists()
