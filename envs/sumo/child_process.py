"""A simulator in a child process, for a second concurrent simulation or for input that may crash SUMO.

Calls travel over a `multiprocessing` connection. `multiprocessing.Process` is not used, because daemonic workers
cannot start one and it imports the user's `__main__` again. An executor takes seven times as long per call.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from marl_traffic.envs.errors import InputError, SimulationError, SumoCrashError
from marl_traffic.envs.processes import ManagedProcess
from marl_traffic.envs.sumo.simulator import Simulator
from marl_traffic.envs.temporary_files import check_temporary_storage

_STDERR_DESCRIPTOR = 2


class SimulatorProxy:
    """Starts libsumo in a child process and forwards the methods of `Simulator` to it.

    Any method raises `SumoCrashError` if the child has died.
    """

    def __init__(self, options: Mapping[str, object], log_file: Path) -> None:
        self._connection, child_connection = Pipe()
        with child_connection:
            self._process = ManagedProcess(
                [sys.executable, "-P", "-m", __name__, str(child_connection.fileno())],
                pass_fds=[child_connection.fileno()],
                stdout=_STDERR_DESCRIPTOR,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self._call_method("start", options, "libsumo", log_file)

    def __getattr__(self, method_name: str) -> Callable[..., Any]:
        return functools.partial(self._call_method, method_name)

    def close(self) -> None:
        """End the simulation and the child process. Further calls do nothing."""
        if not self._connection.closed:
            with contextlib.suppress(SumoCrashError):
                self._call_method("close")
            self._stop_child()

    def _call_method(self, method_name: str, *args: Any, **kwargs: Any) -> Any:
        try:
            self._connection.send((method_name, args, kwargs))
            result = self._connection.recv()
        except EOFError, OSError:
            exit_code = self._process.wait()
            self._stop_child()
            check_temporary_storage()
            raise SumoCrashError(f"SUMO's process died without a message (exit code {exit_code}).") from None
        except BaseException:  # after an interrupt, replies would no longer match their requests
            self._stop_child()
            raise
        if isinstance(result, Exception):
            self._stop_child()
            raise result
        return result

    def _stop_child(self) -> None:
        self._process.stop()
        self._connection.close()


def _serve_requests(connection: Connection) -> None:
    """Answer requests until the parent closes the connection. The first request is `Simulator.start`."""
    target: Any = Simulator
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method_name, args, kwargs = connection.recv()
            try:
                result = getattr(target, method_name)(*args, **kwargs)
            except (InputError, SimulationError) as error:
                result = error
            if isinstance(result, Simulator):
                target, result = result, None
            connection.send(result)


if __name__ == "__main__":
    _serve_requests(Connection(int(sys.argv[1])))
