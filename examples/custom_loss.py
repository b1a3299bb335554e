"""A custom loss: the algorithm's loss plus the penalty of conservative Q-learning. From this directory:

marl train grid --set loss=custom_loss:compute_conservative_loss
"""

import math

from marl_traffic.algorithms.losses import LossOutput

PENALTY_WEIGHT = 0.01


def compute_conservative_loss(algorithm, networks, batch):
    """Add `logsumexp_b Q(s, b) - Q(s, a)`, which lowers the values of rarely taken actions (Kumar et al., 2020).

    Args:
        algorithm: The configured algorithm, with `config`, `spec` and its built-in `compute_loss`.
        networks: The `online` and `target` modules by name. "agent" is the network that acts.
        batch: A `TransitionBatch` of tensors [batch, agent].
    """
    td_loss, td_errors, statistics = algorithm.compute_loss(networks, batch)
    q_values = networks.online["agent"].compute_action_values(*batch.current).q_values
    soft_maxima = q_values.masked_fill(~batch.current.mask, -math.inf).logsumexp(dim=-1)
    taken_values = q_values.gather(-1, batch.actions[..., None])[..., 0]
    penalty = (batch.weights * (soft_maxima - taken_values)).mean()  # the weights are 0 for inactive agents
    return LossOutput(td_loss + PENALTY_WEIGHT * penalty, td_errors, {**statistics, "loss_penalty": penalty.detach()})
