"""The results of an evaluation, and their JSON form."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from marl_traffic.envs.objective import Objective
from marl_traffic.files import replace_file

FORMAT = 1
FILE_NAME = "evaluation.json"
PLOT_DATA_FILE = "pictures.json"


@dataclass(frozen=True)
class ControllerResult[Episode](ABC):
    """The episodes of one controller on all test seeds."""

    name: str
    objective: Objective
    episodes: list[Episode]
    settings: dict[str, Any]
    """The environment settings that are specific to this controller, such as its sensing."""
    policy: dict[str, Any] | None
    """The identity of a learned controller. See `Policy.get_identity`."""
    release: str | None
    """See `NamedController.release`."""
    label: str | None
    """The label of a learned controller, such as "shared-dqn+prior"."""

    @abstractmethod
    def serialise_episode(self, episode: Episode) -> dict[str, Any]:
        """Return the `seed` and the metrics of `episode` as JSON data."""

    @cached_property
    def _episode_records(self) -> list[dict[str, Any]]:
        return [self.serialise_episode(episode) for episode in self.episodes]

    def compute_mean(self, metric: str) -> float:
        """Return the mean of `metric` over the episodes. A value of None counts as 0."""
        return fmean(record[metric] or 0 for record in self._episode_records)

    @property
    def objective_mean(self) -> float:
        """The mean of the objective over the test seeds."""
        return self.compute_mean(self.objective.name)

    @property
    def objective_margin(self) -> float | None:
        """The half-width of the 95% Student's t interval of `objective_mean`. None for a single episode."""
        from scipy.special import stdtrit

        values = [record[self.objective.name] for record in self._episode_records]
        if len(values) < 2:
            return None
        return float(stdtrit(len(values) - 1, 0.975) * stdev(values) / len(values) ** 0.5)

    def to_json(self) -> dict[str, Any]:
        """Return this controller's entry in `evaluation.json`."""
        return {
            "name": self.name,
            "label": self.label,
            self.objective.name: self.objective_mean,
            get_margin_key(self.objective): self.objective_margin,
            "settings": self.settings,
            "policy": self.policy,
            "release": self.release,
            "episodes": [self.serialise_episode(episode) for episode in self.episodes],
        }


def get_margin_key(objective: Objective) -> str:
    """Return the JSON key of the objective's margin, with the unit last: `delay_margin_s`, `mean_return_margin`."""
    unit_suffix = f"_{objective.unit}" if objective.unit else ""
    return f"{objective.name.removesuffix(unit_suffix)}_margin{unit_suffix}"


@dataclass(frozen=True)
class Evaluation[Result: ControllerResult[Any]]:
    """The results of several controllers on the same test seeds. Index it by controller name."""

    scenario: str
    objective: Objective
    controllers: list[Result]
    """In the order in which they were passed."""
    notes: list[str]
    """Inherited settings, unfinished runs and problems of the scenario."""
    conditions: dict[str, Any]
    """The scenario's digest and the settings that define the task. Results are comparable only if these are equal."""
    plot_data: dict[str, Any] | None = None
    """The data behind a report's traffic figures."""

    @property
    def timing(self) -> str | None:
        """The timing rules, for signal control."""
        return self.conditions.get("timing")

    @property
    def seconds(self) -> float | None:
        """The simulated length of an episode, for signal control."""
        return self.conditions.get("seconds")

    def __getitem__(self, name: str | Path) -> Result:
        return {result.name: result for result in self.controllers}[str(name)]

    def to_json(self) -> dict[str, Any]:
        """Return the document that `marl evaluate --json` prints."""
        return {
            "format": FORMAT,
            "scenario": self.scenario,
            "objective": self.objective.name,
            "timing": self.timing,
            "seconds": self.seconds,
            "notes": self.notes,
            "conditions": self.conditions,
            "controllers": [result.to_json() for result in self.controllers],
        }

    def save(self, directory: Path) -> None:
        """Write `evaluation.json` and any plot data into the existing `directory`."""
        if self.plot_data is not None:
            replace_file(directory / PLOT_DATA_FILE, json.dumps({"format": FORMAT, **self.plot_data}))
        replace_file(directory / FILE_NAME, json.dumps(self.to_json(), indent=1))
