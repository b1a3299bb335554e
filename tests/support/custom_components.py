"""An on-policy algorithm, two mixers and a channel, written as a user would write them outside the package."""

import torch
from torch import nn

from marl_traffic.algorithms.base import Algorithm
from marl_traffic.algorithms.learning.optimiser import Optimiser
from marl_traffic.algorithms.losses import masked_max
from marl_traffic.algorithms.networks.channels import CommNet
from marl_traffic.algorithms.networks.mixers import Mixer


class Reinforce(Algorithm):
    """REINFORCE on immediate rewards."""

    is_on_policy = True
    samples_actions = True

    def build_updater(self, network, device):
        return ReinforceUpdater(network, self.config)


class ReinforceUpdater:
    def __init__(self, network, config):
        self.network, self.config, self.optimiser = network, config, Optimiser(network)

    def learn(self, fragments, progress):
        (fragment,) = fragments
        observations = fragment.observations.map(lambda field: torch.tensor(field[:-1, None]))
        logits, _, _ = self.network(observations)
        mask, actions = observations.mask[:, 0], torch.tensor(fragment.actions[:-1, :, None])
        probabilities = logits.masked_fill(~mask, -torch.inf).softmax(dim=-1).gather(-1, actions)[..., 0]
        behaviour_probabilities = torch.tensor(fragment.log_probabilities[:-1]).exp()

        # With no weight lag, the recorded probabilities mix this policy and a uniform one, by a single epsilon.
        uniform = 1 / mask.sum(dim=-1)
        policy_excess, recorded_excess = probabilities.detach() - uniform, behaviour_probabilities - uniform
        policy_fraction = (policy_excess * recorded_excess).sum() / policy_excess.square().sum()
        assert torch.allclose(recorded_excess, policy_fraction * policy_excess, atol=1e-5)

        advantages = (torch.tensor(fragment.rewards) + 0.5) * observations.active[:, 0]
        loss = -(probabilities / behaviour_probabilities * advantages).mean()
        self.optimiser.minimise(loss, self.config.lr)
        return {"loss": loss.item()}


class DuplexMixer(Mixer):
    """The duplex dueling form of QPLEX: state values, plus advantages weighted by the state and the joint action."""

    def __init__(self, spec, config):
        super().__init__(spec, config)
        self.advantage_weights = nn.Linear(spec.state_size + spec.agent_count, spec.agent_count)

    def forward(self, inputs):
        state_values = masked_max(inputs.q_values, inputs.mask)
        weights = self.advantage_weights(torch.cat([inputs.state, inputs.actions], dim=-1)).sigmoid()
        return (state_values + 2 * weights * (inputs.utilities - state_values)).mean(dim=1)


class WeightedMixer(nn.Module):
    def __init__(self, agent_count, hidden):
        super().__init__()
        self.importance = nn.Linear(hidden, 1)

    def forward(self, utilities, states):
        return (self.importance(states)[..., 0].softmax(dim=1) * utilities).sum(dim=1)


class ScaledChannel(CommNet):
    def build(self, spec, hidden, stack_size):
        super().build(spec, hidden, stack_size)
        self.scale = nn.Parameter(torch.ones(1))
        self.called_hooks = set()

    def messages(self, senders):
        self.called_hooks.add("messages")
        return self.scale * super().messages(senders)

    def speaks(self, senders):
        self.called_hooks.add("speaks")
        return super().speaks(senders)

    def weigh(self, messages, summary, arrived):
        self.called_hooks.add("weigh")
        return super().weigh(messages, summary, arrived)
