"""Expansion of user-supplied paths."""

import os
from pathlib import Path


def expand_user_path(path: str | Path) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, leave the path unchanged if it names an unknown user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
