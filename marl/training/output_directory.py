"""Exclusive access to the directory of a run or a sweep. Only a new directory, or one of ours, is written to."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from marl_traffic.envs.errors import InputError
from marl_traffic.envs.paths import expand_user_path
from marl_traffic.files import convert_write_errors, create_numbered_directory, validate_output_directory

LOCK_FILE = ".lock"
_RESUME_LOCK_TIMEOUT_S = 3  # the processes of a killed run hold the lock until they exit


@dataclass(frozen=True)
class DirectoryLayout:
    """How to recognise one kind of resumable directory."""

    kind: str
    """The noun for messages: "run" or "sweep"."""
    record_file: str
    """The name of the file that is written first."""
    read_record: Callable[[Path], object]
    """Takes the directory, and raises `InputError` unless its record is valid."""
    written_patterns: tuple[str, ...]
    """Glob patterns for the paths that resuming writes to."""


def check_output_directory(out: str | Path, layout: DirectoryLayout, resume: bool) -> bool:
    """Check that `out` may be written to, and return whether it holds a record to resume from.

    Raises:
        InputError: `out` is neither absent, nor empty, nor (with `resume`) a directory that marl-traffic created.
    """
    path = expand_user_path(out)
    with convert_write_errors(path):
        has_record = (path / layout.record_file).is_file()
    if not has_record:
        cause = f"It has no {layout.record_file}, so it is not a {layout.kind} to resume. " if resume else ""
        validate_output_directory(path, f"{cause}Choose another --out.")
        return False
    try:
        layout.read_record(path)
    except InputError as error:
        if resume:
            raise InputError(f"{error} Otherwise, start a new {layout.kind} with another --out.") from None
        raise InputError(f"{path} exists and is never overwritten. Choose another --out.") from None
    if not resume:
        raise InputError(f"{path} exists and is never overwritten. Choose another --out, or add --resume.")
    for pattern in (".*", layout.record_file, *layout.written_patterns):
        for entry in path.glob(pattern):
            if entry.is_symlink():
                raise InputError(
                    f"{entry} is a symbolic link, and resuming would write to its target. Copy the target."
                )
    return True


def find_latest_directory(stem: Path, layout: DirectoryLayout) -> Path | None:
    """Return the most recently modified of `stem`, `stem-2`, `stem-3`, ... that a run or sweep has used."""
    pattern = re.compile(rf"{re.escape(stem.name)}(-\d+)?")
    candidates = [
        path
        for path in stem.parent.glob("*")
        if pattern.fullmatch(path.name) and any((path / name).exists() for name in (layout.record_file, LOCK_FILE))
    ]
    return max(candidates, key=lambda path: path.stat().st_mtime, default=None)


@contextlib.contextmanager
def lock_output_directory(
    out: str | Path | None, default_path: Path, layout: DirectoryLayout, resume: bool
) -> Iterator[Path]:
    """Yield a directory that no other process writes to. A new one is removed again if the block leaves it empty.

    Args:
        out: The directory. It must pass `check_output_directory`.
        default_path: Without `out`, the first unused of this path, `default_path-2`, ... is created.
        layout: The kind of directory.
        resume: Whether the directory may hold a record.
    """
    if out:
        check_output_directory(out, layout, resume)
        path = expand_user_path(out)
        is_new = not path.exists()
        with convert_write_errors(path):
            path.mkdir(parents=True, exist_ok=True)
    else:
        path, is_new = create_numbered_directory(default_path), True
    lock = filelock.FileLock(path / LOCK_FILE)
    with convert_write_errors(path), contextlib.suppress(filelock.Timeout):
        lock.acquire(timeout=_RESUME_LOCK_TIMEOUT_S if resume else 0)
    if not lock.is_locked:
        raise InputError(f"{path}: another run is writing here. Let it finish, or choose another --out.")
    try:
        check_output_directory(path, layout, resume)  # another process may have written here before the lock
        yield path
    except (OSError, KeyboardInterrupt) as error:
        if (path / layout.record_file).is_file():
            error.add_note("To continue, repeat the command with --resume.")
        raise
    finally:
        if not (path / layout.record_file).exists():
            with contextlib.suppress(OSError):
                (path / LOCK_FILE).unlink()
                if is_new:
                    path.rmdir()
        lock.release()
