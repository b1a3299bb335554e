import math
from collections import Counter

import numpy as np
import pytest

from marl_traffic.pretraining.level import compute_delay_ratio, compute_regret
from marl_traffic.pretraining.level_replay import LevelSampler, is_new_town_due


def count_draws(sampler):
    generator = np.random.default_rng(0)
    return Counter(sampler.sample_level(generator) for _ in range(3000))


def test_levels_are_drawn_more_often_the_further_the_policy_trails():
    sampler = LevelSampler()
    for index, ratio in enumerate([0.8, 1.05, 1.3]):
        sampler.record_episode(index, compute_regret(ratio, has_deadlock=False))
    counts = count_draws(sampler)
    assert 0 < 3 * counts[0] < counts[1] < counts[2] / 3


def test_level_that_stays_unsolved_loses_priority():
    sampler = LevelSampler()
    for index in [0, 1, 1, 1]:
        sampler.record_episode(index, regret=5)
    counts = count_draws(sampler)
    assert counts[0] > 3 * counts[1]


def test_deadlock_counts_against_a_policy_with_less_delay():
    assert compute_regret(compute_delay_ratio(18, 20), has_deadlock=False) == pytest.approx(math.log(0.9))
    assert compute_regret(compute_delay_ratio(18, 20), has_deadlock=True) > 0


@pytest.mark.parametrize(("episode_count", "town_count"), [(2700, 2100), (10, 1), (7, 7), (5, 40)])
def test_every_town_is_due_once_and_the_first_episode_takes_one(episode_count, town_count):
    is_due = [is_new_town_due(episode, episode_count, town_count) for episode in range(episode_count)]
    assert is_due[0]
    assert sum(is_due) == min(episode_count, town_count)
