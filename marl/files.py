"""Output files and directories: atomic writes that never overwrite user data, checksums, and JSON records."""

import contextlib
import hashlib
import itertools
import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, overload

import numpy as np
from pydantic import TypeAdapter, ValidationError

from marl_traffic.envs.errors import InputError
from marl_traffic.envs.paths import expand_user_path

_LOCK_FILE = ".lock"
_STAGING_SUFFIX = ".partial"
_DEFAULT_REMEDY = "Choose another --out."


def compute_checksum(arrays: Mapping[str, np.ndarray]) -> str:
    """Return the SHA-256 hex digest of the names, dtypes, shapes and values of `arrays`, in any key order."""
    checksum = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        checksum.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        checksum.update(np.ascontiguousarray(array).data)
    return checksum.hexdigest()


@contextlib.contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot write here ({error.strerror or error}). Choose another path.") from None


def validate_output_directory(name: str | Path, remedy: str = _DEFAULT_REMEDY) -> Path:
    """Check that `name` is writable and is absent or an empty directory. Nothing is created.

    Args:
        name: The directory, as the user typed it.
        remedy: The last sentence of the error message.

    Returns:
        The path, with `~` expanded.
    """
    path = expand_user_path(name)
    with convert_write_errors(path):
        if path.exists(follow_symlinks=False) and not _is_empty_directory(path):
            raise InputError(f"{path} exists and is never overwritten. {remedy}")
        _create_staging_directory(path).rmdir()
    return path


def validate_new_file(name: str | Path, *suffixes: str) -> Path:
    """Check that `name` is writable, is absent, and has one of `suffixes` if there are any. Nothing is created.

    Returns:
        The path, with `~` expanded.
    """
    path = expand_user_path(name)
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the file name must end in {' or '.join(suffixes)}.")
    with convert_write_errors(path):
        if path.exists(follow_symlinks=False):
            raise InputError(f"{path} exists and is never overwritten. Choose another name.")
        _create_staging_directory(path).rmdir()
    return path


@contextlib.contextmanager
def stage_output_directory(name: str | Path, remedy: str = _DEFAULT_REMEDY) -> Iterator[Path]:
    """Yield a hidden directory that becomes `name` if the block succeeds, and is deleted otherwise.

    `name` must be absent or empty. Its missing parents are also created only on success. An `OSError` in the block
    becomes an `InputError`. Call `validate_output_directory` before slow work, and write the results here after it.
    """
    path = validate_output_directory(name, remedy)
    with _open_staging_directory(path) as staging_directory:
        yield staging_directory
        validate_output_directory(path, remedy)
        if path.is_dir():  # renaming over it would break a mount point, a symbolic link or a shell's working directory
            for entry in list(staging_directory.iterdir()):
                entry.rename(path / entry.name)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            staging_directory.rename(path)


@contextlib.contextmanager
def stage_output_file(name: str | Path) -> Iterator[Path]:
    """Yield a temporary path, with the same file name, that becomes the new file `name` if the block succeeds."""
    path = validate_new_file(name)
    with _open_staging_directory(path) as staging_directory:
        yield staging_directory / path.name
        validate_new_file(path).parent.mkdir(parents=True, exist_ok=True)
        (staging_directory / path.name).rename(path)


def _is_empty_directory(path: Path) -> bool:
    """Ignore the lock file and the staging files that a killed process leaves behind."""
    return path.is_dir() and all(
        (entry.name == _LOCK_FILE and not entry.lstat().st_size) or entry.match(f".*{_STAGING_SUFFIX}")
        for entry in path.iterdir()
    )


def _create_staging_directory(path: Path) -> Path:
    """Use `path` or its nearest existing ancestor, so that the final rename stays within one file system."""
    parent = next(ancestor for ancestor in (path, *path.absolute().parents) if ancestor.exists())
    staging_directory = parent / f".{secrets.token_hex(8)}{_STAGING_SUFFIX}"
    staging_directory.mkdir()  # `tempfile.mkdtemp` would ignore the umask
    return staging_directory


@contextlib.contextmanager
def _open_staging_directory(path: Path) -> Iterator[Path]:
    with convert_write_errors(path):
        staging_directory = _create_staging_directory(path)
        try:
            yield staging_directory
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def find_unused_path(stem: Path) -> Path:
    """Return the first of `stem`, `stem-2`, `stem-3`, ... that does not exist."""
    numbered_paths = (stem.with_name(f"{stem.name}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([stem], numbered_paths) if not path.exists(follow_symlinks=False))


def create_numbered_directory(stem: Path) -> Path:
    """Create the first of `stem`, `stem-2`, `stem-3`, ... that does not exist. Concurrent calls never collide."""
    with convert_write_errors(stem.parent):
        stem.parent.mkdir(parents=True, exist_ok=True)
        while True:
            path = find_unused_path(stem)
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                return path


@contextlib.contextmanager
def create_provisional_directory(stem: Path) -> Iterator[Path]:
    """Create a numbered directory. If the block fails, delete it and the parents that were created for it."""
    with convert_write_errors(stem):
        new_parents = [parent for parent in stem.parents if not parent.exists()]
    path = create_numbered_directory(stem)
    try:
        yield path
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):  # another process has written there since
            for parent in new_parents:
                parent.rmdir()
        raise


@contextlib.contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds. Readers never see a partial file."""
    temporary_path = path.with_name(f".{path.name}{_STAGING_SUFFIX}")
    temporary_path.unlink(missing_ok=True)  # writing would follow a symbolic link of this name
    try:
        yield temporary_path
        with temporary_path.open("ab") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def replace_file(path: Path, content: bytes | str) -> None:
    """Write `content` to `path` atomically, replacing any existing file."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


@overload
def parse_record(content: bytes | str, source: object, latest_format: int) -> dict[str, Any]: ...
@overload
def parse_record[Record](content: bytes | str, source: object, latest_format: int, schema: type[Record]) -> Record: ...
def parse_record(content: bytes | str, source: object, latest_format: int, schema: Any = dict) -> Any:
    """Parse and validate a versioned JSON document.

    Args:
        content: A JSON object with the key `format`.
        source: The file to name in error messages.
        latest_format: Formats from 1 to this one are accepted.
        schema: A pydantic model, dataclass or `TypedDict` to validate the document against.

    Raises:
        InputError: The JSON is invalid, a field is missing or has the wrong type, or the format is unknown.
    """
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise create_damaged_file_error(source, error) from None
    if not isinstance(document, dict) or type(document.get("format")) is not int:
        raise create_damaged_file_error(source, "expected a JSON object with the integer field 'format'")
    if not 1 <= document["format"] <= latest_format:
        raise InputError(f"{source}: its format is {document['format']}. Upgrade marl-traffic to read it.")
    try:
        return TypeAdapter(schema).validate_python(document)
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"]))
        raise create_damaged_file_error(source, f"{field or 'document'}: {first_error['msg']}") from None


@overload
def read_record(path: Path, latest_format: int) -> dict[str, Any]: ...
@overload
def read_record[Record](path: Path, latest_format: int, schema: type[Record]) -> Record: ...
def read_record(path: Path, latest_format: int, schema: Any = dict) -> Any:
    """Read a versioned JSON file. See `parse_record`."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise create_damaged_file_error(path, error.strerror) from None
    return parse_record(content, path, latest_format, schema)


def create_damaged_file_error(source: object, cause: object) -> InputError:
    """Return the error for a stored file that cannot be used."""
    return InputError(f"{source}: damaged, or not written by marl-traffic ({cause}). Restore it from a copy.")
