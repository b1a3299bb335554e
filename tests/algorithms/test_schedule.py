"""The assignment of episodes to runners."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.training.schedule import EpisodeSchedule
from marl_traffic.algorithms.training.state import TrainingState

ESTIMATED_STEPS = 8


def simulate(runner_count, episode_lengths, **settings):
    """Return the 1-based episodes of each iteration, and the step count of each running episode in each round."""
    config = LearningConfig(episodes=len(episode_lengths), fragment=1, **settings)
    schedule, state = EpisodeSchedule(config, runner_count, [ESTIMATED_STEPS]), TrainingState({})
    iterations, rounds = [], []
    while state.episode_count < config.episodes:
        while not schedule.is_iteration_complete(state):
            schedule.start_episodes(state)
            rounds.append({history.episode: history.step_count for history in state.running_episodes if history})
            assert rounds[-1]
            for index, history in enumerate(state.running_episodes):
                if history and history.step_count + 1 < episode_lengths[history.episode]:
                    state.running_episodes[index] = history.append_steps(np.zeros((1, 1)), None)
                elif history:
                    state.running_episodes[index] = None
                    state.episode_metrics.append({"episode": history.episode + 1})
        iterations.append([metrics["episode"] for metrics in schedule.finish_iteration(state)])
    return iterations, rounds


@given(
    runner_count=st.integers(1, 6),
    episode_lengths=st.lists(st.integers(1, 2 * ESTIMATED_STEPS), min_size=1, max_size=20),
    stagger=st.booleans(),
    guided_episodes=st.integers(0, 5),
)
def test_every_episode_runs_once_and_is_reported_in_order(runner_count, episode_lengths, stagger, guided_episodes):
    iterations, rounds = simulate(runner_count, episode_lengths, stagger=stagger, guided_episodes=guided_episodes)
    assert np.concatenate(iterations).tolist() == list(range(1, len(episode_lengths) + 1))
    assert sum(map(len, rounds)) == sum(episode_lengths)
    assert all(len({episode < guided_episodes for episode in running}) == 1 for running in rounds)


def test_staggered_runners_are_busy_at_evenly_spaced_times():
    _, rounds = simulate(4, [ESTIMATED_STEPS] * 12, stagger=True)
    full_rounds = rounds[6:-6]
    assert len(full_rounds) == 3 * ESTIMATED_STEPS - 6
    assert all(np.diff(sorted(running.values())).tolist() == [2, 2, 2] for running in full_rounds)


def test_runners_start_together_without_stagger():
    _, rounds = simulate(2, [1, 2, 1])
    assert rounds == [{0: 0, 1: 0}, {1: 1}, {2: 0}]
