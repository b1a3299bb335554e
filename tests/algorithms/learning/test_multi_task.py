"""One network and one replay buffer for several tasks."""

import numpy as np
import pytest
import torch
from games import build_chain, build_spec, draw_observation

from marl_traffic.algorithms.action_selection import ActionSelector, build_network
from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.learning.multi_task import MultiTaskSpec
from marl_traffic.algorithms.learning.replay import ReplayBuffer
from marl_traffic.algorithms.spec import Fragment, stack_observations

CONFIG = LearningConfig(reward_scale=1)


@pytest.fixture
def specs():
    tasks = [build_spec(build_chain(2), entity_count=5), build_spec(build_chain(3), action_count=4, entity_count=4)]
    tasks[0].served_entities[:, :, 1, 4] = True  # an entity that several stages serve
    return MultiTaskSpec(tasks)


def compute_scores(specs, task_index, observation):
    """Return the network input and the scores of one task's agents."""
    network = build_network(specs.combined, CONFIG)
    selector = ActionSelector(network, specs.tasks[task_index], CONFIG, specs.get_agent_indices(task_index))
    inputs = selector.select_actions(specs.pad_observation(observation)).observation
    return inputs, network(inputs.map(lambda field: torch.tensor(field)[None, None]))[0]


def test_padding_does_not_change_scores(specs):
    for task_index, task in enumerate(specs.tasks):
        observation = draw_observation(task, np.random.default_rng(task_index))
        _, single_scores = compute_scores(MultiTaskSpec([task]), 0, observation)
        _, combined_scores = compute_scores(specs, task_index, observation)
        assert torch.allclose(single_scores, combined_scores[..., : task.max_action_count], atol=1e-6)


def test_batch_mixes_agents_of_all_tasks(specs):
    replay = ReplayBuffer(specs.combined, CONFIG, is_joint=False)
    for task_index, task in enumerate(specs.tasks):
        inputs, _ = compute_scores(specs, task_index, draw_observation(task, np.random.default_rng(0)))
        rewards = specs.get_agent_indices(task_index)[None]
        replay.add(Fragment(stack_observations([inputs] * 2), np.zeros((2, task.agent_count), int), rewards, False))
    batch, _ = replay.sample(np.random.default_rng(0), 0)
    assert set(batch.current.observations.agent_indices.ravel()) == set(range(5))
    assert batch.returns == pytest.approx(batch.next.observations.agent_indices[:, -1])
