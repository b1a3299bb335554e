"""Components from outside the package: the examples, an on-policy algorithm, a mixer and a channel."""

from pathlib import Path

import numpy as np
import pytest
import torch
from games import (
    IrregularGame,
    MatchingGame,
    Observation,
    SignallingGame,
    assert_learns,
    build_spec,
    train_algorithm,
)

from marl_traffic.algorithms.networks.channels import CommNet
from marl_traffic.algorithms.networks.weights import get_weights, has_entity_encoder

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def import_examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES_DIRECTORY)


class EntityMatchingGame(MatchingGame):
    """Each action serves one of two entities, and the entity with the feature 1 pays."""

    def get_spec(self):
        served_entities = build_spec([[1], [0]], entity_count=2).served_entities
        return super().get_spec() | {"feature_shape": (2, 1), "served_entities": served_entities}

    def build_observation(self):
        return Observation(np.eye(2, dtype=np.float32)[[self.state, self.state], :, None], np.ones((2, 2), bool))


@pytest.mark.parametrize("name", ["encoder", "loss", "algorithm"])
def test_example_has_fewer_than_60_lines(name):
    assert len((EXAMPLES_DIRECTORY / f"custom_{name}.py").read_text().splitlines()) < 60


@pytest.mark.parametrize("algo", ["shared-dqn", "idqn"])
def test_example_encoder_learns(algo):
    algorithm = assert_learns(EntityMatchingGame, 1, algo=algo, encoder="custom_encoder:AttentionEncoder", episodes=2)
    assert "backbone.encoder.project.weight" in algorithm.latest_weights
    assert has_entity_encoder(algorithm.latest_weights)


def test_example_loss_learns_and_replaces_built_in_loss():
    custom = assert_learns(MatchingGame, 1, loss="custom_loss:compute_conservative_loss", episodes=2)
    built_in = train_algorithm(MatchingGame, episodes=2)
    assert (custom.latest_weights["head.advantage.bias"] != built_in.latest_weights["head.advantage.bias"]).any()


def test_example_algorithm_learns_and_reads_its_setting():
    default, optimistic = (
        assert_learns(MatchingGame, 1, algo="custom_algorithm:HystereticDQN", episodes=2, **settings)
        for settings in ({}, {"hysteresis": 0.3})
    )
    assert (default.learning_config.hysteresis, optimistic.learning_config.hysteresis) == (0.7, 0.3)
    assert (default.latest_weights["head.advantage.bias"] != optimistic.latest_weights["head.advantage.bias"]).any()


def test_on_policy_algorithm_receives_log_probabilities_of_its_latest_weights():
    # A policy gradient from 5 steps is noisy, so a rare state may stay wrong. Random actions score about -1.
    settings = {"algo": "custom_components:Reinforce", "weights": "independent", "episodes": 60, "fragment": 5}
    assert_learns(IrregularGame, 0, tolerance=0.1, seeds=range(6), **settings)


def test_mixer_subclass_receives_values_actions_masks_and_state():
    assert_learns(IrregularGame, 0, seeds=range(6), algo="qmix", mixer="custom_components:DuplexMixer", episodes=25)


def test_mixer_of_utilities_and_states_learns():
    assert_learns(MatchingGame, 1, algo="qmix", mixer="custom_components:WeightedMixer", anchor=0, episodes=2)


def test_channel_subclass_overrides_every_hook():
    algorithm = assert_learns(SignallingGame, 1, communication="custom_components:ScaledChannel")
    (channel,) = algorithm.get_module().network.backbone.rounds
    assert isinstance(channel, CommNet)
    assert channel.called_hooks == {"messages", "speaks", "weigh"}
    assert not torch.equal(torch.tensor(get_weights(channel)["scale"]), torch.ones(1))
