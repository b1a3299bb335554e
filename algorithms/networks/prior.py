"""The prior: the environment's heuristic score of each action, added to Q-values for action selection only."""

from torch import Tensor, nn

from marl_traffic.algorithms.losses import masked_max
from marl_traffic.algorithms.networks.backbone import BackboneOutput
from marl_traffic.algorithms.networks.heads import ActionValues
from marl_traffic.algorithms.networks.layers import create_constant
from marl_traffic.algorithms.settings import CommonSettings
from marl_traffic.algorithms.spec import EnvSpec

# In units of the prior. Among actions beyond the leeway that the prior scores equally, the Q-value decides, and
# floating-point rounding does not.
TIE_BREAK = 0.01


class ActionPrior(nn.Module):
    """Turns a head's output into scores. Without `spec.prior_weights`, or with `prior: 0`, they are the Q-values.

        score(a) = max(Q(a), max_b Q(b) - unit * leeway) + unit * heuristic(a),  unit = prior * score_scale

    The Q-values can therefore overrule the heuristic by at most `leeway`. `score_scale` defaults to `reward_scale`,
    which is the scale of Q-values. This module has no parameters.
    """

    def __init__(self, spec: EnvSpec, config: CommonSettings, score_scale: float | None = None) -> None:
        super().__init__()
        self._unit = config.prior * (score_scale or config.reward_scale)
        self._leeway = config.leeway
        self.weights = (
            create_constant(spec.prior_weights.T) if config.prior and spec.prior_weights is not None else None
        )

    def forward(self, terms: Tensor, embeddings: BackboneOutput) -> ActionValues:
        """Return the values and scores for `terms` [batch, agent, action, term]."""
        q_values = terms.sum(dim=-1)
        scores = unbounded_scores = q_values
        if self.weights is not None and embeddings.served_entities is not None:
            observation = embeddings.observation
            entity_scores = (observation.features @ self.weights).transpose(2, 3).flatten(-2)
            bonus = self._unit * (embeddings.served_entities.flatten(-2) @ entity_scores[..., None])[..., 0]
            scores = unbounded_scores = q_values + bonus
            if self._leeway is not None:
                values = q_values.detach()
                excess = (masked_max(values, observation.mask)[..., None] - values - self._unit * self._leeway).relu()
                scores = q_values + (bonus + excess - TIE_BREAK * self._unit * (1 + excess).log())
        return ActionValues(terms, q_values, unbounded_scores, scores, embeddings.summary, embeddings.memory)
