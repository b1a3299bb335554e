"""Running W&B offline, and reading the files that its client writes."""

import os
import struct

API_KEY = "5ec2e7" * 6 + "abcd"
_BLOCK_SIZE = 32768
_HEADER = struct.Struct("<IHB")  # checksum, length, fragment type
_FINAL_FRAGMENT_TYPES = (1, 4)


def get_offline_environment(directory):
    """Return environment variables that keep W&B offline, with all its files in `directory`."""
    directories = {f"WANDB_{name}_DIR": str(directory / "wandb-home") for name in ("CACHE", "CONFIG", "DATA")}
    return os.environ | directories | {"WANDB_MODE": "offline", "WANDB_API_KEY": API_KEY}


def read_wandb_records(run_directory):
    """Yield the protocol buffers in an offline run's log, which has LevelDB's format. A killed client truncates it."""
    from wandb.proto.wandb_internal_pb2 import Record

    content = b"".join(file.read_bytes() for file in run_directory.glob("*.wandb"))
    offset, message = _HEADER.size, b""  # the file header has the size of a fragment header
    while offset + _HEADER.size <= len(content):
        _, length, fragment_type = _HEADER.unpack_from(content, offset)
        start, offset = offset + _HEADER.size, offset + _HEADER.size + length
        if offset > len(content):
            return
        message += content[start:offset]
        if (padding := -offset % _BLOCK_SIZE) < _HEADER.size:
            offset += padding
        if fragment_type in _FINAL_FRAGMENT_TYPES:
            yield Record.FromString(message)
            message = b""


def read_history_rows(records):
    """Return one mapping of JSON text per logged row."""
    return [{item.key or item.nested_key[0]: item.value_json for item in record.history.item} for record in records]
