"""The losses of MADDPG. `lookup_networks` holds the Q-values behind the expected numbers."""

import math

import pytest
import torch
from games import AntiCoordinationGame, assert_learns, build_chain, build_spec, build_updater, draw_fragment
from lookup_networks import compute_lookup_loss

from marl_traffic.algorithms import maddpg
from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.maddpg import LOGIT_PENALTY, compute_actor_losses
from marl_traffic.algorithms.spec import convert_observation


def test_critic_target_uses_target_actors():
    # The taken actions have the values 2 + 0 and 3 + 1. The target actors select 0 and 1, with 4 + 1 and 8 + 0.
    assert compute_lookup_loss(algo="maddpg")[0] == [1 + 0.5 * 5 - 2, 0 + 0.5 * 8 - 4]


def test_actor_loss_and_gradient():
    logits = torch.tensor([0, math.log(3), 9], requires_grad=True)  # the probabilities are 1/4 and 3/4
    loss = compute_actor_losses(logits, torch.tensor([True, True, False]), torch.tensor([4.0, 8, 99]), torch.zeros(3))
    loss.backward()
    assert loss.item() + 7 == pytest.approx(LOGIT_PENALTY * math.log(3) ** 2, rel=0.01)
    assert logits.grad.tolist() == pytest.approx([0.75, -0.75 + 2 * LOGIT_PENALTY * math.log(3), 0])


def test_actor_learns_from_logits_without_leeway(monkeypatch):
    spec = build_spec(build_chain(2), action_count=4, entity_count=4)
    config = LearningConfig(algo="maddpg", prior=1, leeway=0)
    network, updater = build_updater(spec, config)
    network.head.advantage.weight.data *= 10_000
    recorded_logits = []

    def record_logits(logits, *arguments):
        recorded_logits.append(logits)
        return compute_actor_losses(logits, *arguments)

    monkeypatch.setattr(maddpg, "compute_actor_losses", record_logits)
    updater.learn([draw_fragment(spec, config, step_count=4)], progress=0)
    ranges = recorded_logits[0].amax(dim=-1) - recorded_logits[0].amin(dim=-1)
    assert ranges.min() > 2  # the range of the prior alone is less than 1


@pytest.mark.parametrize("critic", ["neighbours", "all"])
def test_critic_learns_that_value_depends_on_other_agents_action(critic):
    # Little exploration, so that the agents can settle on one of the two equilibria.
    settings = {"epsilon": 0.3, "epsilon_end": 0.1, "episodes": 6, "gap": 0, "damping": 0, "weights": "independent"}
    algorithm = assert_learns(AntiCoordinationGame, 1, algo="maddpg", critic=critic, **settings)
    window = convert_observation(AntiCoordinationGame().reset(0)).map(lambda field: torch.tensor(field)[None, None])
    (result,) = algorithm.learner_group.foreach_learner(lambda learner: learner.updater.networks.online["critic"])
    for other_action in 0, 1:
        q_values = result.get()(window, torch.tensor([[0, other_action]])).q_values[0, 0]
        assert q_values.tolist() == pytest.approx([other_action, 1 - other_action], abs=0.15)
