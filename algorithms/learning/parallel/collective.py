"""Sums over the learners of a data-parallel group, through `torch.distributed`.

`DistributedDataParallel` hooks the forward pass of one module, whereas a loss here calls several modules, some of
them repeatedly. So the same all-reduce is issued directly, on one flat gradient per update.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Collective:
    """One learner's view of torch's default process group. The default is a single learner, which needs no group.

    All learners must call the same methods in the same order, with arguments of the same shapes.
    """

    rank: int = 0
    size: int = 1

    def sum_values(self, values: ArrayLike) -> np.ndarray:
        """Return the elementwise sum of all learners' `values`, as float64."""
        total = np.array(values, np.float64)
        if self.size > 1:
            import torch

            torch.distributed.all_reduce(torch.from_numpy(total))
        return total

    def gather_values(self, values: np.ndarray) -> np.ndarray:
        """Return all learners' `values` as float64 [learner, ...]."""
        rows = np.zeros((self.size, *values.shape))
        rows[self.rank] = values
        return self.sum_values(rows)

    def average_gradients(self, parameters: Sequence["Tensor"], sample_count: int) -> None:
        """Replace each `grad` by its mean over all learners, weighted by their `sample_count`, which may be 0.

        If each loss is a mean over a learner's samples, this is the gradient of the joined batch. A gradient stays
        None only if it is None in every learner.
        """
        if self.size == 1:
            return
        import torch

        gradients = [
            parameter.new_zeros(parameter.numel()) if parameter.grad is None else parameter.grad.flatten()
            for parameter in parameters
        ]
        flags = torch.tensor([*(parameter.grad is not None for parameter in parameters), True])
        message = torch.cat([torch.cat(gradients).cpu(), flags]) * sample_count
        torch.distributed.all_reduce(message)
        *sample_counts, total_count = message[-len(flags) :].tolist()
        means = (message[: -len(flags)] / total_count).to(parameters[0].device).split(list(map(len, gradients)))
        for parameter, mean, count in zip(parameters, means, sample_counts, strict=True):
            parameter.grad = mean.view_as(parameter) if count else None


SINGLE_LEARNER = Collective()
