"""A custom algorithm with an additional setting: hysteretic Q-learning (Matignon et al., 2007). From this directory:

marl train grid --algo custom_algorithm:HystereticDQN --set hysteresis=0.5
"""

import torch
from pydantic import Field

from marl_traffic.algorithms.base import OffPolicyAlgorithm
from marl_traffic.algorithms.losses import LossOutput, compute_huber_loss, compute_td_errors, masked_argmax
from marl_traffic.algorithms.settings import TEXTBOOK_DEFAULTS, CommonSettings


class HystereticSettings(CommonSettings):
    hysteresis: float = Field(0.7, gt=0, le=1)
    """The weight of negative TD errors. 1 gives DQN, and lower values are more optimistic."""


class HystereticDQN(OffPolicyAlgorithm):
    """Learns less from low returns, which are often caused by the exploration of other agents.

    loss = mean(w * Huber(delta)), with w = 1 where the TD error delta is positive, and `hysteresis` elsewhere
    """

    settings_class = HystereticSettings
    defaults = {"by_movement": False, "gap": 0, "damping": 0}  # noqa: RUF012
    published_defaults = TEXTBOOK_DEFAULTS | {"weights": "independent"}

    def compute_loss(self, networks, batch):
        values = networks.online["agent"].compute_action_values(*batch.current)
        next_values = networks.target["agent"].compute_action_values(*batch.next)
        next_actions = masked_argmax(next_values.scores, batch.next.mask)
        q_values = values.q_values.gather(-1, batch.actions[..., None])[..., 0]
        next_q_values = next_values.q_values.gather(-1, next_actions[..., None])[..., 0]
        errors = compute_td_errors(q_values, batch.returns, batch.discounts, next_q_values)
        weights = batch.weights * torch.where(errors > 0, 1.0, self.config.hysteresis)
        return LossOutput(compute_huber_loss(errors, weights), errors)
