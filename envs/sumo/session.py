"""One run of SUMO, with a temporary directory that receives every file it writes."""

import threading
import weakref
import xml.etree.ElementTree as ET
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self, cast

from marl_traffic.envs.sumo import tools
from marl_traffic.envs.sumo.child_process import SimulatorProxy
from marl_traffic.envs.sumo.simulator import Simulator, is_libsumo_busy
from marl_traffic.envs.sumo.values import parse_list
from marl_traffic.envs.temporary_files import TemporaryDirectory, check_temporary_storage, convert_storage_errors

_MAX_DIRECTORY_DEPTH = 64
_start_lock = threading.Lock()  # two threads must not both find libsumo idle


class SumoSession:
    """A simulation that shares no state with any other, and writes nothing outside `directory`.

    Args:
        options: SUMO's command-line options, without the leading dashes.
        additions: Elements to load as one more additional file.
        backend: "libsumo" (in a child process if this one already has a simulation), "child" (always in a child
            process, so that a crash raises `SumoCrashError`), "traci" or "gui".

    Attributes:
        simulator: The running simulation.
        directory: Holds every output file under its base name, including those that the scenario requests.
    """

    def __init__(
        self, options: Mapping[str, object], additions: Sequence[ET.Element] = (), backend: str = "libsumo"
    ) -> None:
        self._temporary_directory = TemporaryDirectory()
        self.directory = self._temporary_directory.path
        try:
            self.simulator = _start_simulator(self._build_options(options, additions), backend, self.directory)
        except BaseException:
            self._temporary_directory.remove()
            raise
        self._close_simulator = weakref.finalize(self, self.simulator.close)

    def _build_options(self, options: Mapping[str, object], additions: Sequence[ET.Element]) -> dict[str, object]:
        session_options = {
            **options,
            **tools.NO_VALIDATION,
            "xml-validation.routes": "never",
            "no-step-log": True,
            "no-warnings": True,
            # SUMO inserts the prefix between an output's directory and its base name. Ascending to the root first
            # redirects every output, including those named in additional files.
            "output-prefix": f"{'../' * _MAX_DIRECTORY_DEPTH}{self.directory.relative_to('/')}/",
        }
        if additions:
            file = tools.write_xml(self.directory / "marl.add.xml", tools.create_element("additional", additions))
            scenario_files = parse_list(str(options.get("additional-files", "")))
            session_options["additional-files"] = ",".join([*scenario_files, str(file)])
        return session_options

    def stop(self) -> None:
        """End the simulation, and keep its output files for reading.

        Raises:
            TemporaryStorageError: The disk is full, so the files may be incomplete.
        """
        self._close_simulator()
        check_temporary_storage()

    def close(self) -> None:
        """End the simulation and remove its output files."""
        try:
            self._close_simulator()
        finally:
            self._temporary_directory.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _start_simulator(options: Mapping[str, object], backend: str, directory: Path) -> Simulator:
    log_file = directory / "marl.console"
    with convert_storage_errors():
        log_file.touch()
    with _start_lock:
        if backend == "child" or (backend == "libsumo" and is_libsumo_busy()):
            return cast(Simulator, SimulatorProxy(options, log_file))
        return Simulator.start(options, backend, log_file)
