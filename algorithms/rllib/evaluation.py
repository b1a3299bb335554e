"""`Algorithm.evaluate`, with RLlib's evaluation settings."""

import math
from typing import Any

from ray.rllib.callbacks.utils import make_callback
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from marl_traffic.algorithms.rllib.metrics import ResultLogger
from marl_traffic.algorithms.rllib.runner_pool import LOCAL_RUNNER_ID, EnvRunnerPool
from marl_traffic.algorithms.seeds import get_test_seeds
from marl_traffic.algorithms.training.state import TrainingState


class Evaluator:
    """Runs greedy episodes on the test seeds: on the evaluation runners if there are any, else on the training ones.

    Args:
        algorithm: An RLlib `Algorithm` after its `setup`.
        training_pool: Its training runners.
    """

    def __init__(self, algorithm: Any, training_pool: EnvRunnerPool) -> None:
        self._algorithm = algorithm
        group = algorithm.eval_env_runner_group
        self._pool = training_pool if group is None else EnvRunnerPool(group)
        self._tasks = (algorithm.eval_env_runner or algorithm.env_runner).specs.tasks

    def evaluate(self, state: TrainingState) -> dict[str, Any]:
        """Return the results of the latest weights under `env_runners`, and call the evaluation callbacks."""
        config = self._algorithm.config
        self._call_callbacks("on_evaluate_start")
        # A new logger, because the algorithm's would repeat these keys as NaN in the iterations without evaluation.
        logger = MetricsLogger(root=True, stats_cls_lookup=config.stats_cls_lookup)
        result_logger = ResultLogger(logger, config, self._tasks)
        requests = [{**request, "weights": state.weights} for request in self._list_episodes()]
        remote_ids = self._pool.remote_ids
        if self._algorithm.eval_env_runner_group is None:
            remote_ids = state.select_idle_runners(remote_ids)
        for report in self._pool.distribute_calls(
            "sample_evaluation_episode", requests, [LOCAL_RUNNER_ID, *remote_ids]
        ):
            result_logger.log_sample(report)
        results: dict[str, Any] = logger.compile()
        self._call_callbacks("on_evaluate_end", evaluation_metrics=results)
        return results

    def _list_episodes(self) -> list[dict[str, int]]:
        """Return the task and seed of each episode. A duration in timesteps is rounded up to whole episodes."""
        config, task_count = self._algorithm.config, len(self._tasks)
        episode_count = config.evaluation_duration
        if config.evaluation_duration_unit == "timesteps":
            episode_count = math.ceil(config.evaluation_duration / min(task.episode_steps for task in self._tasks))
        seeds = get_test_seeds(math.ceil(episode_count / task_count))
        return [
            {"task_index": index % task_count, "seed": seeds[index // task_count]} for index in range(episode_count)
        ]

    def _call_callbacks(self, name: str, **kwargs: Any) -> None:
        algorithm = self._algorithm
        kwargs |= {"algorithm": algorithm, "metrics_logger": algorithm.metrics}
        make_callback(name, algorithm.callbacks, getattr(algorithm.config, f"callbacks_{name}"), kwargs=kwargs)
