"""The distribution of exploring actions."""

import numpy as np
import pytest
from games import Observation, build_spec

from marl_traffic.algorithms.action_selection import ActionSelector, Exploration, build_network
from marl_traffic.algorithms.config import load_learning_config


@pytest.mark.parametrize(
    ("has_teacher", "expected"), [(False, [0.05 + 0.9 / 4, 0.05 + 0.9 * 3 / 4]), (True, [0.95, 0.05])]
)
def test_log_probabilities_match_action_frequencies(has_teacher, expected):
    agent_count = 4000
    spec = build_spec(np.full((agent_count, 1), -1), action_count=3)
    config = load_learning_config({"algo": "custom_components:Reinforce"})
    network = build_network(spec, config)
    network.head.advantage.weight.data[:] = 0
    network.head.advantage.bias.data[:] = 0
    network.head.advantage.bias.data[1] = np.log(3)
    observation = Observation(np.zeros((agent_count, 3), np.float32), np.tile([True, True, False], (agent_count, 1)))
    exploration = Exploration(np.random.default_rng(0), 0.1, np.zeros(agent_count, int) if has_teacher else None)
    decision = ActionSelector(network, spec, config).select_actions(observation, exploration)
    assert np.bincount(decision.actions) / agent_count == pytest.approx(expected, abs=0.02)
    assert np.exp(decision.log_probabilities) == pytest.approx(np.array(expected)[decision.actions])
