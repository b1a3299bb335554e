"""A Q-table per agent, indexed by discretised features."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from marl_traffic.algorithms.networks.layers import create_constant
from marl_traffic.algorithms.spec import EnvSpec, ObservationBatch

# Polynomial hashes modulo a Mersenne prime. The two bases are multipliers of Lehmer generators for that prime.
_MODULUS = 2**31 - 1
_FEATURE_BASE = 48271
_NEIGHBOUR_BASE = 69621
_MESSAGE_BITS = 32.0  # a message is one hash


class QTable(nn.Module):
    """Hashes each state to one of `row_count` rows, because few of the possible states ever occur.

    Args:
        spec: The environment.
        bins: The thresholds at which each feature is discretised.
        row_count: The number of rows per agent.
        includes_neighbours: Whether the state includes the hashes that the neighbours send of their states.
    """

    def __init__(self, spec: EnvSpec, bins: Sequence[float], row_count: int, includes_neighbours: bool) -> None:
        super().__init__()
        self._row_count = row_count
        self._includes_neighbours = includes_neighbours
        self.values = nn.Parameter(torch.zeros(spec.agent_count, row_count, spec.max_action_count), requires_grad=False)
        self.bins = create_constant(sorted(bins))
        self.feature_multipliers = _compute_hash_multipliers(_FEATURE_BASE, math.prod(spec.feature_shape))
        self.neighbour_multipliers = _compute_hash_multipliers(_NEIGHBOUR_BASE, spec.neighbours.shape[1])
        self.neighbours = create_constant(np.maximum(spec.neighbours, 0), torch.long)
        self.present = create_constant(spec.neighbours >= 0, torch.long)
        self.agent_indices = create_constant(range(spec.agent_count), torch.long)

    def compute_rows(self, observation: ObservationBatch[Tensor]) -> Tensor:
        """Return the row [batch, agent] of each agent for `observation` [batch, agent, ...]."""
        hashes = self._hash_states(observation.features, observation.stage)
        if not self._includes_neighbours:
            return hashes % self._row_count
        messages = hashes if observation.late is None else self._hash_states(observation.late, observation.stage)
        return self.combine_with_neighbours(hashes, messages, observation)

    def combine_with_neighbours(
        self, hashes: Tensor, messages: Tensor, observation: ObservationBatch[Tensor]
    ) -> Tensor:
        """Return rows for each agent's hash together with those `messages` of its neighbours that arrive.

        `hashes`, `messages` and the result are integers [batch, agent].
        """
        arrived = self.present
        if observation.heard is not None:
            arrived = arrived * observation.heard
        if observation.active is not None:
            arrived = arrived * observation.active[:, self.neighbours]
        received = (messages[:, self.neighbours] * self.neighbour_multipliers % _MODULUS * arrived).sum(dim=-1)
        return (hashes + received) % _MODULUS % self._row_count

    def forward(
        self, observations: ObservationBatch[Tensor], restart: Tensor | None = None
    ) -> tuple[Tensor, None, None]:
        """Return the Q-values [batch, agent, action] of the last step. A table has no summary and no memory."""
        rows = self.compute_rows(observations.map(lambda field: field[:, -1]))
        return self.values[self.agent_indices, rows], None, None

    def count_transmissions(self) -> Tensor:
        """Return [2]: the number of messages and of bits that one step sends."""
        return self.present.sum() * self._includes_neighbours * torch.tensor([1.0, _MESSAGE_BITS])

    def _hash_states(self, features: Tensor, stage: Tensor) -> Tensor:
        levels = (features.flatten(2)[..., None] > self.bins).sum(dim=-1)
        return ((levels * self.feature_multipliers).sum(dim=-1) + stage) % _MODULUS


def _compute_hash_multipliers(base: int, count: int) -> Tensor:
    return create_constant([pow(base, power + 2, _MODULUS) for power in range(count)], torch.long)
