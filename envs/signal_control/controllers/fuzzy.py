"""Fuzzy green extension in the plan's order, after Pappis and Mamdani (1977)."""

import numpy as np

from marl_traffic.envs.signal_control.sensing.traffic import Traffic
from marl_traffic.envs.signal_control.timing.plan import RED

DETECTION_RANGE_M = 60  # four to five seconds from the stop line at urban speeds
MAX_GREEN_S = 60
START_UP_S = 6
MIN_EXTENSION_S = 2.5
# The peaks, in vehicles, of the triangular membership functions "none", "few", "some" and "many".
FLOW_PEAKS = np.array([0, 2, 5, 9])
QUEUE_PEAKS = np.array([0, 3, 8, 16])
RULE_EXTENSIONS_S = np.array([[0, 0, 0, 0], [6, 4, 2, 0], [9, 7, 5, 3], [12, 10, 8, 6]])
"""[flow set, queue set] The consequent of each rule."""


def select_fuzzy_actions(traffic: Traffic) -> np.ndarray:
    """Return the actions [agent] of the `advance` scheme: 0 to extend the green, 1 to advance."""
    topology, vehicles, levels = traffic.layout, traffic.vehicles, traffic.levels
    next_levels = topology.levels[np.arange(len(levels)), (traffic.stage + 1) % topology.stage_counts]
    is_near = traffic.detections.distance_m <= DETECTION_RANGE_M
    # A queue counts as flow while it starts up, but not if it is still standing afterwards.
    flow_counts = np.where(
        (traffic.stage_time_s < START_UP_S)[:, None],
        traffic.per_movement(is_near),
        traffic.per_movement(is_near & (vehicles.waiting_s == 0)),
    )
    waiting_counts = traffic.per_movement(is_near | vehicles.queued) + traffic.persons.counts
    flow = (flow_counts * (next_levels < levels)).sum(axis=1)
    queue = (waiting_counts * ((levels == RED) & (next_levels > RED))).sum(axis=1)
    # Without a call for another stage, the signal rests in green.
    is_called = (waiting_counts * ((levels == RED) | (next_levels > levels))).any(axis=1)
    should_end = (compute_extension_s(flow, queue) < MIN_EXTENSION_S) | (traffic.stage_time_s >= MAX_GREEN_S)
    return (is_called & should_end).astype(int)


def compute_extension_s(flow: np.ndarray, queue: np.ndarray) -> np.ndarray:
    """Return the mean [agent] of the rules' extensions, weighted by their firing strengths.

    Args:
        flow: [agent] The number of vehicles that would lose their green by advancing.
        queue: [agent] The number of vehicles and pedestrians that would gain one.
    """
    flow_memberships = _compute_memberships(flow, FLOW_PEAKS)
    queue_memberships = _compute_memberships(queue, QUEUE_PEAKS)
    strengths = np.minimum(flow_memberships[:, :, None], queue_memberships[:, None])
    return (strengths * RULE_EXTENSIONS_S).sum(axis=(1, 2)) / strengths.sum(axis=(1, 2))


def _compute_memberships(values: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Return [agent, set] the degree to which each value belongs to each triangular set."""
    return np.array([np.interp(values, peaks, one_hot) for one_hot in np.eye(len(peaks))]).T
