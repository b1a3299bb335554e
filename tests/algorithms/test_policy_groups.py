"""Assigning agents to policies, and training that keeps the weights of a group equal."""

import numpy as np
import pytest
import torch
from games import TRAINING_SETTINGS, Game, Observation, build_algorithm
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_traffic.algorithms.networks.layers import Dense
from marl_traffic.algorithms.networks.weights import get_weights, load_weights, stack_shared_weights
from marl_traffic.algorithms.policy_groups import PolicyGroups, match_policies, tie_gradients
from marl_traffic.algorithms.rllib.algorithm import MultiAgentAlgorithm
from marl_traffic.algorithms.rllib.runtime import without_ray

AGENT_IDS = ["main-1", "side-1", "main-2", "side-2"]
POLICIES = {"main": "main-*", "side": "*"}
SETTINGS = {"episodes": 2, "hidden": 8, "fragment": 10, "batch_size": 32}


class RoleGame(Game):
    """All agents observe the same, but main agents score by action 0 and side agents by action 1."""

    EPISODE_STEPS = 30

    def get_spec(self):
        return super().get_spec() | {"agent_ids": AGENT_IDS, "action_counts": [2] * 4}

    def build_observation(self):
        return Observation(np.ones((4, 5), np.float32), np.ones((4, 2), bool))

    def step(self, actions):
        rewards = (actions == [0, 1, 0, 1]).astype(np.float32)
        self.step_count += 1
        self.total_reward += rewards.mean()
        return self.build_observation(), rewards, False, self.step_count == self.EPISODE_STEPS


def train_and_evaluate(algorithm):
    while not algorithm.train()["done"]:
        pass
    return algorithm.evaluate()["env_runners"]


def create_config(**settings):
    config = MultiAgentAlgorithm.get_default_config().environment(RoleGame).evaluation(evaluation_duration=1)
    return config.training(**TRAINING_SETTINGS | SETTINGS | settings)


def build_from_config(config):
    with without_ray():
        return config.build_algo()


def get_role(agent_id, episode, **_):
    return agent_id.split("-")[0]


def test_exact_id_precedes_wildcards_in_any_order():
    policies = {"rest": ["*"], "main": ["main-*"], "one": ["main-2"]}
    for items in policies.items(), reversed(policies.items()):
        assert match_policies(dict(items), AGENT_IDS) == ["main", "rest", "one", "rest"]
    assert match_policies({"a": ["x[1]"], "b": ["*"]}, ["x[1]", "x1"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ({"a": ["main-*"]}, "'side-1' has no policy"),
        ({"a": ["mian-1"], "b": ["*"]}, "'mian-1' in 'a' matches no agent. Use the ids main-1, side-1"),
        ({"a": ["*"], "b": ["main-1"], "c": ["main-1"]}, "'main-1' matches both 'b' and 'c'"),
        ({"a": ["*"], "b": AGENT_IDS}, "no agent is left for 'a'"),
    ],
)
def test_invalid_groups_are_rejected(policies, message):
    with pytest.raises(ValueError, match=message):
        match_policies(policies, AGENT_IDS)


@settings(max_examples=15)
@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=5))
def test_tied_gradient_is_that_of_one_shared_layer_per_group(agent_policies):
    torch.manual_seed(0)
    shared, stacked = Dense(3, 2, None), Dense(3, 2, len(agent_policies))
    load_weights(stacked, stack_shared_weights(get_weights(shared), get_weights(stacked)))
    tie_gradients(stacked, PolicyGroups(agent_policies, trainable_policies="ab"))
    inputs = torch.randn(4, len(agent_policies), 3)
    stacked(inputs).square().mean(dim=(0, 2)).sum().backward()
    for agent, name in enumerate(agent_policies):
        members = [other == name for other in agent_policies]
        (expected,) = torch.autograd.grad(shared(inputs[:, members]).square().mean(), shared.weight)
        torch.testing.assert_close(stacked.weight.grad[agent], expected.T * (name != "c"))


@pytest.mark.parametrize("algo", ["shared-dqn", "qmix", "mappo"])
def test_groups_learn_different_actions_and_keep_equal_weights(algo):
    algorithm = build_algorithm(RoleGame, algo=algo, policies=POLICIES, **SETTINGS)
    algorithm.config = algorithm.config.copy(copy_frozen=False).evaluation(evaluation_duration=1)
    assert algorithm.evaluate()["env_runners"]["episode_metrics"]["mean_reward"] == 0.5  # as any shared policy has
    assert train_and_evaluate(algorithm)["module_episode_returns_mean"] == {"main": 60, "side": 60}
    for values in algorithm.latest_weights.values():
        np.testing.assert_allclose(values[:2], values[2:], atol=1e-6)


@pytest.mark.parametrize("selection", [["side"], lambda name, batch: name == "side"], ids=["list", "function"])
def test_mapping_function_equals_the_setting_and_only_selected_policies_train(selection):
    mapped = build_from_config(
        create_config(episodes=1).multi_agent(
            policies={"main", "side", "unused"}, policy_mapping_fn=get_role, policies_to_train=selection
        )
    )
    listed = build_from_config(create_config(episodes=1, policies=POLICIES, policies_to_train="side"))
    initial_weights = mapped.latest_weights
    assert train_and_evaluate(mapped)["agent_episode_returns_mean"]["side-2"] == 30
    listed.train()
    for key, values in mapped.latest_weights.items():
        np.testing.assert_array_equal(values, listed.latest_weights[key])
        np.testing.assert_array_equal(values[::2], initial_weights[key][::2])
    assert any((values[1] != initial_weights[key][1]).any() for key, values in mapped.latest_weights.items())


def test_agents_of_a_group_pool_their_value_moments():
    algorithm = build_algorithm(RoleGame, algo="ippo", policies=POLICIES, **SETTINGS | {"episodes": 1, "epochs": 1})
    algorithm.train()
    (state,) = algorithm.learner_group.foreach_learner(lambda learner: learner.get_updater_state())
    _, first_sums, _ = state.get()["normaliser"]["moments"]
    assert first_sums[0] == first_sums[2] != first_sums[1] == first_sums[3]


def test_one_named_policy_has_shared_weights():
    algorithm = build_from_config(create_config().multi_agent(policies={"all"}, policy_mapping_fn=lambda *_: "all"))
    assert algorithm.learning_config.weights == "shared"
    assert algorithm.train()["learners"].keys() == {"all"}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda agent_id, episode: episode.id_, "ignore the episode"),
        (lambda *_, generator=np.random.default_rng(0): generator.choice(["main", "side"]), "several policies"),  # noqa: B008
        (lambda *_: "other", "returns 'other' for the agent 'main-1'"),
    ],
)
def test_unsupported_mapping_function_is_rejected(function, message):
    config = create_config().multi_agent(policies={"main", "side"}, policy_mapping_fn=function)
    with pytest.raises(ValueError, match=message):
        config.get_policy_groups(AGENT_IDS)
