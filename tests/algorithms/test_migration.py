"""Weights and snapshots that release 0.3.0 stored. `tests/compatibility` checks the results that they give."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from marl_traffic.algorithms.migration import migrate_snapshot, migrate_weights
from marl_traffic.algorithms.networks.weights import has_entity_encoder
from marl_traffic.algorithms.training.state import TrainingState

RELEASE_DIRECTORY = Path(__file__).parents[1] / "compatibility/release-0.3.0"


@pytest.mark.parametrize(("run", "has_entities"), [("tarmac", True), ("raw", True), ("neighbour-dqn", False)])
def test_migration_keeps_every_array_and_is_idempotent(run, has_entities):
    stored = safetensors.numpy.load_file(RELEASE_DIRECTORY / "runs" / run / "policy.safetensors")
    migrated = migrate_weights(stored)
    assert list(map(id, migrated.values())) == list(map(id, stored.values()))
    assert not [key for key in migrated if "trunk" in key or "token" in key]
    assert list(migrate_weights(migrated)) == list(migrated)
    assert has_entity_encoder(migrated) == has_entities


def test_layers_of_custom_modules_keep_their_names():
    keys = ["online.mixer.first.weight", "trunk.rounds.0.token.weight", "trunk.rounds.0.trunk.kind.bias"]
    expected = ["online.mixer.first.weight", "backbone.rounds.0.token.weight", "backbone.rounds.0.trunk.kind.bias"]
    assert list(migrate_weights(dict.fromkeys(keys))) == expected


def test_snapshot_fields_are_renamed():
    weights, actions = {"trunk.context.bias": np.zeros(1)}, np.zeros((1, 2), int)
    loop = {
        "weights": weights,
        "best": {"weights": weights, "cost": 12.5, "episodes": 2},
        "episodes": 3,
        "played": 3.5,
        "steps": 70,
        "playing": [None, [4, [actions], None]],
        "ended": [{"episode": 4}],
        "losses": [0.5],
        "unlearned": [[["features", "stage", "mask", *[None] * 4, "who"], actions, "rewards", False, 5.0, "costs"]],
    }
    snapshot = migrate_snapshot({"loop": loop, "updater": {"values": "table"}})
    state = TrainingState.from_dict(snapshot["training"])
    assert (list(state.best_policy.weights), state.best_policy.objective) == (["backbone.context.bias"], 12.5)
    assert (state.episode_count, state.step_count, state.running_episodes[1].episode) == (3, 70, 4)
    (fragment,) = state.pending_fragments
    assert (fragment.observations.agent_indices, fragment.entity_costs) == ("who", "costs")
    assert migrate_snapshot(snapshot)["training"] is snapshot["training"]
