"""The network that acts: a backbone, a head and the prior."""

import torch
from torch import Tensor, nn

from marl_traffic.algorithms.networks.backbone import Backbone, BackboneOutput
from marl_traffic.algorithms.networks.channels import Channel
from marl_traffic.algorithms.networks.heads import ActionValues, EntityHead, build_head
from marl_traffic.algorithms.networks.prior import ActionPrior
from marl_traffic.algorithms.networks.size_groups import SizeGroups
from marl_traffic.algorithms.settings import CommonSettings
from marl_traffic.algorithms.spec import EnvSpec, ObservationBatch


class AgentNetwork(nn.Module):
    """Scores the actions of all agents.

    Args:
        spec: The environment.
        config: The network settings.
        is_actor: Whether the head outputs policy logits instead of Q-values.
        score_scale: As for `ActionPrior`.
    """

    def __init__(
        self, spec: EnvSpec, config: CommonSettings, is_actor: bool = False, score_scale: float | None = None
    ) -> None:
        super().__init__()
        self.backbone = Backbone(spec, config)
        self.head = build_head(spec, config, is_actor)
        self.prior = ActionPrior(spec, config, score_scale)
        self._size_groups = SizeGroups(spec, config, has_entity_terms=isinstance(self.head, EntityHead))

    def compute_action_values(
        self, observations: ObservationBatch[Tensor], restart: Tensor | None = None
    ) -> ActionValues:
        """Evaluate the last step of `observations` [batch, time, agent, ...]. `Backbone.forward` defines `restart`."""
        return self._size_groups.evaluate(
            lambda *window: self.score_actions(self.backbone(*window)), observations, restart
        )

    def score_actions(self, embeddings: BackboneOutput) -> ActionValues:
        """Apply the head and the prior to the output of `backbone`."""
        return self.prior(self.head(embeddings), embeddings)

    def forward(
        self, observations: ObservationBatch[Tensor], restart: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the scores [batch, agent, action], and the summary and the next memory [batch, agent, hidden]."""
        values = self.compute_action_values(observations, restart)
        return values.scores, values.summary, values.memory

    def count_transmissions(self) -> Tensor:
        """Return [2]: the number of messages and of bits that the last forward pass sent."""
        channels = [module for module in self.backbone.modules() if isinstance(module, Channel)]
        return sum((channel.sent_count * torch.tensor([1, channel.bits]) for channel in channels), torch.zeros(2))
