"""Resolving observations, rewards and controllers from a registered name or an import path."""

import difflib
import functools
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from marl_traffic.envs.errors import InputError

MIN_SIMILARITY = 0.75  # difflib's ratio for one wrong or transposed letter in four
MAX_COMPARED_LENGTH = 200  # difflib takes quadratic time


def suggest_close_match(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" if `name` is a likely misspelling of a name in `known`, or else "".

    Case and word separators are ignored.
    """
    candidates = {_normalize_name(candidate): candidate for candidate in sorted(known)}
    matches = difflib.get_close_matches(_normalize_name(name), candidates, n=1, cutoff=MIN_SIMILARITY)
    return f" Did you mean '{candidates[matches[0]]}'?" if matches else ""


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_ ]", "", name[:MAX_COMPARED_LENGTH]).casefold()


def is_import_path(name: str) -> bool:
    """Return whether `name` has the form `module:attribute` or `module.attribute`."""
    return ":" in name or "." in name


def resolve_plugin(
    kind: str, name: str, registry: Mapping[str, Callable[..., Any]], other_names: Iterable[str] = ()
) -> Callable[..., Any]:
    """Return the function or class that `name` refers to.

    Args:
        kind: What is being resolved, such as "reward", for error messages.
        name: A key of `registry`, or an import path. The working directory is searched last.
        registry: The built-in plug-ins by name.
        other_names: Further valid names that the caller handles, to list in error messages.

    Raises:
        InputError: `name` is unknown, cannot be imported, or is not callable.
    """
    if name in registry:
        return registry[name]
    if not is_import_path(name):
        known_names = [*other_names, *registry]
        raise InputError(
            f"Unknown {kind} '{name}'.{suggest_close_match(name, known_names)} "
            f"Choose from {', '.join(known_names)}, or name a custom one as module:name."
        )
    try:
        # The working directory may be untrusted, so it joins the import path only if the module has to come from it.
        package_name = re.split(r"[.:]", name)[0]
        if package_name not in sys.modules and not importlib.util.find_spec(package_name):
            add_import_directory(str(Path.cwd()))
        plugin = pkgutil.resolve_name(name)
    except Exception as error:
        raise InputError(
            f"Cannot import the {kind} '{name}': {type(error).__name__}: {error}. "
            "Name it as module:name, with the module installed or in the working directory."
        ) from error
    if not callable(plugin):
        raise InputError(f"The {kind} '{name}' is neither a function nor a class. Name one as module:name.")
    return plugin


def add_import_directory(directory: str) -> None:
    """Append `directory` to `sys.path`, where it cannot shadow an installed module.

    Console scripts and Ray workers do not have the user's working directory on their path.
    """
    if directory not in sys.path:
        sys.path.append(directory)


def instantiate_for_episode(plugin: Callable[..., Any]) -> Callable[..., Any]:
    """Return a new instance if `plugin` is a class, so that its state lasts one episode. Return a function as it is."""
    is_class = isinstance(plugin.func if isinstance(plugin, functools.partial) else plugin, type)
    return plugin() if is_class else plugin
