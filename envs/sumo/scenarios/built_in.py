"""The generated scenarios that are selected by name."""

import re
from pathlib import Path

from marl_traffic.envs.errors import InputError
from marl_traffic.envs.sumo.scenarios import grids, towns

KINDS = ("grid", "arterial", *towns.FAMILIES)
MAX_RANGE_LENGTH = 1000
_FAMILY_PATTERN = f"(?P<family>{'|'.join(towns.FAMILIES)})"


def is_built_in(name: str, directory: Path = Path()) -> bool:
    """Return whether `name` selects a built-in scenario. A scenario of that name in `directory` takes precedence."""
    path = directory / name
    return name.partition(":")[0] in KINDS and not (path.is_file() or any(path.glob("*.sumocfg")))


def expand_scenario_range(name: str) -> list[str]:
    """Expand a range such as `town:1-40` to its scenario names. Any other name is returned as the only item."""
    match = re.fullmatch(_FAMILY_PATTERN + r":(?P<first>\d{1,9})-(?P<last>\d{1,9})", name)
    if not match:
        return [name]
    numbers = range(int(match["first"]), int(match["last"]) + 1)
    if not 1 <= len(numbers) <= MAX_RANGE_LENGTH:
        raise InputError(f"'{name}': write the lower number first, and name at most {MAX_RANGE_LENGTH:,} towns.")
    return [f"{match['family']}:{number}" for number in numbers]


def write_scenario(name: str, directory: Path, seconds: float, demand_scale: float = 1) -> Path:
    """Generate a built-in scenario and return the path of its .sumocfg.

    Stored runs contain a hash of the generated files, so their content must not change.

    Args:
        name: A name such as `grid:4x4` or `town:7`.
        directory: An empty temporary directory.
        seconds: The duration of the demand.
        demand_scale: A factor on every flow rate.
    """
    if not name.startswith(towns.FAMILIES):
        return grids.write_scenario(name, directory, seconds, demand_scale)
    match = re.fullmatch(_FAMILY_PATTERN + r"(?::(?P<number>\d{1,9}))?", name)
    if not match:
        raise InputError(f"'{name}' is not a built-in scenario. Write town:NUMBER; only `marl train` takes a range.")
    return towns.write_scenario(match["family"], int(match["number"] or 1), directory, seconds, demand_scale)
