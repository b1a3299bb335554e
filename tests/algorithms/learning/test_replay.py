"""The replay buffer and its samplers."""

import copy

import numpy as np
import pytest
from games import build_chain, build_spec, draw_fragment
from hypothesis import given
from hypothesis import strategies as st

from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.learning.replay import ReplayBuffer
from marl_traffic.algorithms.spec import Fragment, ObservationBatch

FRAGMENT_LENGTHS = st.lists(st.integers(1, 6), min_size=1, max_size=12)
# The spec's estimate fills 7 rows, so the buffer first grows, and then wraps around at about 14.
SMALL_SPEC = build_spec(build_chain(2), feature_count=1, episode_steps=6)
SMALL_BUFFER = {"episodes": 1, "fragment": 6, "replay_mb": 0.0015, "discount": 1, "reward_scale": 1}


def build_numbered_fragment(index, length):
    """Return a fragment with the reward 1, in which every field holds `100 * index + step`."""
    numbers = np.repeat(100 * index + np.arange(length + 1)[:, None], 2, axis=1)
    return Fragment(ObservationBatch(numbers, numbers, numbers), numbers, np.ones((length, 2)), False)


@given(lengths=FRAGMENT_LENGTHS, n_step=st.integers(1, 4), priority=st.sampled_from([0, 1]))
def test_transition_never_spans_two_fragments(lengths, n_step, priority):
    config = LearningConfig(n_step=n_step, priority=priority, recurrent=True, **SMALL_BUFFER)
    replay = ReplayBuffer(SMALL_SPEC, config, is_joint=False)
    for index, length in enumerate(lengths):
        replay.add(build_numbered_fragment(index, length))
    batch, _ = replay.sample(np.random.default_rng(0), 0)
    numbers, next_numbers = batch.current.observations.stage, batch.next.observations.stage
    assert (next_numbers[:, -1] - numbers[:, -1] == batch.returns).all()
    assert (batch.actions == numbers[:, -1]).all()
    assert (np.diff(numbers, axis=1) == ~batch.current.restart[:, 1:]).all()


@given(lengths=FRAGMENT_LENGTHS)
def test_uniform_sampling_equals_choice_among_start_rows(lengths):
    replay = ReplayBuffer(SMALL_SPEC, LearningConfig(**SMALL_BUFFER), is_joint=False)
    for index, length in enumerate(lengths):
        replay.add(build_numbered_fragment(index, length))
        _, rows = replay.sample(np.random.default_rng(index), 0)
        start_rows = np.flatnonzero(replay.get_state()["step_counts"])
        assert (rows == np.random.default_rng(index).choice(start_rows, rows.shape)).all()


@given(lengths=FRAGMENT_LENGTHS, priority=st.sampled_from([0, 0.6]), is_joint=st.booleans())
def test_restored_buffer_continues_identically(lengths, priority, is_joint):
    config = LearningConfig(priority=priority, batch_size=8, **SMALL_BUFFER)
    original = ReplayBuffer(SMALL_SPEC, config, is_joint)
    for index, length in enumerate(lengths):
        restored = ReplayBuffer(SMALL_SPEC, config, is_joint)
        restored.set_state(copy.deepcopy(original.get_state()))
        batches = []
        for replay in original, restored:
            replay.add(build_numbered_fragment(index, length))
            generator = np.random.default_rng(index)
            for _ in range(2):
                batch, rows = replay.sample(generator, 0.5)
                if priority:
                    replay.update_priorities(rows, 3 * generator.normal(size=rows.shape))
            batches.append((batch.actions.tolist(), batch.weights.tolist()))
        assert batches[0] == batches[1]


def test_buffer_keeps_all_steps_of_episodes_longer_than_estimated():
    replay = ReplayBuffer(SMALL_SPEC, LearningConfig(episodes=1, fragment=6), is_joint=True)
    for index in range(20):
        replay.add(build_numbered_fragment(index, 6))
    assert np.count_nonzero(replay.get_state()["step_counts"]) == 120


def test_prioritised_sampling_and_weights_follow_errors():
    spec, config = build_spec(build_chain(2)), LearningConfig(priority=1, batch_size=8000)
    replay = ReplayBuffer(spec, config, is_joint=False)
    replay.add(draw_fragment(spec, config, step_count=2))
    replay.update_priorities(np.array([[0, 0], [1, 1]]), np.array([[3.0, 1], [-1, 1]]))
    batch, rows = replay.sample(np.random.default_rng(0), progress=1)
    assert (rows == 0).mean(axis=0) == pytest.approx([0.75, 0.5], abs=0.03)
    assert batch.weights[rows[:, 0] == 0, 0] == pytest.approx(1 / 3, abs=0.01)


def test_entity_fractions_follow_discounted_costs():
    spec, config = build_spec([[-1]], entity_count=3), LearningConfig(n_step=2, discount=0.5)
    spec.entity_mask[0, 2] = False
    costs = np.array([[[200, 0, 0]], [[200, 200, 0]]], np.float32)
    replay = ReplayBuffer(spec, config, is_joint=False)
    replay.add(draw_fragment(spec, config, step_count=2)._replace(entity_costs=costs))
    batch, rows = replay.sample(np.random.default_rng(0), 0)
    expected = np.array([[0.75, 0.25, 0], [0.5, 0.5, 0]])[rows[:, 0]]
    assert batch.entity_fractions[:, 0] == pytest.approx(expected, abs=1e-3)


def test_agent_that_leaves_gets_no_later_credit_bootstrap_or_loss():
    config = LearningConfig(credit="team", n_step=2, discount=0.5, reward_scale=1)
    fragment = build_numbered_fragment(0, 3)
    active = np.array([[True, True], [True, False], [True, False], [True, False]])
    states = np.arange(4, dtype=np.float32)[:, None]
    replay = ReplayBuffer(SMALL_SPEC, config, is_joint=True)
    replay.add(fragment._replace(observations=fragment.observations._replace(active=active, state=states)))
    batch, rows = replay.sample(np.random.default_rng(0), 0)
    steps = rows[:, 0]
    assert (batch.weights == active[steps]).all()
    assert (batch.returns == np.array([[1.5, 1], [1.5, 0], [1, 0]])[steps]).all()
    assert (batch.discounts == np.array([[0.25, 0], [0.25, 0], [0.5, 0]])[steps]).all()
    assert (batch.joint_discounts == np.array([[0.25], [0.25], [0.5]])[steps]).all()
    assert (batch.current.observations.state[:, -1] == states[steps]).all()
