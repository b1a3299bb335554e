"""The searches along lanes, on small synthetic graphs."""

import pytest

from marl_traffic.envs.signal_control.sensing.lane_search import Approach, compute_exit_weights, find_approaches
from marl_traffic.envs.sumo.data_types import Lane


def create_lane(edge, length_m, *successors):
    return Lane(edge, length_m, speed=10, for_vehicles=True, successors=successors)


LANES = {
    "dead end": create_lane("entry", 50),
    "fork": create_lane("entry", 50, "far", "near"),
    "near": create_lane("a", 30, "exit"),
    "far": create_lane("b", 80, "exit"),
    "exit": create_lane("c", 100),
}
STOP_LANES = {"near": 0, "far": 1}


def test_lanes_approach_the_nearest_stop_line_and_dead_ends_merge():
    assert find_approaches(LANES, STOP_LANES) == {
        "near": Approach("near", "near", 0),
        "far": Approach("far", "far", 0),
        "fork": Approach("near", "near", 30),
        "dead end": Approach("near", "fork", 30),
    }


def test_exit_weights_split_at_forks_and_end_at_stop_lines():
    assert compute_exit_weights(LANES, STOP_LANES, ["fork"]) == pytest.approx({"fork": 1, "near": 0.5, "far": 0.5})
