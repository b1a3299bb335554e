"""Validation episodes on the runners."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from marl_traffic.algorithms.learning.multi_task import MultiTaskSpec
from marl_traffic.algorithms.networks.weights import Weights
from marl_traffic.algorithms.rllib.runner_pool import EnvRunnerPool
from marl_traffic.algorithms.seeds import get_validation_seeds
from marl_traffic.algorithms.settings import CommonSettings
from marl_traffic.algorithms.training import divergence, validation
from marl_traffic.algorithms.training.state import BestPolicy, TrainingState


@dataclass(frozen=True)
class Validator:
    """Runs the validation seeds, and selects the weights to keep."""

    config: CommonSettings
    specs: MultiTaskSpec
    runner_pool: EnvRunnerPool

    def validate(self, state: TrainingState) -> dict[str, Any]:
        """Validate the latest weights, keep them if they are the best so far, and return the results to report."""
        spec, config = self.specs.combined, self.config
        seeds = get_validation_seeds(config.validation_episodes + config.confirmation_episodes)
        runner_ids = [*self.runner_pool.local_ids, *state.select_idle_runners(self.runner_pool.remote_ids)]
        run_episodes = functools.partial(self._run_greedy_episodes, runner_ids)
        episodes = run_episodes(seeds[: config.validation_episodes], state.weights)
        results: dict[str, Any] = {"validation": episodes}
        objective = None
        if episodes:
            objective = validation.aggregate_objective(spec, episodes)
            results[f"latest_validation_{spec.objective_name}"] = objective
        state.has_failed |= validation.count_failures(spec, episodes) > 0
        run_confirmation = None
        if state.has_failed and config.confirmation_episodes:
            run_confirmation = functools.partial(run_episodes, seeds[config.validation_episodes :])
        candidate = BestPolicy(state.weights, objective, state.episode_count, episodes)
        state.best_policy = validation.select_policy(spec, candidate, state.best_policy, run_confirmation)
        return results

    def _run_greedy_episodes(
        self, runner_ids: Sequence[int], seeds: Sequence[int], weights: Weights
    ) -> list[dict[str, float]]:
        """Return the metrics of one episode per task and seed."""
        requests = [
            {"weights": weights, "task_index": task_index, "seed": seed}
            for task_index in range(len(self.specs.tasks))
            for seed in seeds
        ]
        episodes = self.runner_pool.distribute_calls("evaluate_episode", requests, runner_ids)
        objective_name = self.specs.combined.objective_name
        for metrics in episodes:
            divergence.check_objective(objective_name, metrics[objective_name], metrics["seed"])
        return episodes
