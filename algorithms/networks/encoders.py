"""Encoders: map one step's observation to entity embeddings and one summary embedding per agent.

An encoder is a module constructed with `(spec, config, stack_size)`. Its `forward` takes an `ObservationBatch` of
tensors [batch, agent, ...], and returns entity embeddings [batch, agent, entity, hidden] (None unless
`spec.has_entities`) and the summary [batch, agent, hidden].
"""

import math
import pkgutil

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from marl_traffic.algorithms.networks.layers import Dense, build_mlp, create_constant, select_agent_rows
from marl_traffic.algorithms.networks.row_layout import RowLayout, apply_dense, apply_mlp
from marl_traffic.algorithms.settings import CommonSettings
from marl_traffic.algorithms.spec import EnvSpec, ObservationBatch

# Entities are pooled by scaled sums, because a mean would hide how many a stage serves. About four go into each sum.
POOL_SCALE = 0.25


class EntityEncoder(nn.Module):
    """Applies one MLP to every entity and pools the results, so that the weights fit any number of entities."""

    def __init__(self, spec: EnvSpec, config: CommonSettings, stack_size: int | None) -> None:
        super().__init__()
        self.entity = build_mlp(spec.feature_shape[-1], config.hidden, config.hidden, stack_size)
        self.summary = Dense(config.hidden, config.hidden, stack_size)
        self.pool_weights = create_constant(spec.entity_mask[:, None] * POOL_SCALE)

    def forward(self, observation: ObservationBatch[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the entity embeddings [batch, agent, entity, hidden] and the summary [batch, agent, hidden]."""
        layout = RowLayout(observation, self.summary.is_stacked)
        entity_count = observation.features.shape[2]
        entities = apply_mlp(self.entity, layout.flatten_to_matrix(observation.features)).relu_()
        pool_weights = layout.select_rows(self.pool_weights, layout.agents, (1, entity_count))
        pooled = torch.bmm(pool_weights, layout.view_as_rows(entities))
        summary = apply_dense(self.summary, layout.view_as_matrix(pooled)).relu_()
        return layout.unflatten(entities, entity_count, -1), layout.unflatten(summary, -1)


class FlatEncoder(nn.Module):
    """Applies an MLP to the flattened features and the one-hot stage."""

    def __init__(self, spec: EnvSpec, config: CommonSettings, stack_size: int | None) -> None:
        super().__init__()
        input_size = math.prod(spec.feature_shape) + spec.stage_count
        self._is_stacked = stack_size is not None
        self.one_hot_stages = create_constant(np.eye(spec.stage_count))
        self.summary = build_mlp(input_size, config.hidden, config.hidden, stack_size)

    def forward(self, observation: ObservationBatch[Tensor]) -> tuple[None, Tensor]:
        """Return no entity embeddings, and the summary [batch, agent, hidden]."""
        layout = RowLayout(observation, self._is_stacked)
        stage = functional.embedding(observation.stage, self.one_hot_stages)
        inputs = layout.flatten_to_matrix(torch.cat([observation.features.flatten(2), stage], dim=-1))
        return None, layout.unflatten(apply_mlp(self.summary, inputs).relu_(), -1)


class AgentInputs(nn.Module):
    """Embeds each agent's one-hot index and last action, which let shared weights act differently per agent."""

    def __init__(self, spec: EnvSpec, hidden: int, stack_size: int | None) -> None:
        super().__init__()
        self.identity = nn.Parameter(torch.zeros(spec.agent_count, hidden)) if stack_size is None else None
        self.last_action = Dense(spec.max_action_count, hidden, stack_size)

    def forward(self, observation: ObservationBatch[Tensor]) -> Tensor:
        """Return [batch, agent, hidden]."""
        assert observation.last_action is not None
        embeddings = self.last_action(functional.one_hot(observation.last_action, observation.mask.shape[-1]).float())
        if self.identity is None:
            return embeddings
        return embeddings + select_agent_rows(self.identity, observation.agent_indices)


def build_encoder(spec: EnvSpec, config: CommonSettings, stack_size: int | None) -> nn.Module:
    """Return the encoder that `config.encoder` names, or else the built-in one for the observations of `spec`."""
    if config.encoder:
        return pkgutil.resolve_name(config.encoder)(spec, config, stack_size)
    encoder_class = EntityEncoder if spec.has_entities else FlatEncoder
    return encoder_class(spec, config, stack_size)
