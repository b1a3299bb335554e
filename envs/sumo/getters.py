"""TraCI's getters without libsumo's Python wrappers, which add a third to the time of each call."""

from collections.abc import Callable
from typing import Any


def find_getter(sumo: Any, domain: str, variable: str) -> Callable[[str], Any]:
    """Return the function from an object's id to its `variable`, such as `vehicle.getSpeed` for "vehicle", "Speed".

    Args:
        sumo: The `libsumo` module or a TraCI connection.
        domain: The kind of object.
        variable: The getter's name without `get`.
    """
    if extension_module := vars(sumo).get("_libsumo"):
        return getattr(extension_module, f"{domain}_get{variable}")
    return getattr(getattr(sumo, domain), f"get{variable}")
