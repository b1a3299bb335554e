"""Calls in forked processes, which run in parallel and turn a segmentation fault into an exception.

A fork, unlike a new interpreter, imports nothing again, and keeps the user's modules, a debugger's breakpoints and
the terminal.
"""

import contextlib
import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Generator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

from marl_traffic.config import Config
from marl_traffic.envs.errors import InputError, SimulationError, SumoCrashError
from marl_traffic.envs.pettingzoo.scenario import is_pettingzoo_scenario
from marl_traffic.envs.processes import exit_on_pipe_close
from marl_traffic.envs.temporary_files import remove_abandoned_directories

MAX_ATTEMPTS = 3
CAN_FORK = sys.platform == "linux"  # the system libraries of macOS are not fork-safe


def can_fork_simulation(config: Config) -> bool:
    """Return whether `config` simulates in libsumo, on a system that can fork. Other environments may hold threads."""
    return CAN_FORK and config.backend == "libsumo" and not is_pettingzoo_scenario(config.scenario)


class ForkedFunction:
    """Calls `function` in a child process, which keeps its state between calls and is replaced after a crash.

    Args:
        function: Its arguments and its result must be picklable.
        runs_when_idle: Whether the child gets only the CPU time that no other process needs.
    """

    def __init__(self, function: Callable[..., Any], runs_when_idle: bool = False) -> None:
        self._function = function
        self._runs_when_idle = runs_when_idle
        self._connection: Connection | None = None
        self._liveness_writer: Connection | None = None
        self._child_pid = 0
        self._is_busy = False

    def __call__(self, *arguments: Any) -> Any:
        """Return the result of `function(*arguments)`, as `get_result` does."""
        self.submit(*arguments)
        return self.get_result()

    def submit(self, *arguments: Any) -> Connection:
        """Start `function(*arguments)`, and return a connection that is readable once the call has ended."""
        if self._is_busy:
            self.close()  # the reply to an abandoned call would be mistaken for that of this one
        connection = self._connection or self._start_child()
        self._is_busy = True
        with contextlib.suppress(OSError):  # `get_result` reports a dead child
            connection.send_bytes(pickle.dumps(arguments))
        return connection

    def get_result(self) -> Any:
        """Wait for the submitted call, and return its result or raise its exception.

        Raises:
            SumoCrashError: The child process died.
        """
        assert self._connection
        try:
            result, error = pickle.loads(self._connection.recv_bytes())
        except EOFError, OSError:
            raise SumoCrashError(f"SUMO's process died without a message (exit code {self.close()}).") from None
        self._is_busy = False
        if error:
            raise error
        return result

    def close(self) -> int | None:
        """End the child process, and return its exit code if there was one and it has exited."""
        if not self._connection:
            return None
        os.kill(self._child_pid, signal.SIGKILL)
        self._connection = self._liveness_writer = None  # dropping a connection closes it
        self._is_busy = False
        # Exiting takes CPU time, for which an idle process waits indefinitely on a busy machine.
        if self._runs_when_idle and not self._set_child_scheduler(os.SCHED_OTHER):
            threading.Thread(target=_reap_child, args=[self._child_pid], daemon=True).start()
            return None
        return _reap_child(self._child_pid)

    def _start_child(self) -> Connection:
        parent_end, child_end = multiprocessing.Pipe()
        liveness_reader, self._liveness_writer = multiprocessing.Pipe(duplex=False)
        _flush_standard_streams()
        with warnings.catch_warnings():
            # The other threads belong to Ray, torch and the dashboards, none of which the child uses.
            warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
            self._child_pid = os.fork()
        if self._child_pid == 0:
            parent_end.close()
            self._liveness_writer.close()
            _serve_calls(self._function, child_end, liveness_reader)
        child_end.close()
        liveness_reader.close()
        self._connection = parent_end
        if self._runs_when_idle:
            self._set_child_scheduler(os.SCHED_IDLE)
        return parent_end

    def _set_child_scheduler(self, policy: int) -> bool:
        """Return whether the system permits the change. Raising a priority usually needs a privilege."""
        try:
            os.sched_setscheduler(self._child_pid, policy, os.sched_param(0))
        except OSError:
            return False
        return True


def run_isolated[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`, computed in a child process with up to `MAX_ATTEMPTS` attempts if that crashes."""
    if not CAN_FORK:
        return function()
    result: Result
    with contextlib.closing(ForkedFunction(function)) as forked_function:
        for _ in range(MAX_ATTEMPTS - 1):
            with contextlib.suppress(SumoCrashError):
                result = forked_function()
                return result
        result = forked_function()
        return result


def iterate_forked(functions: Sequence[Callable[[], Any]], process_count: int) -> Generator[tuple[int, Any]]:
    """Call `functions` in up to `process_count` child processes, and yield each index and result when it is ready."""
    pending_indices = iter(range(len(functions)))
    running: dict[Any, tuple[ForkedFunction, int]] = {}  # by connection

    def submit_next(child: ForkedFunction) -> None:
        if (index := next(pending_indices, None)) is not None:
            running[child.submit(index)] = child, index

    with contextlib.ExitStack() as stack:
        for _ in range(process_count):
            submit_next(stack.enter_context(contextlib.closing(ForkedFunction(lambda index: functions[index]()))))
        while running:
            for connection in wait(list(running)):
                child, index = running.pop(connection)
                result = child.get_result()
                submit_next(child)
                yield index, result


def _reap_child(pid: int) -> int:
    """Wait for the child to exit, remove the files of any simulation that it was running, and return its exit code."""
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    remove_abandoned_directories()
    return exit_code


def _serve_calls(function: Callable[..., Any], connection: Connection, liveness_reader: Connection) -> NoReturn:
    """Reply to calls until the parent closes the pipe or dies."""
    try:
        exit_on_pipe_close(liveness_reader)
        gc.freeze()  # a collection would copy every page of the parent that holds an object
        for signal_number in signal.SIGINT, signal.SIGTERM:
            signal.signal(signal_number, signal.SIG_IGN)  # the parent saves a checkpoint first
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # OpenMP's thread pool does not survive a fork
        while True:
            arguments = pickle.loads(connection.recv_bytes())
            try:
                reply = pickle.dumps((function(*arguments), None))
            except Exception as error:
                reply = pickle.dumps((None, _make_picklable(error)))
            _flush_standard_streams()
            connection.send_bytes(reply)
    finally:
        os._exit(0)  # the exit handlers belong to the parent


def _make_picklable(error: Exception) -> Exception:
    """Return `error` with its traceback as a note, or a `RuntimeError` if it does not survive pickling."""
    try:
        copied_error: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copied_error = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(error, InputError | SimulationError):
        copied_error.add_note("In the simulation process:\n" + "".join(traceback.format_tb(error.__traceback__)))
    return copied_error


def _flush_standard_streams() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
