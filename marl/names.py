"""Display names, file name components and counts."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

_GENERIC_STEMS = ("scenario", "osm", "run", "policy")
_MAX_SLUG_LENGTH = 60


def slugify(text: str) -> str:
    """Convert arbitrary text to a safe file name component."""
    return re.sub(r"[^\w]+", "-", text).strip("-")[-_MAX_SLUG_LENGTH:] or "unnamed"


def get_title(name: str | Path) -> str:
    """Return the display name of a scenario or policy: its file's stem, or its directory's name if that is generic."""
    path = Path(name)
    stem = path.stem if path.suffix in (".sumocfg", ".safetensors") else path.name
    return path.parent.name if stem in _GENERIC_STEMS and path.parent.name else stem


def format_count(count: int, noun: str) -> str:
    """Return "1 seed" or "2 seeds", for a `noun` with a regular plural."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def make_names_unique(names: Sequence[str]) -> list[str]:
    """Append " (2)", " (3)", ... to each repetition in `names`, skipping results that are in `names` already."""
    unique_names: list[str] = []
    for name in names:
        if name in unique_names:
            candidates = (f"{name} ({number})" for number in itertools.count(2))
            name = next(candidate for candidate in candidates if candidate not in {*names, *unique_names})
        unique_names.append(name)
    return unique_names
