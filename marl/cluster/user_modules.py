"""The user's Python modules, for workers that cannot import them."""

import contextlib
import functools
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from marl_traffic.envs.errors import InputError
from marl_traffic.envs.pettingzoo.scenario import PREFIX as PETTINGZOO_PREFIX
from marl_traffic.policies.trust import PLUGIN_KEYS, list_import_paths

_EXCLUDED_PACKAGES = ("marl_traffic", "__main__", "__mp_main__")
_INSTALL_DIRECTORY_NAMES = {"site-packages", "dist-packages"}


def find_import_directories(settings: Mapping[str, Any]) -> set[str]:
    """Return the `sys.path` entries of the imported plug-ins that `settings` name, except for installed packages."""
    module_names = {
        import_path.removeprefix(PETTINGZOO_PREFIX).partition(":")[0]
        for key in PLUGIN_KEYS
        for import_path in list_import_paths(key, settings.get(key))
    }
    return find_module_directories(module_names)


def find_module_directories(module_names: Collection[str]) -> set[str]:
    """Return the `sys.path` entries of the imported modules `module_names`, except for installed packages."""
    if not module_names:
        return set()
    packages = {name.partition(".")[0] for name in module_names}
    return {directory for name, directory in _list_user_modules() if name.partition(".")[0] in packages}


@contextlib.contextmanager
def pickle_user_modules_by_value() -> Iterator[None]:
    """Make cloudpickle store the code of the user's functions and classes, instead of their import paths."""
    with contextlib.ExitStack() as stack:
        for name in dict(_list_user_modules()).keys() - cloudpickle.list_registry_pickle_by_value():
            if getattr(sys.modules[name], "__name__", None) == name:
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield


def serialize_modules(import_directories: Collection[str]) -> bytes:
    """Pickle, by value, every module that was imported from `import_directories`.

    Raises:
        InputError: A module holds a global that cannot be pickled.
    """
    if not import_directories:
        return bytes(cloudpickle.dumps({}))
    modules = {name: sys.modules[name] for name, path in _list_user_modules() if path in import_directories}
    with pickle_user_modules_by_value():  # the modules may refer to functions of user modules in other directories
        try:
            return bytes(cloudpickle.dumps(modules))
        except Exception as error:
            raise InputError(
                f"Cannot send the modules {', '.join(modules)} to the cluster: {error}. "
                "Create that object inside a function, or install the modules on every node."
            ) from error


def install_modules(serialized_modules: bytes) -> None:
    """Make the modules from `serialize_modules` importable in this process, unless it has imported them already."""
    for name, module in cloudpickle.loads(serialized_modules).items():
        sys.modules.setdefault(name, module)


def _list_user_modules() -> Iterator[tuple[str, str]]:
    """Yield the name and the `sys.path` entry of each imported module that is not installed."""
    standard_library = sysconfig.get_path("stdlib")
    for name, module in list(sys.modules.items()):
        file_name = getattr(module, "__dict__", {}).get("__file__")  # attribute access would load lazy modules
        if not isinstance(file_name, str) or name.partition(".")[0] in _EXCLUDED_PACKAGES:
            continue
        file = Path(file_name)
        is_installed = file_name.startswith(standard_library) or any(map(_is_install_directory, file.parents))
        depth = name.count(".") + (file.stem == "__init__")
        if not is_installed and file.is_absolute() and depth < len(file.parents):
            yield name, str(file.parents[depth])


@functools.cache
def _is_install_directory(directory: Path) -> bool:
    """Return whether packages are installed in `directory`, which may have any name, as with `pip install --target`."""
    return directory.name in _INSTALL_DIRECTORY_NAMES or any(directory.glob("*.dist-info"))
