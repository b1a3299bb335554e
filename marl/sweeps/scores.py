"""How validation results compare: by fewer deadlocks and then by the objective, as when a run selects its policy."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from marl_traffic.envs.objective import Objective

# Optuna and Tune compare single numbers. With this factor, one deadlock in 10,000 episodes outweighs a day of delay,
# and a float still resolves delays to a microsecond.
_DEADLOCK_RATE_FACTOR = 1e9


@dataclass(frozen=True)
class Score:
    """The result of a policy, or the mean result of several, on the validation seeds."""

    objective_value: float
    deadlock_rate: float | None = None
    """None if deadlocks were not counted."""

    @classmethod
    def average(cls, objective: Objective, scores_by_task: Iterable[tuple[int, Self]]) -> Self:
        """Average pairs of a task index and a score, first within each task and then over the tasks."""
        pairs = list(scores_by_task)
        task_means = [
            fmean(score.objective_value for task, score in pairs if task == task_index)
            for task_index in sorted({task for task, _ in pairs})
        ]
        rates = [score.deadlock_rate for _, score in pairs if score.deadlock_rate is not None]
        return cls(objective.average_over_tasks(task_means), fmean(rates) if len(rates) == len(pairs) else None)

    def to_cost(self, objective: Objective, counts_deadlocks: bool = True) -> float:
        """Return a sort key that is lower for a better score."""
        deadlock_rate = (self.deadlock_rate or 0) if counts_deadlocks else 0
        return _DEADLOCK_RATE_FACTOR * deadlock_rate + objective.to_cost(self.objective_value)


def compute_costs(objective: Objective, scores: Sequence[Score | None]) -> list[float]:
    """Return the sort key of each score, and infinity for None.

    Deadlocks count only if every score has a rate. Release 0.3.0 stored none, which must not favour its results.
    """
    counts_deadlocks = all(score.deadlock_rate is not None for score in scores if score)
    return [score.to_cost(objective, counts_deadlocks) if score else float("inf") for score in scores]
