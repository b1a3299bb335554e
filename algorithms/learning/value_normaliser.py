"""Value normalisation (Yu et al., 2022): the critic predicts returns standardised by their running moments."""

import torch
from torch import Tensor, nn

from marl_traffic.algorithms.learning.parallel.collective import SINGLE_LEARNER, Collective

_DECAY = 0.9  # per update, which is slow enough for the critic to follow
_MIN_VARIANCE = 1e-4


class ValueNormaliser(nn.Module):
    """The exponentially weighted mean and variance of value targets [batch, agent, term].

    Args:
        stack_size: The agent count for separate moments per agent, or None for shared ones.

    Attributes:
        group_indices: [agent] If set, agents with the same index pool their targets.
    """

    def __init__(self, stack_size: int | None) -> None:
        super().__init__()
        self._axes = (0, 2) if stack_size else (0, 1, 2)
        # The weighted sums of 1, x and x^2. Dividing by the first removes the bias towards the initial zeros.
        self.moments = nn.Buffer(torch.zeros(3, stack_size or 1, 1))
        self.group_indices: Tensor | None = None

    def update(self, targets: Tensor | None, weights: Tensor | None, collective: Collective = SINGLE_LEARNER) -> None:
        """Add all learners' `targets` to the moments.

        Args:
            targets: None if this learner has no rows.
            weights: Of the same shape as `targets`, and 0 for entries to ignore.
            collective: The learners.
        """
        sums = torch.zeros(4, *self.moments.shape[1:])  # the last row counts the entries
        if targets is not None and weights is not None:
            terms = [*(weights * targets**power for power in range(3)), torch.ones_like(targets)]
            sums = torch.stack([term.sum(self._axes).reshape(-1, 1) for term in terms])
        totals = torch.from_numpy(collective.sum_values(sums.numpy()))
        if self.group_indices is not None:
            totals = torch.zeros_like(totals).index_add(1, self.group_indices, totals)[:, self.group_indices]
        self.moments.lerp_((totals[:3] / totals[3]).float(), 1 - _DECAY)

    def compute_mean_and_deviation(self) -> tuple[Tensor, Tensor]:
        """Return two tensors [agent or 1, 1], which are 0 and 1 before the first update."""
        weight, first_sum, second_sum = self.moments
        mean = first_sum / weight.clamp_min(1e-12)
        variance = (second_sum / weight.clamp_min(1e-12) - mean**2).clamp_min(_MIN_VARIANCE)
        return mean, torch.where(weight > 0, variance.sqrt(), 1)
