"""A batch of several tasks is evaluated in groups of similar size, with the results of each task alone."""

import numpy as np
import pytest
import torch
from games import build_chain, build_spec

from marl_traffic.algorithms.action_selection import build_network
from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.learning.multi_task import MultiTaskSpec
from marl_traffic.algorithms.networks.size_groups import MIN_SKIPPED_ENTITIES, split_by_size
from marl_traffic.algorithms.spec import ObservationBatch

BATCH_SIZE = 120


def test_split_skips_the_most_padding():
    entity_counts = np.array([30, 4, 25, 5] * 30)
    small, large = split_by_size(entity_counts)
    assert (set(entity_counts[small]), set(entity_counts[large])) == ({4, 5}, {25, 30})
    assert sorted([*small, *large]) == list(range(len(entity_counts)))


def test_little_padding_is_not_split():
    assert len(split_by_size(np.array([2] + [1] * (MIN_SKIPPED_ENTITIES - 1)))) == 1


@pytest.mark.parametrize("settings", [{}, {"prior": 1, "recurrent": True}, {"by_movement": False}])
def test_groups_give_the_values_and_gradients_of_the_padded_batch(settings):
    tasks = [
        build_spec(build_chain(2), action_count=action_count, entity_count=entity_count)
        for action_count, entity_count in [(2, 3), (3, 5), (6, 30)]
    ]
    spec, config, generator = MultiTaskSpec(tasks).combined, LearningConfig(**settings), np.random.default_rng(0)
    agents = generator.integers(spec.agent_count, size=(BATCH_SIZE, 1, 1)).repeat(2, axis=1)
    assert len(split_by_size(spec.entity_mask.sum(axis=1)[agents[:, 0, 0]])) == 2
    observations = ObservationBatch(
        features=generator.random((*agents.shape, *spec.feature_shape), np.float32),
        stage=generator.integers(2, size=agents.shape),
        mask=spec.has_action[agents],
        memory=generator.random((*agents.shape, config.hidden), np.float32),
        agent_indices=agents,
    ).map(torch.tensor)
    network, mask = build_network(spec, config), observations.mask[:, -1]

    def collect_results(values):
        outputs = [values.terms[mask], values.scores[mask], values.summary]
        loss = sum(output.sin().mean() for output in outputs)
        return [*outputs, *torch.autograd.grad(loss, list(network.parameters()))]

    torch.testing.assert_close(
        collect_results(network.compute_action_values(observations)),
        collect_results(network.score_actions(network.backbone(observations))),
    )
