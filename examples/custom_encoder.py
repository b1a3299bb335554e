"""A custom encoder: self-attention between the movements of a junction. From this directory:

marl train grid --set encoder=custom_encoder:AttentionEncoder
"""

import math

from torch import nn

from marl_traffic.algorithms.networks.layers import Dense, build_mlp, create_constant, select_agent_rows


class AttentionEncoder(nn.Module):
    """Encodes each entity with an MLP, then lets it attend to the other entities of the same agent.

    `Dense` layers take `stack_size`, which gives each agent separate weights under `weights: independent`.
    """

    def __init__(self, spec, config, stack_size):
        super().__init__()
        if not spec.has_entities:
            raise ValueError("AttentionEncoder needs an observation with entities, such as `approaches`.")
        self.embed = build_mlp(spec.feature_shape[-1], config.hidden, config.hidden, stack_size)
        self.project = Dense(config.hidden, 3 * config.hidden, stack_size)
        self.summarise = Dense(config.hidden, config.hidden, stack_size)
        self.entity_mask = create_constant(spec.entity_mask)

    def forward(self, observation):
        """Return the entity embeddings [batch, agent, entity, hidden] and the summary [batch, agent, hidden]."""
        mask = select_agent_rows(self.entity_mask, observation.agent_indices)[..., None, :]  # 0 for padding
        entities = self.embed(observation.features).relu()
        queries, keys, values = self.project(entities).chunk(3, dim=-1)
        logits = queries @ keys.transpose(-1, -2) / math.sqrt(keys.shape[-1])
        entities = entities + logits.masked_fill(mask == 0, -1e9).softmax(dim=-1) @ values
        mean_entity = (mask @ entities)[:, :, 0] / mask.sum(dim=-1)
        return entities, self.summarise(mean_entity).relu()
