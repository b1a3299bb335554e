"""Removing time-of-day schedules (WAUTs), which would otherwise switch a signal away from its controller."""

from collections.abc import Collection
from functools import cache
from pathlib import Path

from marl_traffic.envs.sumo.scenarios.input_files import list_option_files, rewrite_input_file
from marl_traffic.envs.sumo.scenarios.scenario import Scenario
from marl_traffic.envs.temporary_files import create_temporary_directory


def remove_signal_schedules(scenario: Scenario, signal_ids: Collection[str]) -> dict[str, str]:
    """Return the scenario's options, with copies of its additional files in which `signal_ids` have no schedule."""

    @cache
    def get_unscheduled_file(path: Path) -> Path:
        """Return `path` itself unless it, or a file that it includes, has to change."""
        if path not in scenario.input_files:
            return path
        file = scenario.input_files[path]
        references = {name: get_unscheduled_file(target) for name, target in file.references.items()}
        if file.scheduled_signals.isdisjoint(signal_ids) and references == file.references:
            return path
        copy = create_temporary_directory() / "unscheduled.add.xml"
        rewrite_input_file(path, copy, references, signal_ids)
        return copy

    options = dict(scenario.options)
    if paths := list_option_files(options, ["additional-files"]):
        options["additional-files"] = ",".join(str(get_unscheduled_file(path)) for path in paths)
    return options
