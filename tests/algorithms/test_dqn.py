"""The DQN loss. `lookup_networks` holds the Q-values behind the expected numbers."""

import numpy as np
import pytest
import torch
from games import build_spec, build_updater
from lookup_networks import compute_lookup_loss

from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.spec import Fragment, ObservationBatch


def test_td_target_uses_best_target_value():
    # The taken actions have the values 2 and 3, and the best allowed next actions 4 and 8.
    assert compute_lookup_loss() == ([1 + 0.5 * 4 - 2, 0 + 0.5 * 8 - 3], 0.5)


def test_double_q_selects_next_action_with_online_network():
    # The online network selects the actions 1 and 0, whose target values are 2 and 6.
    assert compute_lookup_loss(double_q=True) == ([1 + 0.5 * 2 - 2, 0 + 0.5 * 6 - 3], 0)


def test_prior_selects_next_action_without_changing_its_value():
    errors, _ = compute_lookup_loss(prior_bonus=(3, 0, 0))
    assert errors == [1 + 0.5 * 4 - 2, 0 + 0.5 * 6 - 3]


def test_gap_lowers_target_of_non_greedy_action_only():
    assert compute_lookup_loss(gap=0.5)[0] == [1, 1]
    # The first agent's action 0 has the value 1, and its greedy action the value 2.
    assert compute_lookup_loss(actions=(0, 0), gap=0.5)[0] == [1 - 0.5 * (2 - 1) + 0.5 * 4 - 1, 1]


def test_gap_is_zero_for_action_that_prior_selects():
    with_gap = compute_lookup_loss(actions=(0, 0), prior_bonus=(3, 0, 0), gap=0.5)
    assert with_gap == compute_lookup_loss(actions=(0, 0), prior_bonus=(3, 0, 0), gap=0)


def test_damping_weights_loss_by_state_value():
    assert compute_lookup_loss(damping=1)[1] == pytest.approx((0.5 / (1 + 2) + 0.5 / (1 + 3)) / 2)


def test_each_term_learns_from_its_fraction_of_return():
    # The first agent's errors are 0.5 + 0.5 * (3, 1) - (1.5, 0.5), and the second's 0.5 * (6, 2) - (2.25, 0.75).
    term_losses = (0.5**2 + 0.5**2 + 0.75**2 + 0.25**2) / 2
    errors, loss = compute_lookup_loss(term_fractions=(0.75, 0.25))
    assert errors == [1, 1]
    assert loss == pytest.approx(term_losses / 2 + 0.3 * 0.5)


@pytest.mark.parametrize("algo", ["shared-dqn", "qmix", "maddpg"])
def test_values_converge_when_leeway_excludes_best_valued_action(algo):
    """One state with the reward -1, where the prior forces action 0. Its true value is -1 / (1 - discount) = -5.

    If `gap` is measured from the untried action 1, as in release 0.3.0, the value falls without bound.
    """
    settings = {"prior": 1, "leeway": 0, "discount": 0.8, "gap": 0.6, "reward_scale": 1, "damping": 0, "hidden": 8}
    config = LearningConfig(algo=algo, lr=0.02, target_rate=0.5, batch_size=4, updates_per_step=12, **settings)
    spec = build_spec([[-1]], feature_count=2, entity_count=2, episode_steps=20)
    features = np.tile(np.array([[1, 0], [0, 0]], np.float32), (21, 1, 1, 1))
    zeros = np.zeros((21, 1), int)
    observations = ObservationBatch(features, zeros, np.ones((21, 1, 2), bool))
    fragment = Fragment(observations, zeros, -np.ones((20, 1), np.float32), False, entity_costs=features[1:, ..., 0])
    network, updater = build_updater(spec, config)
    updater.learn([fragment], progress=0)

    window = observations.map(lambda field: torch.tensor(field[None, :1]))
    if algo == "maddpg":
        values = updater.networks.online["critic"](window, torch.zeros((1, 1), dtype=int))
    else:
        values = network.compute_action_values(window)
    assert values.q_values[0, 0, 0].item() == pytest.approx(-5, abs=0.5)
