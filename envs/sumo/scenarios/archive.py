"""A scenario together with the content of its files, for workers that do not share the file system."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from marl_traffic.envs.sumo.scenarios.input_files import (
    INPUT_FILE_OPTIONS,
    list_option_files,
    scan_input_files,
    write_input_files,
)
from marl_traffic.envs.sumo.scenarios.scenario import Scenario
from marl_traffic.envs.temporary_files import create_temporary_directory


@dataclass(frozen=True)
class ScenarioArchive:
    """A picklable copy of every file that SUMO reads for a scenario."""

    scenario: Scenario
    contents: dict[Path, bytes]

    @classmethod
    def from_scenario(cls, scenario: Scenario) -> Self:
        """Read the scenario's input files."""
        return cls(scenario, {path: path.read_bytes() for path in scenario.input_files})

    def extract(self) -> Scenario:
        """Write the files to a temporary directory, and return a scenario that uses them. Its digest is unchanged."""
        scenario = self.scenario
        copies = write_input_files(scenario.input_files, self.contents.__getitem__, create_temporary_directory())
        file_options = {
            key: ",".join(str(copies.get(path, path)) for path in list_option_files(scenario.options, [key]))
            for key in INPUT_FILE_OPTIONS
            if key in scenario.options
        }
        input_files = scan_input_files(list_option_files(file_options))
        return replace(scenario, options=scenario.options | file_options, input_files=input_files)
