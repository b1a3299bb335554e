"""Credit assignment against values computed by hand."""

import numpy as np
import pytest
from games import build_chain, build_spec

from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.learning.credit import CreditAssignment


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [7, 0, 14, 3]),
        ({"credit": "team"}, [6, 6, 6, 6]),
        ({"credit": "hops"}, [7 / 1.5, 10.5 / 2, 14 / 1.5, 3]),
        ({"credit": "hops", "hops": 2}, [10.5 / 1.75, 10.5 / 2, 15.75 / 1.75, 3]),
    ],
)
def test_credit_in_chain_with_isolated_agent(settings, expected):
    spec = build_spec([*build_chain(3), [-1, -1]])
    credits = CreditAssignment(spec, LearningConfig(**settings)).assign(np.array([7.0, 0, 14, 3]))
    assert credits == pytest.approx(expected)
