"""Run the `marl` command in a separate process."""

import os
import subprocess
import sys
import time

import fork_server
import psutil

MARL_ARGUMENTS = ["-P", "-m", "marl_traffic"]
MARL_COMMAND = [sys.executable, *MARL_ARGUMENTS]


def run_marl(*arguments, prefix=(), preloaded=False, env=None, **options):
    """Run the command to its end, after the words of `prefix`, and return the completed process.

    With `preloaded`, the command and its Ray workers run in forks of `fork_server`.
    """
    assert not (prefix and preloaded), "A fork of the fork server would run outside `prefix`."
    command, env = _build_command(arguments, preloaded, env)
    return subprocess.run([*prefix, *command], capture_output=True, text=True, env=env, timeout=600, **options)


def start_marl(*arguments, preloaded=False, env=None, **options):
    """Start the command in a new process group, as a terminal does, and return the process.

    With `preloaded`, the returned process is the client of `fork_server`. It has no children, and passes on only
    SIGINT, SIGTERM and its own death.
    """
    command, env = _build_command(arguments, preloaded, env)
    return psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env, start_new_session=True, **options
    )


def _build_command(arguments, preloaded, environment):
    """Return the command line and its environment variables."""
    if not preloaded:
        return [*MARL_COMMAND, *map(str, arguments)], environment
    command = [*fork_server.get_python_command(), *MARL_ARGUMENTS, *map(str, arguments)]
    return command, (environment or os.environ) | fork_server.get_ray_variables()


def wait_until(condition, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after {timeout_s} s."
        time.sleep(0.02)
