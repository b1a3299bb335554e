"""The RLlib Algorithm that runs the training loop of every algorithm in this package."""

import functools
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any

from ray.rllib.algorithms.algorithm import Algorithm

from marl_traffic.algorithms.learning.diagnostics import average_statistics
from marl_traffic.algorithms.networks.weights import Weights, get_weights, load_weights
from marl_traffic.algorithms.rllib import private
from marl_traffic.algorithms.rllib.config import MultiAgentAlgorithmConfig
from marl_traffic.algorithms.rllib.evaluation import Evaluator
from marl_traffic.algorithms.rllib.learner_pool import LearnerGroupError, LearnerPool
from marl_traffic.algorithms.rllib.metrics import ResultLogger
from marl_traffic.algorithms.rllib.rounds import RoundExecutor
from marl_traffic.algorithms.rllib.runner_pool import MAX_ATTEMPTS, EnvRunnerPool
from marl_traffic.algorithms.rllib.runtime import count_ray_cpus, is_cluster, start_ray
from marl_traffic.algorithms.rllib.validator import Validator
from marl_traffic.algorithms.training import validation
from marl_traffic.algorithms.training.state import BestPolicy, TrainingState

MAX_ROLLBACK = 0.1  # the fraction of training that is repeated at most after the loss of a learner


class MultiAgentAlgorithm(private.NoLogDirectoryMixin, Algorithm):
    """One iteration completes as many episodes as there are runners.

    The replay shard of a remote learner is lost with it. Training then rolls back to the last snapshot and repeats
    the same rounds, so the policy is unchanged.

    With NAME as the spec's `objective_name`, the result of `train()` holds `episodes` (the metrics of each), NAME
    (their mean), `loss`, `diagnostics` (further statistics by name), `episodes_done` and `done`. After a validation it
    also holds `validation` (the metrics of each episode) and `latest_validation_NAME`. `validation_NAME` is that of
    the best policy so far.

    Attributes:
        on_fragment: Called between fragments, where `create_snapshot` may be called.
    """

    learner_group: Any

    def __init__(self, config: Any = None, **kwargs: Any) -> None:
        if not private.is_auto_init_disabled():
            process_keys = "num_env_runners", "evaluation_num_env_runners", "num_learners"
            process_count = sum(getattr(config, key, 0) for key in process_keys)
            start_ray(process_count)  # RLlib would start Ray open to the network
            if getattr(config, "num_learners", 0) and not is_cluster() and count_ray_cpus() < process_count:
                # A local Ray that was already running cannot grow, so the learners would wait for CPUs indefinitely.
                config = config.copy(copy_frozen=False).learners(num_cpus_per_learner=0)
        super().__init__(config, **kwargs)

    @classmethod
    def get_default_config(cls) -> MultiAgentAlgorithmConfig:
        return MultiAgentAlgorithmConfig(cls)

    def setup(self, config: Any) -> None:
        with private.disable_learner_process_group():
            super().setup(config)
        self.learning_config = self.config.get_learning_config()
        self.env_spec = self.env_runner.specs.combined
        self.runner_pool = EnvRunnerPool(self.env_runner_group)
        self.learner_pool = LearnerPool(self.learner_group)
        self.on_fragment: Callable[[], None] = lambda: None
        specs = self.env_runner.specs
        self._state = TrainingState(self.config.initial_weights or get_weights(self.env_runner.module.network))
        self._results: dict[str, Any] = {}
        self._result_logger = ResultLogger(self.metrics, self.config, specs.tasks)
        self._evaluator = Evaluator(self, self.runner_pool)
        self._validator = Validator(self.learning_config, specs, self.runner_pool)
        episode_steps = [task.episode_steps for task in specs.tasks]
        self._rounds = RoundExecutor(
            self.learning_config, episode_steps, self.runner_pool, self.learner_pool, self._result_logger
        )
        self._rollback_snapshot: dict[str, Any] = {}
        if self.learner_pool.is_remote:
            self._take_snapshot()

    def cleanup(self) -> None:
        self.runner_pool.stop()
        self.learner_pool.stop()
        super().cleanup()

    @property
    def latest_weights(self) -> Weights:
        """The weights after the latest update."""
        return self._state.weights

    @property
    def best_policy(self) -> BestPolicy | None:
        """The best validated weights, or None before the first validation. It is a new object whenever it changes."""
        return self._state.best_policy

    @property
    def progress(self) -> float:
        """The completed fraction of training. A running episode counts by its steps, up to the spec's estimate."""
        return self._rounds.schedule.compute_progress(self._state)

    def step(self) -> dict[str, Any]:
        # RLlib's `step` calls `training_step`, and accepts results only through its aggregating metrics logger.
        results = {**super().step(), **self._results}
        for key in "fault_tolerance", "env_runner_group":
            results.pop(key, None)
        return results

    def training_step(self) -> None:
        self._results = self._call_with_rollback(functools.partial(self._run_iteration, self.on_fragment))
        state = self._state
        self._results |= {
            "episodes_done": state.episode_count,
            "num_env_steps_sampled_lifetime": state.step_count,
            "done": state.episode_count >= self.learning_config.episodes,
        }
        if state.best_policy is not None and state.best_policy.objective is not None:
            self._results[f"validation_{self.env_spec.objective_name}"] = state.best_policy.objective
        self._result_logger.log_iteration(self._results, self.learning_config.compute_learning_rate(self.progress))
        load_weights(self.env_runner.module.network, state.weights)  # for `get_module`

    def evaluate(self, parallel_train_future: None = None) -> dict[str, Any]:
        """Run `evaluation_duration` greedy episodes with the latest weights. This does not affect training."""
        return self._evaluator.evaluate(self._state)

    def create_snapshot(self) -> dict[str, Any]:
        """Return all that the rest of training depends on, as nested dicts and lists of arrays and numbers.

        A local replay buffer is not copied, so store the snapshot before training continues.
        """
        return self._call_with_rollback(self._take_snapshot)

    def restore_snapshot(self, snapshot: dict[str, Any]) -> None:
        """Continue from the result of `create_snapshot`. One of format 1 needs `migration.migrate_snapshot` first."""
        self._state = TrainingState.from_dict(snapshot["training"])
        self._rounds.logged_step_count = 0
        load_weights(self.env_runner.module.network, self._state.weights)
        self._set_rollback_snapshot(snapshot)
        self._call_with_rollback(functools.partial(self.learner_pool.set_state, snapshot["updater"]))

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        if components is not None:
            return dict(super().get_state(components, **kwargs))
        snapshot = self.create_snapshot()  # first, because it replaces any lost learner
        return {**super().get_state(**kwargs), **snapshot, "custom_data": dict(self._rounds.custom_data)}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._rounds.custom_data = dict(state.get("custom_data", self._rounds.custom_data))
        if "training" in state:
            self.restore_snapshot(state)

    def _run_iteration(self, on_fragment: Callable[[], None]) -> dict[str, Any]:
        """Run rounds until the iteration's episodes have ended, validate if that is due, and return the results."""
        if self.config.initial_weights and self._state.best_policy is None:
            # The initial weights compete too, so fine-tuning cannot return a worse policy.
            return {"episodes": [], **self._validator.validate(self._state)}
        config, schedule = self.learning_config, self._rounds.schedule
        while not schedule.is_iteration_complete(self._state):
            self._rounds.run_round(self._state)
            on_fragment()
            if self._rollback_snapshot and self.progress > self._rollback_snapshot["progress"] + MAX_ROLLBACK:
                self._take_snapshot()

        state, objective_name = self._state, self.env_spec.objective_name
        previous_count = state.episode_count
        episodes = schedule.finish_iteration(state)
        results = {"episodes": episodes, objective_name: fmean(metrics[objective_name] for metrics in episodes)}
        if state.episode_count > config.validate_from * config.episodes:  # early policies fail in any environment
            state.has_failed |= validation.count_failures(self.env_spec, episodes) > 0
        if validation.is_validation_due(config, previous_count, state.episode_count):
            self._rounds.learn_pending_fragments(state)
            results |= self._validator.validate(state)
        if state.losses:
            results["loss"], state.losses = fmean(state.losses), []
        diagnostics, state.diagnostics = average_statistics(state.diagnostics), []
        if not config.algorithm.is_on_policy:
            diagnostics["epsilon"] = config.compute_epsilon(self.progress)
        return results | {"diagnostics": diagnostics}

    def _take_snapshot(self) -> dict[str, Any]:
        pool = self.learner_pool
        state = replace(self._state, pending_fragments=pool.fetch_fragments(self._state.pending_fragments))
        snapshot = {"training": state.to_dict(), "updater": pool.get_state(), "progress": self.progress}
        self._set_rollback_snapshot(snapshot)
        return snapshot

    def _set_rollback_snapshot(self, snapshot: dict[str, Any]) -> None:
        if self.learner_pool.is_remote:
            custom_data = dict(self._rounds.custom_data)
            self._rollback_snapshot = snapshot | {"progress": self.progress, "custom_data": custom_data}

    def _call_with_rollback[Result](self, function: Callable[[], Result]) -> Result:
        """Return `function()`. If the learners fail, return to the start of this iteration and call it again."""
        position, failure_count = self._get_iteration_position(), 0
        while True:
            try:
                if failure_count:
                    self._roll_back()
                while self._get_iteration_position() < position:
                    self._run_iteration(lambda: None)  # its results have been reported
                return function()
            except LearnerGroupError as error:
                failure_count += 1
                if failure_count == MAX_ATTEMPTS:
                    raise error.ray_error from None
                self.learner_pool.on_fault(error.get_root_cause())

    def _get_iteration_position(self) -> tuple[int, bool]:
        """Return a value that every iteration increases, even the one that only validates the initial weights."""
        return self._state.episode_count, self._state.best_policy is not None

    def _roll_back(self) -> None:
        snapshot, rounds = self._rollback_snapshot, self._rounds
        rounds.logged_step_count = max(rounds.logged_step_count, self._state.step_count)
        rounds.custom_data = dict(snapshot["custom_data"])
        self._state = TrainingState.from_dict(snapshot["training"])
        self.learner_group = self.learner_pool.restart(self.runner_pool.on_note)
        self.learner_pool.set_state(snapshot["updater"])
