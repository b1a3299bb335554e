"""Usage: client.py SOCKET ARGUMENTS. Run `python ARGUMENTS` in the fork server, and exit as that process does."""

import json
import os
import signal
import socket
import sys
from pathlib import Path


def run_in_server(socket_path, *arguments):
    """Return the exit code of the fork, which is negative if a signal ended it."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(socket_path)
        request = {"arguments": arguments, "environment": dict(os.environ), "directory": str(Path.cwd())}
        socket.send_fds(connection, [b"\0"], [0, 1, 2])
        connection.sendall(json.dumps(request).encode() + b"\n")
        for signal_number in signal.SIGINT, signal.SIGTERM:
            signal.signal(signal_number, lambda number, _: connection.send(bytes([number])))
        return int(connection.makefile().readline())


if __name__ == "__main__":
    exit_code = run_in_server(*sys.argv[1:])
    if exit_code < 0:
        if exit_code != -signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        signal.raise_signal(-exit_code)
    sys.exit(exit_code)
