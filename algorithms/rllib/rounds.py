"""One round of training: every running episode advances by one fragment, and the learners train on a round's."""

import copy
from collections.abc import Sequence
from typing import Any

import ray

from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.rllib.learner_pool import LearnerPool
from marl_traffic.algorithms.rllib.metrics import ResultLogger, SampleReport
from marl_traffic.algorithms.rllib.runner_pool import LOCAL_RUNNER_ID, EnvRunnerPool
from marl_traffic.algorithms.training import divergence
from marl_traffic.algorithms.training.schedule import EpisodeSchedule
from marl_traffic.algorithms.training.state import TrainingState


class RoundExecutor:
    """Runs rounds on the runners and the learners. With remote learners, this process handles no observations.

    Where sampling and learning overlap, the learners train on the previous round. This lag is fixed, so the seed and
    the numbers of runners and learners determine the policy, whatever the speed of each process.

    Attributes:
        schedule: Assigns episodes to the runners.
        custom_data: What the user's callbacks have stored, by running episode.
        logged_step_count: The lifetime steps up to which samples are repeats after a rollback, and are not logged.
    """

    def __init__(
        self,
        config: LearningConfig,
        episode_steps: Sequence[int],
        runner_pool: EnvRunnerPool,
        learner_pool: LearnerPool,
        result_logger: ResultLogger,
    ) -> None:
        self._config = config
        self._runner_pool = runner_pool
        self._learner_pool = learner_pool
        self._result_logger = result_logger
        self._runner_ids = runner_pool.remote_ids or [LOCAL_RUNNER_ID]
        self.schedule = EpisodeSchedule(config, len(self._runner_ids), episode_steps)
        self.custom_data: dict[int, dict[str, Any]] = {}
        self.logged_step_count = 0

    def run_round(self, state: TrainingState) -> None:
        """Start the episodes that are due, sample one fragment of each, and learn from the previous fragments."""
        config = self._config
        self.schedule.start_episodes(state)
        if config.algorithm.is_on_policy:
            self.learn_pending_fragments(state)
        running = zip(self._runner_ids, state.running_episodes, strict=True)
        histories = {runner_id: history for runner_id, history in running if history}
        common_kwargs = {
            "weights": ray.put(state.weights) if len(histories) > 1 else state.weights,
            "epsilon": config.compute_epsilon(self.schedule.compute_progress(state)),
        }
        samples = self._runner_pool.call_runners(
            "sample_in_parts",
            {
                runner_id: {**common_kwargs, "episode": history.episode, "fragment_index": len(history.actions)}
                for runner_id, history in histories.items()
            },
            while_waiting=lambda: self.learn_pending_fragments(state),
            get_retry_kwargs=lambda runner_id: {
                "history": histories[runner_id],
                "custom_data": self.custom_data.get(histories[runner_id].episode),
            },
            keep_reference=self._learner_pool.is_remote,
        )
        for index, runner_id in enumerate(self._runner_ids):
            if runner_id not in samples:
                continue
            history, (summary, fragment) = histories[runner_id], samples[runner_id]
            self._log_sample(state, history.episode, summary.report)
            state.pending_fragments.append(fragment)
            state.step_count += len(summary.actions)
            if summary.metrics is None:
                state.running_episodes[index] = history.append_steps(summary.actions, summary.memory)
            else:
                state.running_episodes[index] = None
                state.episode_metrics.append(summary.metrics)
        state.round_count += 1

    def learn_pending_fragments(self, state: TrainingState) -> None:
        """Pass the fragments of the last round to the learners, unless they have received them."""
        if not state.pending_fragments:
            return
        progress = self.schedule.compute_progress(state)
        weights, statistics = self._learner_pool.learn(state.pending_fragments, progress, state.round_count)
        divergence.check_update(statistics.get("loss"), weights, self._config, state.step_count)
        state.weights, state.pending_fragments = weights, []
        if "loss" in statistics:
            state.losses.append(statistics.pop("loss"))
            state.diagnostics.append(statistics)

    def _log_sample(self, state: TrainingState, episode: int, report: SampleReport) -> None:
        if state.step_count >= self.logged_step_count:
            self._result_logger.log_sample(report)
        self.custom_data.pop(episode, None)
        if report.callback_output is not None and report.summary is None:
            self.custom_data[episode] = copy.deepcopy(report.callback_output.custom_data)
