"""Q-value heads: map backbone embeddings to one Q-value per action, or one term per action and entity."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from marl_traffic.algorithms.networks.backbone import ACTION_FEATURE_COUNT, BackboneOutput, tabulate_served_entities
from marl_traffic.algorithms.networks.layers import Dense, build_mlp, create_constant, get_stack_size
from marl_traffic.algorithms.networks.row_layout import apply_dense, apply_mlp
from marl_traffic.algorithms.settings import CommonSettings
from marl_traffic.algorithms.spec import EnvSpec

OUTPUT_GAIN = 0.1  # small initial Q-values, so that an untrained policy follows the prior


class ActionValues(NamedTuple):
    """The output of an agent network or a critic. For an actor, the Q-values are logits."""

    terms: Tensor
    """[batch, agent, action, term] One term per entity with `by_movement`, and otherwise one term."""
    q_values: Tensor
    """[batch, agent, action] The sum of `terms`."""
    unbounded_scores: Tensor
    """[batch, agent, action] `q_values` plus the prior."""
    scores: Tensor
    """[batch, agent, action] The same, limited by the leeway. The policy takes the allowed action with the highest."""
    summary: Tensor
    """[batch, agent, hidden] The agents' embeddings."""
    memory: Tensor | None = None
    """[batch, agent, hidden] The recurrent state after the step."""


class ActionHead(nn.Module):
    """Outputs one number per action."""

    def __init__(self, spec: EnvSpec, hidden: int, stack_size: int | None, dueling: bool) -> None:
        super().__init__()
        self._is_flat = not spec.has_entities
        self._action_count = spec.max_action_count
        output_size = self._action_count + ACTION_FEATURE_COUNT if self._is_flat else 1
        self.advantage = Dense(hidden, output_size, stack_size, OUTPUT_GAIN)
        self.value = build_mlp(hidden, hidden, 1, stack_size, OUTPUT_GAIN) if dueling else None
        self.mean_weights = create_constant((spec.has_action / spec.action_counts[:, None])[:, None])

    def forward(self, embeddings: BackboneOutput) -> Tensor:
        """Return [batch, agent, action, 1]."""
        layout = embeddings.layout
        outputs = apply_dense(self.advantage, layout.flatten_to_matrix(embeddings.actions))
        if self._is_flat:
            parts = layout.view_as_rows(outputs, 1).split([self._action_count, ACTION_FEATURE_COUNT], dim=1)
            q_values = torch.baddbmm(parts[0], layout.flatten(embeddings.action_features), parts[1])
        else:
            q_values = layout.view_as_rows(outputs)  # [row, action, 1]
        if self.value is not None:
            mean_weights = layout.select_rows(self.mean_weights, layout.agents, (1, q_values.shape[1]))
            state_values = layout.view_as_rows(apply_mlp(self.value, layout.flatten_to_matrix(embeddings.summary)))
            q_values = q_values + torch.baddbmm(state_values, mean_weights, q_values, alpha=-1)
        return layout.unflatten(q_values, -1, 1)


class EntityHead(nn.Module):
    """Outputs one term per action and entity, so that each term can learn from that entity's costs alone.

    A term is the dot product of an action vector and an entity vector. The entity vector is a base vector, plus a
    second if the action serves the entity with priority, plus a third if it serves the entity yielding.
    """

    RANK = 8

    def __init__(self, spec: EnvSpec, hidden: int, stack_size: int | None, dueling: bool) -> None:
        super().__init__()
        self.from_actions = Dense(hidden, hidden, stack_size)
        self.from_summary = Dense(hidden, hidden, stack_size)
        self.action = Dense(hidden, self.RANK, stack_size)
        self.entity = Dense(hidden, 3 * self.RANK, stack_size, OUTPUT_GAIN)
        self.value = Dense(hidden, 1, stack_size, OUTPUT_GAIN) if dueling else None
        self.entity_mask = create_constant(spec.entity_mask[:, None])

        served = tabulate_served_entities(spec).transpose(0, 1, 3, 2)  # [table row, action, entity, 2]
        agents = np.arange(spec.agent_count).repeat(len(served) // spec.agent_count)
        # An entity's future cost depends on how soon it is served, so it receives the mean of the serving actions.
        serving = (served.sum(axis=3) * spec.has_action[agents, :, None]).transpose(0, 2, 1)
        mean_weights = serving / np.maximum(serving.sum(axis=2, keepdims=True), 1)
        # [table row, entity, 1 + action] The weights of the summary and of each action in an entity's context.
        self.context_weights = create_constant(np.ascontiguousarray(np.insert(mean_weights, 0, 1, axis=2)))
        # [table row, action, entity * 3] Which of an entity's three vectors count for an action.
        vector_weights = np.insert(served, 0, 1, axis=3) * spec.entity_mask[agents, None, :, None]
        self.vector_weights = create_constant(vector_weights.reshape(*served.shape[:2], -1))
        # A matrix product sums over three adjacent elements many times faster than `sum` does.
        self.summation = create_constant(np.eye(spec.entity_count).repeat(3, axis=0))

    def forward(self, embeddings: BackboneOutput) -> Tensor:
        """Return [batch, agent, action, entity]."""
        assert embeddings.entities is not None
        layout, indices = embeddings.layout, embeddings.table_indices
        action_count, entity_count = embeddings.actions.shape[2], embeddings.entities.shape[2]
        actions = layout.flatten_to_matrix(embeddings.actions)
        summary_context = apply_dense(self.from_summary, layout.flatten_to_matrix(embeddings.summary))
        action_contexts = apply_dense(self.from_actions, actions)
        contexts = torch.cat([layout.view_as_rows(summary_context), layout.view_as_rows(action_contexts)], dim=1)
        context_weights = layout.select_rows(self.context_weights, indices, (entity_count, 1 + action_count))
        entity_rows = torch.baddbmm(layout.flatten(embeddings.entities), context_weights, contexts).relu_()
        entities = layout.view_as_matrix(entity_rows)

        entity_vectors = layout.view_as_rows(apply_dense(self.entity, entities), self.RANK)  # [row, entity * 3, rank]
        action_vectors = apply_dense(self.action, actions) + 0.5  # the offset gives entity vectors an initial gradient
        products = torch.bmm(layout.view_as_rows(action_vectors), entity_vectors.transpose(1, 2))
        vector_weights = layout.select_rows(self.vector_weights, indices, (action_count, 3 * entity_count))
        terms = (products * vector_weights) @ self.summation[: 3 * entity_count, :entity_count]
        if self.value is not None:
            entity_mask = layout.select_rows(self.entity_mask, layout.agents, (1, entity_count))
            terms = terms + layout.view_as_rows(apply_dense(self.value, entities), entity_count) * entity_mask
        return layout.unflatten(terms, action_count, entity_count)


def build_head(spec: EnvSpec, config: CommonSettings, is_actor: bool = False) -> nn.Module:
    """Return the head for Q-values or, with `is_actor`, for logits."""
    stack_size = get_stack_size(spec, config)
    if is_actor:
        return ActionHead(spec, config.hidden, stack_size, dueling=False)
    head_class = EntityHead if config.by_movement and spec.has_entity_costs else ActionHead
    return head_class(spec, config.hidden, stack_size, config.dueling)
