"""Policy selection: comparing checkpoints with the baselines on held-out towns."""

import math
import statistics
from typing import NamedTuple

from marl_traffic.algorithms.learning.multi_task import MultiTaskSpec
from marl_traffic.algorithms.seeds import get_validation_seeds
from marl_traffic.algorithms.training.rollout import Rollout
from marl_traffic.config import Config
from marl_traffic.envs.signal_control.config import EnvConfig
from marl_traffic.policies.policy import Policy
from marl_traffic.pretraining.level import Level, compute_delay_ratio, compute_regret
from marl_traffic.pretraining.settings import CurriculumSettings
from marl_traffic.pretraining.town_sets import list_selection_towns


class SelectionResult(NamedTuple):
    """How a greedy policy compares with the best baseline of each selection town."""

    score: float
    """The geometric mean of the delay ratios, each multiplied by `DEADLOCK_FACTOR` after a deadlock."""
    win_fraction: float
    worst_ratio: float
    deadlocked_town_count: int


class SelectionSet:
    """The first `config.validation_episodes` selection towns. They are generated at the first evaluation."""

    def __init__(self, config: Config, curriculum: CurriculumSettings) -> None:
        self._env_config = config.extract(EnvConfig).model_copy(update={"seconds": curriculum.selection_seconds})
        self._towns = list_selection_towns(config.validation_episodes)
        self._baselines = curriculum.baselines
        self._levels: list[Level] = []

    def evaluate_policy(self, policy: Policy) -> SelectionResult:
        """Run one episode of `policy` on each town."""
        if not self._levels:
            for town, seed in zip(self._towns, get_validation_seeds(len(self._towns)), strict=True):
                self._levels.append(Level(town.name, self._env_config.model_copy(update={"timing": town.timing}), seed))
        ratios, deadlocks = [], []
        for level in self._levels:
            env, network = level.get_env(), policy.build_network("The checkpoint", level.spec)
            Rollout(env, level.seed, network, MultiTaskSpec([level.spec]), 0, policy.config).run_greedy_episode()
            metrics = env.metrics()
            best_delay_s = level.measure_best_delay_s(self._baselines)
            ratios.append(compute_delay_ratio(metrics[level.spec.objective_name], best_delay_s))
            deadlocks.append(level.has_deadlock(metrics))
        return SelectionResult(
            score=math.exp(statistics.fmean(map(compute_regret, ratios, deadlocks, strict=True))),
            win_fraction=statistics.fmean(ratio < 1 for ratio in ratios),
            worst_ratio=max(ratios),
            deadlocked_town_count=sum(deadlocks),
        )
