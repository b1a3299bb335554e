"""Running the programs of the `eclipse-sumo` wheel, and writing their XML input."""

import os
import subprocess
import xml.etree.ElementTree as ET
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from marl_traffic.envs.errors import InputError
from marl_traffic.envs.processes import ManagedProcess
from marl_traffic.envs.temporary_files import check_temporary_storage, convert_storage_errors

# Validation may fetch schemas from the web, expands entities, and doubles the time to load a network.
NO_VALIDATION = {"xml-validation": "never", "xml-validation.net": "never"}
_MAX_ERROR_LENGTH = 2000


@cache
def get_sumo_home() -> Path:
    """Return the wheel's SUMO directory, regardless of any other installation."""
    return Path(str(distribution("eclipse-sumo").locate_file("sumo")))


def get_program_path(name: str) -> str:
    """Return the path of an executable such as `netconvert`."""
    return str(get_sumo_home() / "bin" / name)


def get_environment() -> dict[str, str]:
    """Return the environment variables with which to run SUMO's programs."""
    projection_data = str(get_sumo_home() / "data" / "proj")  # the variable's name depends on PROJ's version
    return {**os.environ, "SUMO_HOME": str(get_sumo_home()), "PROJ_DATA": projection_data, "PROJ_LIB": projection_data}


def format_arguments(options: Mapping[str, object]) -> list[str]:
    """Convert `{"end": 60}` to `["--end", "60"]`."""
    return [argument for key, value in options.items() for argument in (f"--{key}", str(value))]


def run_program(name: str, options: Mapping[str, object], subject: object, cwd: Path | None = None) -> bytes:
    """Run one of SUMO's executables and return its standard output.

    Args:
        name: The executable, such as `netconvert`.
        options: Its command-line options, without the leading dashes.
        subject: The file or scenario that an error message names.
        cwd: The working directory.

    Raises:
        InputError: The program failed.
    """
    return run_command([get_program_path(name), *format_arguments(options)], f"{subject}: {name} says:", cwd)


def run_command(command: Sequence[str], failure_message: str, cwd: Path | None = None) -> bytes:
    """Run a command in SUMO's environment and return its standard output.

    Raises:
        InputError: The command failed. The message is `failure_message` followed by the command's errors.
    """
    pipe = subprocess.PIPE
    with ManagedProcess(command, stdout=pipe, stderr=pipe, env=get_environment(), cwd=cwd) as process:
        stdout, stderr = process.communicate()
    check_temporary_storage()
    if process.returncode:
        raise InputError(f"{failure_message} {extract_errors(stderr.decode(errors='replace'))}")
    return stdout


def extract_errors(log: str) -> str:
    """Return a SUMO log from its first error on, as one line."""
    errors = log[max(log.find("Error: "), 0) :].replace("Quitting (on error).", "")
    return " ".join(errors.split())[:_MAX_ERROR_LENGTH]


def create_element(tag: str, children: Iterable[ET.Element] = (), /, **attributes: object) -> ET.Element:
    """Create an XML element. A trailing underscore is dropped from attribute names, as in `from_`."""
    element = ET.Element(tag, {name.removesuffix("_"): str(value) for name, value in attributes.items()})
    element.extend(children)
    return element


def write_xml(path: Path, root: ET.Element) -> Path:
    """Write an indented XML document to a temporary file, and return `path`."""
    ET.indent(root)
    with convert_storage_errors():
        ET.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
    return path
