"""The attribution of deadlocks to signals and movements."""

from collections.abc import Sequence

import numpy as np

from marl_traffic.envs.signal_control.sensing.lane_mapping import LaneMapping
from marl_traffic.envs.sumo.wait_for_graph import Deadlock


def attribute_deadlocks(deadlocks: Sequence[Deadlock], mapping: LaneMapping) -> np.ndarray:
    """Return [agent, movement] weights that add up to the number of deadlocks in which each agent is involved.

    A locked vehicle involves the movement that it is inside of or, on any other lane, those that it approaches.
    """
    weights = np.zeros(mapping.shape)
    for deadlock in deadlocks:
        lanes = np.array([mapping.lane_indices[lane] for lane in deadlock.head_lanes.values()], int)
        inside = mapping.inside.select_rows(lanes)
        is_outside = ~inside.weights.any(axis=1)
        counts = inside.sum_by_movement(np.ones(len(lanes)), mapping.shape)
        counts += mapping.approach.select_rows(lanes).sum_by_movement(is_outside, mapping.shape)
        totals = counts.sum(axis=1, keepdims=True)
        weights += counts / np.where(totals > 0, totals, 1)
    return weights
