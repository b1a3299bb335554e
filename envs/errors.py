"""Exceptions that the command line reports without a traceback."""


class InputError(ValueError):
    """A file, key or value supplied by the user is invalid. The message names it, the cause and a remedy."""


class TemporaryStorageError(InputError):
    """The temporary directory (`TMPDIR`) is full or not writable."""


class SimulationError(RuntimeError):
    """SUMO stopped with an error. The message is the one that SUMO printed."""


class SumoCrashError(SimulationError):
    """The process that ran SUMO exited unexpectedly."""
