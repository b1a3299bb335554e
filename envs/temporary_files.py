"""Temporary directories that are removed even if their process is killed.

The creating process holds an advisory lock on a file in each directory, which the kernel releases when the process
dies. Every process removes the current user's unlocked directories before it creates its first one, and at exit.
"""

import atexit
import contextlib
import errno
import fcntl
import os
import shutil
import stat
import tempfile
import weakref
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from marl_traffic.envs.errors import TemporaryStorageError

LOCK_FILE_NAME = ".marl-traffic.lock"
_PREFIX = "marl-"
_SHORT_PARENT = Path("/tmp")
_PROBE_BYTES = 2**16  # several blocks, as some file systems store small files in their metadata


class TemporaryDirectory:
    """A locked directory that is removed on `remove()`, on garbage collection or at exit.

    As a context manager it yields `path`. A forked child process never removes its parent's directories.

    Args:
        parent: Where to create the directory. The default is the system's temporary directory.

    Raises:
        TemporaryStorageError: The directory cannot be created.
    """

    def __init__(self, parent: Path | None = None) -> None:
        try:
            _schedule_cleanup()
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            # The file gets its final name only once it is locked, so no other process can find it unlocked.
            lock_descriptor, initial_name = tempfile.mkstemp(dir=self.path)
            fcntl.flock(lock_descriptor, fcntl.LOCK_EX)
            Path(initial_name).rename(self.path / LOCK_FILE_NAME)
        except OSError as error:
            raise create_storage_error(error.strerror) from None
        self._finalizer = weakref.finalize(self, _release_directory, self.path, lock_descriptor, os.getpid())

    def remove(self) -> None:
        """Remove the directory with its contents. Further calls do nothing."""
        self._finalizer()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.remove()


def create_temporary_directory(max_path_length: int | None = None) -> Path:
    """Create a directory that exists until this process exits.

    Args:
        max_path_length: If the path is longer than this many bytes, return a short symbolic link to it instead.
            The paths of Unix sockets are limited to about 100 bytes.
    """
    with convert_storage_errors():
        directory = Path(tempfile.mkdtemp(prefix="", dir=_get_process_directory(None).path))
        if max_path_length is None or len(os.fsencode(directory)) <= max_path_length:
            return directory
        link = _get_process_directory(_SHORT_PARENT).path / directory.name
        link.symlink_to(directory)
        return link


def remove_abandoned_directories() -> None:
    """Remove the current user's temporary directories whose process has died."""
    for parent in {Path(tempfile.gettempdir()), _SHORT_PARENT}:
        for directory in parent.glob(f"{_PREFIX}*"):
            # OSError means that the directory is locked, has no lock file, or was removed by another process.
            with contextlib.suppress(OSError):
                status = directory.lstat()
                if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid():
                    with (directory / LOCK_FILE_NAME).open("r+b") as lock_file:
                        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        _remove_directory(directory)


def create_storage_error(cause: str | None) -> TemporaryStorageError:
    """Return the error for a failed write to the temporary directory."""
    directory = tempfile.tempdir or os.environ.get("TMPDIR") or _SHORT_PARENT
    return TemporaryStorageError(
        f"Cannot write temporary files to {directory} ({cause}). "
        "Free some disk space, or set TMPDIR to a directory on a larger disk."
    )


@contextlib.contextmanager
def convert_storage_errors() -> Iterator[None]:
    """Raise `TemporaryStorageError` if a write inside the block fails for lack of space."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise create_storage_error(error.strerror) from None


def check_temporary_storage() -> None:
    """Raise `TemporaryStorageError` if the temporary disk is full.

    SUMO's programs ignore failed writes, so call this before trusting their output or reporting their failure.
    """
    with convert_storage_errors(), tempfile.TemporaryFile(prefix=_PREFIX) as probe:
        probe.write(bytes(_PROBE_BYTES))


@cache
def _get_process_directory(parent: Path | None) -> TemporaryDirectory:
    return TemporaryDirectory(parent)


@cache
def _schedule_cleanup() -> None:
    remove_abandoned_directories()
    atexit.register(remove_abandoned_directories)  # worker processes are stopped by signal


def _release_directory(directory: Path, lock_descriptor: int, creator_pid: int) -> None:
    if os.getpid() == creator_pid:
        with contextlib.suppress(OSError):
            _remove_directory(directory)
    os.close(lock_descriptor)


def _remove_directory(directory: Path) -> None:
    """Remove the lock file last, so that a later process completes an interrupted removal."""
    for entry in directory.iterdir():
        if entry.is_dir(follow_symlinks=False):
            shutil.rmtree(entry)
        elif entry.name != LOCK_FILE_NAME:
            entry.unlink()
    shutil.rmtree(directory)
