"""A custom observation, reward, controller and mixer. From this directory:

marl train grid --set observation=own_parts:queues --set reward=own_parts:squared_queue
marl evaluate grid --controller own_parts:RoundRobin --controller fixed
marl train grid --algo qmix --set mixer=own_parts:WeightedMixer
"""

import numpy as np
import torch


def queues(traffic):
    """[agent, movement, feature]: queued and moving vehicles."""
    queued = traffic.vehicles.queued
    return np.stack([traffic.per_movement(queued), traffic.per_movement(~queued)], axis=-1) / 5


def squared_queue(traffic):
    """[agent]: one long queue is worse than several short ones."""
    return -np.square(traffic.per_movement(traffic.vehicles.queued)).sum(axis=1) / 5


class RoundRobin:
    """A controller class is instantiated for each episode, so it can keep state."""

    def __init__(self):
        self.decisions = 0

    def __call__(self, traffic):
        self.decisions += 1
        return self.decisions // 4 % traffic.layout.stage_counts


class WeightedMixer(torch.nn.Module):
    """A mean whose weights depend on the state. They are positive, so it is monotonic in every utility."""

    def __init__(self, agents, hidden):
        super().__init__()
        self.importance = torch.nn.Linear(hidden, 1)

    def forward(self, utilities, states):
        """From [batch, agent] and [batch, agent, hidden] to [batch]."""
        return (self.importance(states)[..., 0].softmax(dim=1) * utilities).sum(dim=1)
