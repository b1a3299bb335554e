"""Traffic counts per movement, and between consecutive signals, from a scenario's routes."""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from marl_traffic.envs.signal_control.topology import Topology
from marl_traffic.envs.sumo.data_types import Demand

PLATOON_SPEED_FACTOR = 0.9  # of the speed limit


class MovementIndex(NamedTuple):
    """A movement, by its indices in the topology."""

    agent: int
    movement: int


class Platoon(NamedTuple):
    """Vehicles that pass two movements in succession."""

    source: MovementIndex
    target: MovementIndex
    travel_time_s: int

    def reverse(self) -> Platoon:
        """Return the same time relation as seen from `target`."""
        return Platoon(self.target, self.source, -self.travel_time_s)


def count_flows(demand: Demand, topology: Topology) -> tuple[np.ndarray, Counter[Platoon]]:
    """Return the number of vehicles in an episode per [agent, movement], and per platoon."""
    movements_by_turn: defaultdict[tuple[str, str], list[MovementIndex]] = defaultdict(list)
    for agent, signal in enumerate(topology.signals):
        for index, movement in enumerate(signal.movements):
            movements_by_turn[movement.source, movement.target].append(MovementIndex(agent, index))
    edge_travel_times_s = {
        lane.edge: lane.length_m / max(PLATOON_SPEED_FACTOR * lane.speed, 1) for lane in topology.network.lanes.values()
    }
    movement_counts = np.zeros(topology.movement_mask.shape)
    platoon_counts: Counter[Platoon] = Counter()
    for route, vehicle_count in demand.routes.items():
        previous, travel_time_s = None, 0.0
        for turn in itertools.pairwise(route):
            travel_time_s += edge_travel_times_s[turn[0]]
            movements = movements_by_turn.get(turn)
            if not movements:
                continue
            lane_counts = [topology.lane_counts[movement] for movement in movements]
            for movement_index, fraction in zip(movements, np.divide(lane_counts, sum(lane_counts)), strict=True):
                movement_counts[movement_index] += vehicle_count * fraction
            if previous is not None:
                platoon_counts[Platoon(previous, movements[0], round(travel_time_s))] += vehicle_count
            previous, travel_time_s = movements[0], 0.0
    return movement_counts, platoon_counts
