"""The validation schedule, and the aggregation of validation episodes."""

import math

import pytest
from games import build_spec
from hypothesis import given
from hypothesis import strategies as st

from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.training.state import BestPolicy
from marl_traffic.algorithms.training.validation import aggregate_objective, is_validation_due, select_policy


@given(
    episodes=st.integers(1, 40),
    count=st.integers(1, 50),
    start=st.fractions(0, 1, max_denominator=1000),  # the expected schedule is then free of rounding errors
    stride=st.integers(1, 4),
)
def test_validations_are_evenly_spaced_up_to_last_episode(episodes, count, start, stride):
    config = LearningConfig(episodes=episodes, validations=count, validate_from=float(start))
    scheduled = {math.ceil(episodes * (1 - (1 - start) * index / count)) for index in range(count)}
    for previous in range(0, episodes, stride):
        expected = any(previous < episode <= previous + stride for episode in scheduled)
        assert is_validation_due(config, previous, previous + stride) == expected


def test_largest_validation_count_validates_every_late_episode():
    config = LearningConfig(episodes=1000, validations=10**6)
    assert [episode for episode in range(1000) if is_validation_due(config, episode, episode + 1)] == [
        *range(500, 1000)
    ]


@pytest.mark.parametrize(
    ("direction", "values", "expected"), [("min", [2, 8], 4), ("min", [-2, 8], 3), ("max", [2, 8], 5)]
)
def test_only_positive_costs_use_geometric_mean_over_tasks(direction, values, expected):
    spec = build_spec([[-1]], objective_name="score", objective_direction=direction)
    episodes = [{"task": task, "score": value + noise} for task, value in enumerate(values) for noise in (-1, 1)]
    assert aggregate_objective(spec, episodes) == pytest.approx(expected)


def test_policy_is_validated_when_imitation_ends():
    config = LearningConfig(episodes=20, guided_episodes=3, validations=1)
    assert [episode + 1 for episode in range(20) if is_validation_due(config, episode, episode + 1)] == [3, 20]


EPISODES = st.lists(
    st.fixed_dictionaries({"cost": st.integers(1, 9), "failures": st.integers(0, 2)}), min_size=3, max_size=3
)


@given(candidates=st.lists(EPISODES, min_size=1, max_size=5), is_confirmed=st.booleans())
def test_selected_policy_has_fewest_failed_episodes_then_lowest_cost(candidates, is_confirmed):
    spec = build_spec([[-1]], objective_name="cost", objective_direction="min", failure_name="failures")
    candidates = [[metrics | {"task": 0} for metrics in episodes] for episodes in candidates]
    best, confirmed_indices = None, []

    def run_confirmation(weights):
        confirmed_indices.append(weights["index"])
        return candidates[weights["index"]][1:]

    def compute_rank(episodes):
        seen = episodes if is_confirmed else episodes[:1]
        return sum(metrics["failures"] > 0 for metrics in seen), sum(metrics["cost"] for metrics in seen)

    for index, episodes in enumerate(candidates):
        candidate = BestPolicy({"index": index}, episodes[0]["cost"], index, episodes[:1])
        best = select_policy(spec, candidate, best, run_confirmation if is_confirmed else None)
    assert compute_rank(candidates[best.episodes]) == min(map(compute_rank, candidates))
    assert len(confirmed_indices) == len(set(confirmed_indices))
