"""The record of a sweep, `sweep.json`: its specification, its configurations and the result of each trial."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, Field

from marl_traffic.config import Config, format_label, validate_settings
from marl_traffic.config.release_defaults import FORMAT_1_RELEASE
from marl_traffic.envs.errors import InputError
from marl_traffic.envs.objective import OBJECTIVES, Objective
from marl_traffic.files import create_damaged_file_error, read_record, replace_file
from marl_traffic.names import format_count, get_title
from marl_traffic.sweeps.scores import Score, compute_costs
from marl_traffic.sweeps.spec import Settings, SweepSpec
from marl_traffic.training.run_directory import RecordId

FORMAT = 2
"""In format 1, `settings` holds those values of the base config that differed from their defaults. In format 2 it
holds those that the user wrote."""
FILE_NAME = "sweep.json"


@dataclass(frozen=True)
class ScheduleEntry:
    """With PBT, one interval in the training of a trial's weights."""

    from_episode: Annotated[int, Field(ge=0)]
    """The number of episodes before it."""
    configuration: int
    """The number of the configuration that trained it."""
    values: Settings
    """Of the sampled keys."""


@dataclass
class Trial:
    """One configuration on one task with one seed."""

    name: Annotated[str, Field(pattern=r"^\w[\w-]*$")]
    """The name of its run directory."""
    task: int
    """An index into `SweepSpec.tasks`."""
    seed: int
    status: Literal["open", "finished", "failed", "stopped"] = "open"
    validation_objective: Annotated[float | None, Field(validation_alias=AliasChoices(*OBJECTIVES))] = None
    """In the file, its key is the name of the objective."""
    error: str | None = None
    label: str | None = None
    """Of the learner, once the trial has finished. Calibration and `init` can change it from what the sweep states."""
    deadlock_rate: Annotated[float, Field(ge=0, le=1)] | None = None
    """On the validation seeds. None if deadlocks were not counted."""
    rungs: dict[int, Score] = field(default_factory=dict)
    """With ASHA, the score at each rung that it has reached, by the percentage of training."""
    schedule: list[ScheduleEntry] = field(default_factory=list)
    """With PBT, the settings and the ancestry of its weights. An entry starts where they were copied and mutated."""

    @property
    def directory_name(self) -> str:
        """Relative to the sweep directory."""
        return f"trials/{self.name}"

    @property
    def score(self) -> Score | None:
        """None until it has finished."""
        return None if self.validation_objective is None else Score(self.validation_objective, self.deadlock_rate)

    @property
    def scheduled_settings(self) -> Settings:
        """The settings with which a run repeats `schedule`."""
        if not self.schedule:
            return {}
        first_entry, *later_entries = self.schedule
        changes = {entry.from_episode: entry.values for entry in later_entries}
        return first_entry.values | {"schedule": changes} if changes else dict(first_entry.values)


@dataclass
class Configuration:
    """One grid point with one sample of the other varied keys."""

    number: int
    """Counts from 1, in the order of creation."""
    point: int
    """An index into `SweepSpec.grid_points`."""
    variant: str
    values: Settings
    """With PBT, the latest ones."""
    trials: Annotated[list[Trial], Field(min_length=1)]
    completed_generations: Annotated[int, Field(ge=0)] = 0
    """With PBT, how often its population has been ranked."""
    pending_donor: int | None = None
    """With PBT, the number of the configuration whose runs have yet to be copied over those of this one."""

    @property
    def is_open(self) -> bool:
        """Whether one of its trials has yet to end."""
        return any(trial.status == "open" for trial in self.trials)

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.variant, format_settings(self.values)])) or "base settings"

    def list_results(self, task: int) -> list[float]:
        """Return the validation objective of each finished trial on `task`."""
        values = [trial.validation_objective for trial in self.trials if trial.task == task]
        return [value for value in values if value is not None]


@dataclass
class SweepRecord:
    """The content of `sweep.json`. Its presence marks a directory as a sweep."""

    id: RecordId
    spec: SweepSpec
    digests: list[str]
    """Of the scenarios, sorted."""
    configurations: list[Configuration]
    format: int = field(default=FORMAT, kw_only=True)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the record in `directory`. This imports no plug-in.

        Raises:
            InputError: The file is damaged.
        """
        record = read_record(directory / FILE_NAME, FORMAT, cls)
        spec = record.spec
        point_indices, task_indices = range(len(spec.grid_points)), range(len(spec.tasks))
        for configuration in record.configurations:
            matches_spec = (
                configuration.point in point_indices
                and spec.sampled_domains.keys() <= configuration.values.keys()
                and {trial.task for trial in configuration.trials} == set(task_indices)
                and record._has_valid_ancestry(configuration)
            )
            finished_trials = [trial for trial in configuration.trials if trial.status == "finished"]
            if not matches_spec or any(trial.validation_objective is None for trial in finished_trials):
                cause = f"configuration {configuration.number} is incomplete, or does not match 'spec'"
                raise create_damaged_file_error(directory / FILE_NAME, cause)
        return record

    @property
    def objective(self) -> Objective:
        return self.spec.objective

    @property
    def release_settings(self) -> Settings:
        """What keeps the defaults of the release that started the sweep, for all its trials and baselines."""
        return {"defaults": FORMAT_1_RELEASE} if self.format == 1 else {}

    def save(self, directory: Path) -> None:
        """Replace the record in `directory` atomically."""
        spec = self.spec.model_dump(mode="json")
        spec["space"] = {
            key: domain.model_dump(mode="json", exclude_none=True) for key, domain in self.spec.space.items()
        }
        configurations = [asdict(configuration) for configuration in self.configurations]
        objective_name = self.objective.name
        for configuration in configurations:
            for trial in configuration["trials"]:
                trial[objective_name] = trial.pop("validation_objective")
        document: dict[str, Any] = {"format": self.format, "id": self.id, "spec": spec, "digests": self.digests}
        replace_file(
            directory / FILE_NAME, json.dumps(document | {"configurations": configurations}, indent=1, default=str)
        )

    def list_configurations(self, point: int) -> list[Configuration]:
        """Return the configurations at the grid point with index `point`."""
        return [configuration for configuration in self.configurations if configuration.point == point]

    def get_settings(self, configuration: Configuration, task: int) -> Settings:
        """Return the settings of `configuration` on the task with index `task`, without a seed."""
        return self.get_trial_settings(configuration, next(item for item in configuration.trials if item.task == task))

    def get_trial_settings(self, configuration: Configuration, trial: Trial) -> Settings:
        """Return the settings of `trial`, without its seed."""
        values = configuration.values | trial.scheduled_settings
        return self.release_settings | self.spec.get_settings(
            configuration.variant, values, self.spec.tasks[trial.task]
        )

    def format_learners(self, configuration: Configuration) -> str:
        """Return the distinct labels of the learners in `configuration`. This imports no plug-in."""
        labels = [trial.label for trial in configuration.trials if trial.label]
        if not labels:
            with contextlib.suppress(InputError):  # its trials have failed with this error
                labels = [format_label(validate_settings(Config, self.get_settings(configuration, task=0)))]
        return " / ".join(dict.fromkeys(labels))

    def compute_score(self, configuration: Configuration) -> Score | None:
        """Return the mean score over seeds and then tasks, or None unless every trial has finished."""
        scores = [(trial.task, trial.score) for trial in configuration.trials if trial.score]
        has_finished = all(trial.status == "finished" for trial in configuration.trials)
        return Score.average(self.objective, scores) if has_finished else None

    def compute_costs(self, configurations: Sequence[Configuration]) -> list[float]:
        """Return sort keys that are lower for better configurations, and infinite for those without a score."""
        return compute_costs(self.objective, [self.compute_score(configuration) for configuration in configurations])

    def rank_configurations(self) -> list[Configuration]:
        """Return the configurations from best to worst."""
        costs = self.compute_costs(self.configurations)
        return [self.configurations[index] for index in sorted(range(len(costs)), key=costs.__getitem__)]

    def find_best_configuration(self) -> Configuration | None:
        """Return the best of the configurations whose trials have all finished, if there is one."""
        return next((item for item in self.rank_configurations() if self.compute_score(item)), None)

    def find_best_trial(self) -> Trial | None:
        """Return the best trial of the best configuration on the first task, if there is one."""
        configuration = self.find_best_configuration()
        trials = [trial for trial in configuration.trials if trial.task == 0] if configuration else []
        costs = compute_costs(self.objective, [trial.score for trial in trials])
        return trials[costs.index(min(costs))] if trials else None

    def _has_valid_ancestry(self, configuration: Configuration) -> bool:
        """Return whether its schedules set only the sampled keys, and any donor is in its population."""
        sampled_keys = self.spec.sampled_domains.keys() if self.spec.pbt else None
        if any(entry.values.keys() != sampled_keys for trial in configuration.trials for entry in trial.schedule):
            return False
        return configuration.pending_donor is None or any(
            other.number == configuration.pending_donor and other is not configuration
            for other in self.list_configurations(configuration.point)
        )


def format_settings(settings: Settings) -> str:
    """Return `settings` as a short label, such as "algo=qmix, lr=0.00123"."""

    def format_value(key: str, value: Any) -> str:
        if key in ("scenario", "init", "teacher") and isinstance(value, str):
            return get_title(value)
        if key == "schedule" and isinstance(value, dict) and value:
            last_values = value[max(value, key=int)]
            return f"{format_count(len(value), 'change')} up to ({format_settings(last_values)})"
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{key}={format_value(key, value)}" for key, value in settings.items())
