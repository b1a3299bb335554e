"""The final test of a pretrained policy, on towns that neither training nor selection has used."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from marl_traffic.evaluation.runner import BASELINES, evaluate
from marl_traffic.policies.policy import Policy
from marl_traffic.pretraining.level import compute_delay_ratio
from marl_traffic.pretraining.town_sets import HeldOutTown, list_test_towns


class TownComparison(NamedTuple):
    """The mean delays of a policy and of `BASELINES` on one town."""

    town: HeldOutTown
    delay_s: float
    baseline_delays_s: dict[str, float]
    deadlocked_episode_count: int
    """Of the policy."""

    @property
    def delay_ratio(self) -> float:
        """The policy's delay over that of the best baseline. Below 1, the policy beats them all."""
        return compute_delay_ratio(self.delay_s, min(self.baseline_delays_s.values()))


def compare_on_test_towns(
    policy: str | Path | Policy, town_count: int = 50, seconds: float = 900, seeds: int = 1, **settings: Any
) -> Iterator[TownComparison]:
    """Evaluate `policy` and the baselines on the first `town_count` test towns, and yield each town's result.

    Args:
        policy: A policy, its file, or `pretrained`.
        town_count: The number of towns.
        seconds: The length of an episode.
        seeds: The number of episodes per town and controller.
        **settings: Further arguments of `evaluate`, such as `workers`.
    """
    for town in list_test_towns(town_count):
        evaluation = evaluate(
            town.name, [policy, *BASELINES], seeds=seeds, seconds=seconds, timing=town.timing, **settings
        )
        policy_result, *baseline_results = evaluation.controllers
        yield TownComparison(
            town,
            policy_result.delay_s,
            {result.name: result.delay_s for result in baseline_results},
            sum(episode.deadlocks > 0 for episode in policy_result.episodes),
        )
