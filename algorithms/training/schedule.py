"""Which runner runs which episode, and where an iteration ends. All of it follows from the `TrainingState`.

Without `stagger`, the runners start their episodes together, and wait for each other at the end. With it, they start
one after another over the length of an episode, and each begins its next episode at once. A round then holds every
time of the episode, and episodes continue across iterations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from marl_traffic.algorithms.settings import CommonSettings
from marl_traffic.algorithms.training.rollout import EpisodeHistory
from marl_traffic.algorithms.training.state import TrainingState


@dataclass(frozen=True)
class EpisodeSchedule:
    """An iteration completes the next `runner_count` episodes, or fewer at the end of imitation or of training."""

    config: CommonSettings
    runner_count: int
    episode_steps: Sequence[int]
    """The estimated episode length of each task."""

    def compute_progress(self, state: TrainingState) -> float:
        """Return the completed fraction of training. A running episode counts by its steps, up to the estimate."""
        episodes = float(state.episode_count + len(state.episode_metrics))
        for history in filter(None, state.running_episodes):
            episodes += min(history.step_count / self.episode_steps[history.episode % len(self.episode_steps)], 1)
        return min(episodes / self.config.episodes, 1)

    def start_episodes(self, state: TrainingState) -> None:
        """Give the next episodes to the idle runners that may start in this round. Call this once per round."""
        running = state.running_episodes
        running += [None] * (self.runner_count - len(running))
        episode = state.episode_count + len(state.episode_metrics) + sum(map(bool, running))
        limit = self._get_iteration_end(state)
        if self.config.stagger:
            limit = self._get_phase_end(state)
            if episode in (0, self._imitation_end):
                round_count = math.ceil(max(self.episode_steps) / self.config.fragment)
                state.start_delays = [index * round_count // self.runner_count for index in range(self.runner_count)]
        for index, history in enumerate(running):
            is_delayed = bool(state.start_delays) and state.start_delays[index] > 0
            if history is None and not is_delayed and episode < limit:
                running[index], episode = EpisodeHistory(episode, [], None), episode + 1
        state.start_delays = [max(delay - 1, 0) for delay in state.start_delays]

    def is_iteration_complete(self, state: TrainingState) -> bool:
        """Return whether all episodes of the current iteration have ended."""
        end = self._get_iteration_end(state)
        return state.episode_count + sum(metrics["episode"] <= end for metrics in state.episode_metrics) == end

    def finish_iteration(self, state: TrainingState) -> list[dict[str, Any]]:
        """Remove the metrics of the completed iteration's episodes from `state`, and return them in order."""
        count = self._get_iteration_end(state) - state.episode_count
        episodes = sorted(state.episode_metrics, key=lambda metrics: metrics["episode"])
        state.episode_count, state.episode_metrics = state.episode_count + count, episodes[count:]
        return episodes[:count]

    @property
    def _imitation_end(self) -> int:
        return min(self.config.guided_episodes, self.config.episodes) if self.config.imitates_teacher else 0

    def _get_phase_end(self, state: TrainingState) -> int:
        """Return the episode count at which all runners stop. After imitation they do, so that it can be validated."""
        ends = self._imitation_end, self.config.episodes, state.episode_count + self.runner_count
        return next(end for end in ends if end > state.episode_count)

    def _get_iteration_end(self, state: TrainingState) -> int:
        return min(state.episode_count + self.runner_count, self._get_phase_end(state))
