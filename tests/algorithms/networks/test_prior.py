"""The prior and its leeway."""

import numpy as np
import torch
from games import build_chain, build_spec, draw_observation
from hypothesis import given
from hypothesis import strategies as st

from marl_traffic.algorithms.action_selection import build_network
from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.losses import masked_argmax, masked_max
from marl_traffic.algorithms.networks.prior import TIE_BREAK
from marl_traffic.algorithms.spec import ObservationBatch, convert_observation


def add_batch_and_time_axes(observation):
    return observation.map(lambda field: torch.tensor(field)[None, None])


def test_prior_sums_entities_served_with_priority_and_yielding():
    spec = build_spec([[-1]], feature_count=2, action_count=3, entity_count=3)
    spec.served_entities[0, 2, 1, 0] = True  # the last stage also serves the first entity, yielding
    network = build_network(spec, LearningConfig(prior=2, reward_scale=0.25, leeway=None))
    features = np.array([[[8, 1], [2, 6], [3, 5]]], np.float32)
    observation = ObservationBatch(features, np.array([1]), np.ones((1, 3), bool))
    values = network.compute_action_values(add_batch_and_time_axes(observation))
    assert torch.allclose(values.scores - values.q_values, torch.tensor([8, 2, 3 + 1]) * 2 * 0.25)


@given(seed=st.integers(0, 999), leeway=st.floats(0, 3))
def test_q_values_overrule_prior_by_at_most_leeway(seed, leeway):
    spec, generator = build_spec(build_chain(4), action_count=4, entity_count=4), np.random.default_rng(seed)
    network = build_network(spec, LearningConfig(prior=1, leeway=leeway, hidden=8))
    for parameter in network.parameters():
        parameter.data = torch.tensor(generator.normal(size=parameter.shape), dtype=torch.float)
    window = add_batch_and_time_axes(convert_observation(draw_observation(spec, generator)))
    values = network.compute_action_values(window)
    mask, heuristic_scores = window.mask[0], window.features[0, ..., 0]
    selected_scores = heuristic_scores.gather(-1, masked_argmax(values.scores, mask)[..., None])[..., 0]
    shortfalls = masked_max(heuristic_scores, mask) - selected_scores
    # The tie-break lowers the heuristic's best action by at most TIE_BREAK * log(1 + the range of the Q-values).
    # The remaining 0.01 covers float32 rounding, as these random weights give Q-values of up to thousands.
    q_ranges = values.q_values.amax(dim=-1) - values.q_values.amin(dim=-1)
    assert (shortfalls <= leeway + TIE_BREAK * (1 + q_ranges).log() + 0.01).all()
