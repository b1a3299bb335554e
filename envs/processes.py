"""Child processes that do not outlive their parent, even if it receives SIGKILL.

The parent holds the write end of a pipe, and Linux kills the child when that end closes. Unlike a watchdog thread,
this works while SUMO holds the GIL. Unlike `PR_SET_PDEATHSIG`, it does not depend on the thread that started the child.
"""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe
from typing import Any

import loky


class ManagedProcess(subprocess.Popen[bytes]):
    """A subprocess that is killed, with its descendants, on `stop()`, on leaving a `with` block or when we die.

    It runs in a separate process group, so Ctrl-C interrupts only the parent.
    """

    def __init__(self, command: Sequence[str], pass_fds: Sequence[int] = (), **popen_arguments: Any) -> None:
        reader, self._liveness_writer = Pipe(duplex=False)
        with reader:
            super().__init__(
                command,
                stdin=subprocess.DEVNULL,
                pass_fds=[*pass_fds, reader.fileno()],
                process_group=0,
                **popen_arguments,
            )
            _kill_on_pipe_close(reader.fileno(), -self.pid)

    def stop(self) -> None:
        """Kill the process if it is still running, and wait for it."""
        self.kill()
        self._liveness_writer.close()
        self.wait()

    def __exit__(self, *exception_info: Any) -> None:
        self.stop()
        super().__exit__(*exception_info)


class ProcessPool(loky.ProcessPoolExecutor):
    """A loky executor whose workers exit with the parent, ignore Ctrl-C and print to standard error only."""

    def __init__(self, max_workers: int, **executor_arguments: Any) -> None:
        reader, self._liveness_writer = Pipe(duplex=False)
        super().__init__(max_workers, initializer=_initialize_worker, initargs=(reader,), **executor_arguments)


def exit_on_pipe_close(reader: Connection) -> None:
    """Have this process killed as soon as every write end of the pipe of `reader` is closed."""
    # Reopening gives this process a separate open file description, in which the kernel stores the target.
    _kill_on_pipe_close(os.open(f"/dev/fd/{reader.fileno()}", os.O_RDONLY | os.O_NONBLOCK), os.getpid())
    if reader.poll():  # already closed
        os._exit(1)


def _initialize_worker(liveness_reader: Connection) -> None:
    exit_on_pipe_close(liveness_reader)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when to stop
    os.dup2(2, 1)  # with --json, standard output holds one document and nothing else


def _kill_on_pipe_close(read_descriptor: int, target: int) -> None:
    """`target` is a process id, or a negated process group id."""
    if sys.platform == "linux":
        with contextlib.suppress(ProcessLookupError):
            fcntl.fcntl(read_descriptor, fcntl.F_SETOWN, target)
            fcntl.fcntl(read_descriptor, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(read_descriptor, fcntl.F_SETFL, os.O_ASYNC)
