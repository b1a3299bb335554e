"""Checking that a stored sweep is the one that the user asks to resume."""

from collections.abc import Iterable
from pathlib import Path

from marl_traffic.config import read_config_file
from marl_traffic.environments import AnyScenario
from marl_traffic.envs.errors import InputError
from marl_traffic.envs.paths import expand_user_path
from marl_traffic.policies.trust import PLUGIN_KEYS, check_plugins_trusted, list_import_paths
from marl_traffic.sweeps.record import FILE_NAME, SweepRecord
from marl_traffic.sweeps.sweep_files import SweepFile
from marl_traffic.training.output_directory import DirectoryLayout, check_output_directory
from marl_traffic.training.run_directory import RUN_LAYOUT, RunDirectory, list_accepted_digests

SWEEP_LAYOUT = DirectoryLayout(
    "sweep", FILE_NAME, SweepRecord.load, ("tune", "trials", "trials/*", "baselines", "baselines/*")
)


def is_format_1_sweep(directory: str | Path) -> bool:
    """Return whether `directory` holds a sweep that release 0.3.0 or an earlier one started.

    Raises:
        InputError: `directory` is neither empty nor a sweep.
    """
    is_stored = check_output_directory(directory, SWEEP_LAYOUT, resume=True)
    return is_stored and SweepRecord.load(expand_user_path(directory)).format == 1


def load_matching_record(directory: Path, sweep_file: SweepFile, scenarios: Iterable[AnyScenario]) -> SweepRecord:
    """Return the record in `directory`.

    Raises:
        InputError: It was started with other settings or scenario files, or names code that `sweep_file` does not.
    """
    record = SweepRecord.load(directory)
    accepted_digests = [set(list_accepted_digests(scenario)) for scenario in scenarios]
    stored_digests = set(record.digests)
    if not (
        all(digests & stored_digests for digests in accepted_digests)
        and stored_digests <= set().union(*accepted_digests)
    ):
        raise InputError(f"{directory} was started on other scenario files. Restore them, or start a new sweep.")
    if not _has_same_spec(record, sweep_file):
        raise InputError(
            f"{directory} was started with another file or other settings. Use those, or start a new sweep."
        )
    _check_plugins_trusted(directory, record, sweep_file)
    return record


def read_skipped_signals(directory: Path) -> frozenset[str]:
    """Return the ids of the signals that the stored trials of the sweep in `directory` left uncontrolled."""
    record_files = directory.glob(f"trials/*/{RUN_LAYOUT.record_file}")
    return frozenset(id_ for file in record_files for id_ in RunDirectory(file.parent).record["skipped_signals"])


def _has_same_spec(record: SweepRecord, sweep_file: SweepFile) -> bool:
    stored, requested = record.spec.model_dump(mode="json"), sweep_file.spec.model_dump(mode="json")
    for spec in stored, requested:
        spec["settings"] |= record.release_settings
    if record.format == 1 and sweep_file.base_config_file:
        # Format 1 selected other keys from the base config. The sweep continues with that selection.
        base_values = read_config_file(sweep_file.base_config_file, with_derived=True).values
        for key in stored["settings"].keys() ^ requested["settings"].keys():
            settings = stored["settings"] if key in stored["settings"] else requested["settings"]
            if key in base_values and settings[key] == base_values[key]:
                del settings[key]
    return stored == requested


def _check_plugins_trusted(directory: Path, record: SweepRecord, sweep_file: SweepFile) -> None:
    """Trials take their values from the record, so it may only name code that the user's file names."""
    trusted_paths: dict[str, list[str]] = {key: [] for key in PLUGIN_KEYS}
    for settings in sweep_file.spec.list_extreme_settings():
        for key, paths in trusted_paths.items():
            paths += list_import_paths(key, settings.get(key))
    for values in record.spec.settings, *(configuration.values for configuration in record.configurations):
        check_plugins_trusted(directory, values, trusted_paths)
