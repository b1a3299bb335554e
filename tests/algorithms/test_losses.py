"""Returns and losses against values computed by hand."""

import numpy as np
import pytest
import torch

from marl_traffic.algorithms.losses import compute_huber_loss, compute_n_step_returns


@pytest.mark.parametrize(("terminated", "expected_discounts"), [(False, [0.25, 0.25, 0.5]), (True, [0.25, 0, 0])])
def test_n_step_returns_bootstrap_after_truncation_but_not_after_termination(terminated, expected_discounts):
    result = compute_n_step_returns(np.array([1.0, 2, 4]), discount=0.5, n_step=2, terminated=terminated)
    assert result.returns.tolist() == [2, 4, 4]
    assert result.step_counts.tolist() == [2, 2, 1]
    assert result.discounts.tolist() == expected_discounts


def test_huber_loss_is_a_weighted_mean():
    loss = compute_huber_loss(torch.tensor([0.5, -3]), torch.tensor([1, 0.5]))
    assert loss == pytest.approx((0.125 + 0.5 * 2.5) / 2)
