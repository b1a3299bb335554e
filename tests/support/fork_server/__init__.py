"""A replacement for the `python` command that has already imported torch and RLlib, which takes seconds per process.

`client.py` passes its arguments, environment, working directory and standard streams to `server.py`, which runs them
in a fork. That fork imports `marl_traffic` itself. It is not a descendant of the client and is outside the client's
namespaces, so tests of start-up, of process trees and of isolation must use the real interpreter.
"""

import atexit
import functools
import json
import os
import shlex
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from marl_traffic.algorithms.rllib import runtime
from marl_traffic.envs.processes import ManagedProcess

_DIRECTORY = Path(__file__).parent


@functools.cache
def get_python_command():
    """Return the replacement for `[sys.executable]`. It accepts `SCRIPT ARGUMENTS` and `-P -m MODULE ARGUMENTS`."""
    if sys.platform != "linux":  # the system libraries of macOS are not fork-safe
        return (sys.executable,)
    # The path of a Unix socket is limited to 107 bytes. A `TemporaryDirectory` would be removed by any fork that
    # `multiprocessing` starts, because that clears the `atexit` handlers which refer to it.
    directory = tempfile.mkdtemp(dir="/tmp")
    atexit.register(shutil.rmtree, directory)
    socket_path = f"{directory}/socket"
    # Ray and OpenMP read these variables on import. Ray gives each of its workers one OpenMP thread too.
    environment = os.environ | runtime._LOCAL_ENVIRONMENT | {"OMP_NUM_THREADS": "1", "PYTHONPATH": ""}
    with socket.create_server(socket_path, family=socket.AF_UNIX) as listener:
        command = [sys.executable, "-P", _DIRECTORY / "server.py", str(listener.fileno())]
        atexit.register(ManagedProcess(command, pass_fds=[listener.fileno()], env=environment).stop)
    return (sys.executable, "-I", "-S", str(_DIRECTORY / "client.py"), socket_path)


def get_ray_variables():
    """Return the environment variables with which `ray.init` starts its workers through the fork server."""
    job_config = {"runtime_env": {"py_executable": shlex.join(get_python_command())}}
    return {"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(job_config)}
