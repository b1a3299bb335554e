"""The Q-table's state under radio faults."""

import pytest
import torch
from games import build_chain, build_spec

from marl_traffic.algorithms.action_selection import build_network
from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.spec import ObservationBatch

ALL_HEARD = torch.ones((1, 3, 2), dtype=bool)


def compute_middle_row(features, late=None, heard=None):
    """Return the row of the second of three agents, each of which has one feature."""
    table = build_network(build_spec(build_chain(3), 1), LearningConfig(algo="sarsa", table_neighbours="states"))
    features, late = (values and torch.tensor(values)[None, :, None] for values in (features, late))
    return table.compute_rows(ObservationBatch(features, torch.ones((1, 3), dtype=int), None, heard, late))[0, 1]


def test_row_is_unchanged_without_faults():
    assert compute_middle_row([1, 0, 1]) == compute_middle_row([1, 0, 1], late=[1, 0, 1], heard=ALL_HEARD)


@pytest.mark.parametrize(("features", "expects_same_row"), [([1, 0, 0], True), ([0, 0, 1], False)])
def test_row_ignores_neighbour_whose_message_is_lost(features, expects_same_row):
    heard = ALL_HEARD.clone()
    heard[0, 1, 0] = False
    assert (compute_middle_row(features, heard=heard) == compute_middle_row([0, 0, 0], heard=heard)) == expects_same_row


def test_row_combines_current_local_features_with_delayed_neighbour_features():
    assert compute_middle_row([1, 1, 1], late=[0, 0, 0]) == compute_middle_row([0, 1, 0])
    assert compute_middle_row([1, 1, 1], late=[0, 0, 0]) != compute_middle_row([1, 1, 1])
