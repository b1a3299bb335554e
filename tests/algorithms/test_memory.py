"""The memory estimate against real allocations, and on configs that cannot be allocated."""

import pytest
import torch
from games import build_chain, build_spec, build_updater, draw_fragment

from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.memory import estimate_memory, estimate_parameter_count

GIB = 2**30
# The shapes of grid:8x8 with the default observation.
GRID_SPEC = build_spec(build_chain(64), feature_count=36, action_count=4, entity_count=12, episode_steps=720)


@pytest.mark.parametrize(
    ("settings", "expected_key"),
    [
        ({"algo": "idqn", "hidden": 1024}, "hidden"),
        ({"fragment": 10**9}, "fragment"),
        ({"batch_size": 2**20}, "batch_size"),
        ({"algo": "sarsa", "table_size": 2**24}, "table_size"),
        ({"replay_mb": 1e300, "episodes": 10**6}, "replay_mb"),
    ],
)
def test_estimate_names_setting_that_exhausts_memory(settings, expected_key):
    estimate = estimate_memory([GRID_SPEC], LearningConfig(**settings))
    assert estimate.total_bytes > 16 * GIB
    assert estimate.largest.settings[0] == expected_key


def test_default_settings_need_little_memory():
    assert estimate_memory([GRID_SPEC], LearningConfig(), worker_count=4).total_bytes < 1.2 * GIB
    assert estimate_memory([GRID_SPEC] * 3, LearningConfig()).total_bytes < 1.2 * GIB


@pytest.mark.parametrize("entity_count", [0, 12])
@pytest.mark.parametrize(
    "settings", [{"algo": "idqn"}, {"algo": "maddpg"}, {"recurrent": True, "communication": "tarmac"}], ids=str
)
def test_estimate_is_close_to_real_allocations(settings, entity_count):
    spec = build_spec(build_chain(4), feature_count=36, action_count=4, entity_count=entity_count)
    config = LearningConfig(hidden=128, episodes=1, fragment=12, updates_per_step=0.01, **settings)
    network, updater = build_updater(spec, config)
    fragment, saved_sizes = draw_fragment(spec, config), {}

    def record_size(tensor):
        saved_sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        updater.learn([fragment], progress=0)
    for parameter in updater.networks.parameters():
        saved_sizes.pop(parameter.data_ptr(), None)
    sizes = {component.name: component.size_bytes for component in estimate_memory([spec], config).components}
    replay_bytes = sum(getattr(column, "nbytes", 0) for column in updater.replay.get_state().values())
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    assert sizes["replay buffer"] == pytest.approx(replay_bytes, rel=0.1)
    assert 0.9 < estimate_parameter_count(spec, config) / parameter_count < 1.5  # an actor has a smaller head
    # The tensors that autograd saves are only the part of the peak that can be measured.
    assert 1 < sizes["batch activations"] / sum(saved_sizes.values()) < 4
