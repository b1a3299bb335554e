"""Checkpoints: nested arrays and numbers in one safetensors file, with a checksum and without pickle."""

import errno
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from marl_traffic.algorithms.migration import migrate_snapshot
from marl_traffic.envs.errors import InputError
from marl_traffic.files import compute_checksum, replace_atomically

FORMAT = 2
"""Format 1 has no checksum, and other field names in its snapshot."""


@dataclass(frozen=True)
class Checkpoint:
    """The state from which a run resumes."""

    snapshot: dict[str, Any]
    """The state of the algorithm: dicts, lists and tuples of arrays and JSON scalars. Tuples are loaded as lists."""
    log_sizes: dict[str, int]
    """The size of each log file in bytes, by name."""


def save_checkpoint(file: Path, checkpoint: Checkpoint) -> None:
    """Replace `file` atomically."""
    arrays: dict[str, np.ndarray] = {}
    structure = json.dumps(_encode(vars(checkpoint), arrays))
    header = {"format": str(FORMAT), "state": structure, "checksum": _compute_checkpoint_checksum(structure, arrays)}
    with replace_atomically(file) as temporary_file:
        try:
            safetensors.numpy.save_file(arrays, temporary_file, header)
        except safetensors.SafetensorError as error:
            raise OSError(errno.EIO, str(error), str(file)) from None


def load_checkpoint(file: Path) -> Checkpoint:
    """Read a checkpoint of any format, and migrate it to the current one.

    Raises:
        InputError: The file is damaged, or its format is unknown.
    """
    try:
        with safetensors.safe_open(file, "numpy") as reader:
            header = reader.metadata()
            if header["format"] not in ("1", str(FORMAT)):
                raise InputError(f"{file}: its format is {header['format']}. Upgrade marl-traffic to read it.")
            arrays = {name: reader.get_tensor(name) for name in reader.keys()}  # noqa: SIM118
        if header["format"] != "1" and header["checksum"] != _compute_checkpoint_checksum(header["state"], arrays):
            raise _create_damaged_error(file, "the checksum does not match")
        state = _decode(json.loads(header["state"]), arrays)
        return Checkpoint(migrate_snapshot(state["snapshot"]), state["log_sizes"])
    except (safetensors.SafetensorError, LookupError, TypeError, json.JSONDecodeError) as error:
        raise _create_damaged_error(file, error) from None


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return `value` as JSON types. Each array moves to `arrays`, and leaves its name there as a reference."""
    if isinstance(value, np.ndarray):
        name = str(len(arrays))
        arrays[name] = np.require(value, requirements="C")
        return ["array", name]
    if isinstance(value, dict):
        return {key: _encode(item, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return ["list", *(_encode(item, arrays) for item in value)]
    return value


def _decode(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        tag, *items = value
        return arrays[items[0]] if tag == "array" else [_decode(item, arrays) for item in items]
    if isinstance(value, dict):
        return {key: _decode(item, arrays) for key, item in value.items()}
    return value


def _compute_checkpoint_checksum(structure: str, arrays: Mapping[str, np.ndarray]) -> str:
    return compute_checksum({**arrays, "state": np.frombuffer(structure.encode(), np.uint8)})


def _create_damaged_error(file: Path, cause: object) -> InputError:
    return InputError(f"{file}: damaged ({cause}). Restore it from a copy, or delete it to restart the run.")
