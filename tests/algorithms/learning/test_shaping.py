"""Shaping removes hidden costs from the values, and keeps the ranking of policies."""

import numpy as np
import pytest
from games import build_chain, build_spec, draw_fragment
from hypothesis import given
from hypothesis import strategies as st

from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.learning.replay import ReplayBuffer
from marl_traffic.algorithms.learning.shaping import shape_rewards

SPEC = build_spec(build_chain(3), entity_count=2, episode_steps=1000)
FRAGMENT = draw_fragment(SPEC, LearningConfig(hidden=8), step_count=5)


@given(seed=st.integers(0, 99), discount=st.floats(0, 0.99))
def test_return_of_a_whole_episode_changes_by_a_term_of_the_first_state(seed, discount):
    hidden_costs = np.random.default_rng(seed).random((6, 3, 2))
    shaped = shape_rewards(FRAGMENT._replace(terminated=True), hidden_costs, SPEC, LearningConfig(discount=discount))
    return_changes = discount ** np.arange(5) @ (shaped.rewards - FRAGMENT.rewards)
    assert return_changes == pytest.approx(hidden_costs[0].sum(axis=1) / (1 - discount), abs=1e-3)
    assert shaped.entity_rewards.sum(axis=2) == pytest.approx(shaped.rewards, abs=1e-3)


def test_shaped_reward_depends_on_the_change_of_a_backlog_and_not_on_its_size():
    def shape(initial_backlog):
        hidden_costs = np.broadcast_to(initial_backlog + np.arange(6.0)[:, None, None], (6, 3, 2))
        fragment = FRAGMENT._replace(rewards=-hidden_costs[1:].sum(axis=2))
        return shape_rewards(fragment, hidden_costs, SPEC, LearningConfig(discount=0.9)).rewards

    assert shape(0) == pytest.approx(np.full((5, 3), -20), abs=1e-3)
    assert shape(500) == pytest.approx(shape(0), abs=1e-3)


@pytest.mark.parametrize("credit", ["local", "team"])
def test_entity_returns_sum_to_the_credit_and_differ_as_their_rewards_do(credit):
    config = LearningConfig(credit=credit, reward_scale=1)
    shaped = shape_rewards(FRAGMENT, np.random.default_rng(0).random((6, 3, 2)), SPEC, config)
    replay = ReplayBuffer(SPEC, config, is_joint=True)
    replay.add(shaped)
    batch, rows = replay.sample(np.random.default_rng(0), progress=0)
    entity_returns = batch.returns[..., None] * batch.entity_fractions + batch.entity_offsets
    assert entity_returns.sum(axis=2) == pytest.approx(batch.returns, abs=1e-3)
    assert np.diff(entity_returns) == pytest.approx(np.diff(shaped.entity_rewards[rows[:, 0]]), abs=1e-3)
