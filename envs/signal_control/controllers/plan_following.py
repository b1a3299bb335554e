"""Approximations of SUMO's fixed-time and actuated control for the `advance` scheme, which serve as teachers.

Both run the stages in the plan's order, and end a green only at a decision. Neither keeps the plan's offsets.
"""

import numpy as np

from marl_traffic.envs.signal_control.controllers.actuated import MAX_GREEN_MS
from marl_traffic.envs.signal_control.padding import stack_padded
from marl_traffic.envs.signal_control.sensing.traffic import Traffic
from marl_traffic.envs.signal_control.timing.plan import MIN_GREEN_MS, PRIORITY
from marl_traffic.envs.signal_control.topology import Topology

# SUMO's defaults: the loops lie 2 s upstream of the stop line, and a gap of 3 s between vehicles ends the green.
EXTENSION_HORIZON_S = 2 + 3


class FixedTimeController:
    """Ends each green at the decision that is closest to its duration in the plan."""

    def __init__(self) -> None:
        self._greens_s: np.ndarray | None = None

    def __call__(self, traffic: Traffic) -> np.ndarray:
        return self._has_reached(traffic, self._get_planned_green_s(traffic)).astype(int)

    def _get_planned_green_s(self, traffic: Traffic) -> np.ndarray:
        """Return [agent] the duration of the current stage in the plan."""
        if self._greens_s is None:
            self._greens_s = compute_planned_greens_s(traffic.layout)
        return self._greens_s[np.arange(len(traffic.stage)), traffic.stage]

    @staticmethod
    def _has_reached(traffic: Traffic, green_s: np.ndarray) -> np.ndarray:
        return traffic.stage_time_s + traffic.layout.interval_ms / 2000 > green_s


class ActuatedController(FixedTimeController):
    """Extends a green while vehicles approach a movement with priority, within the range that `actuated` has."""

    def __call__(self, traffic: Traffic) -> np.ndarray:
        vehicles, planned_green_s = traffic.vehicles, self._get_planned_green_s(traffic)
        horizon_m = EXTENSION_HORIZON_S * traffic.lane_mapping.speed_limit[vehicles.lane]
        is_approaching = (vehicles.to_stop_line_m <= horizon_m) & (vehicles.waiting_s == 0)
        is_extended = (traffic.per_movement(is_approaching, by_lane=True) * (traffic.levels == PRIORITY)).any(axis=1)
        min_green_s = np.minimum(planned_green_s, MIN_GREEN_MS / 1000)
        max_green_s = np.maximum(planned_green_s, MAX_GREEN_MS / 1000)
        return self._has_reached(traffic, np.where(is_extended, max_green_s, min_green_s)).astype(int)


def compute_planned_greens_s(topology: Topology) -> np.ndarray:
    """Return [agent, stage] the total duration of the plan's phases that show each stage."""
    rows = []
    for signal in topology.signals:
        states, phases = signal.rules.states, signal.plan.phases
        durations_ms = [sum(phase.duration_ms for phase in phases if phase.state == state) for state in states]
        # Under the `resco` timings, a state that the plan repeats is several stages.
        rows.append(np.array(durations_ms) / [states.count(state) for state in states] / 1000)
    return stack_padded(rows, 0.0)
