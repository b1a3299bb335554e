"""Counting the deadlocks of a running simulation, and removing them.

`sumo` is the `libsumo` module or a TraCI connection.
"""

from collections.abc import Mapping
from typing import Any

from marl_traffic.envs.sumo.values import parse_time_ms
from marl_traffic.envs.sumo.wait_for_graph import Deadlock, WaitForGraph


class DeadlockTracker:
    """Counts each deadlock once, however long it lasts.

    Attributes:
        count: The deadlocks that persist, were removed, or lasted until SUMO teleported a vehicle. One that dissolves
            in any other way was a false detection, and is subtracted again.
    """

    def __init__(self, sumo: Any) -> None:
        self._vehicle = sumo.vehicle
        self._graph = WaitForGraph(sumo)
        self._teleport_timeout_s = parse_time_ms(sumo.simulation.getOption("time-to-teleport")) / 1000
        self._deadlocks: list[Deadlock] = []
        self._time_ms = 0
        self.count = 0

    def update(self, time_ms: int, waiting_s: Mapping[str, float]) -> None:
        """Follow the known deadlocks, and search for new ones.

        Args:
            time_ms: The simulation time.
            waiting_s: The waiting time of every vehicle that has stood for at least `MIN_WAITING_S`.
        """
        elapsed_s, self._time_ms = (time_ms - self._time_ms) / 1000, time_ms
        persisting = []
        for deadlock in self._deadlocks:
            # Single vehicles may creep forward while the rest stay locked, so the one that stopped first decides.
            longest_s, oldest_id = max((seconds, vehicle_id) for vehicle_id, seconds in deadlock.waiting_s.items())
            if waiting_s.get(oldest_id, 0) >= longest_s:
                current_s = {id_: waiting_s[id_] for id_ in deadlock.waiting_s if id_ in waiting_s}
                persisting.append(deadlock._replace(waiting_s=current_s))
            elif not 0 < self._teleport_timeout_s <= longest_s + elapsed_s:
                self.count -= 1
        known_ids = {vehicle_id for deadlock in persisting for vehicle_id in deadlock.waiting_s}
        found = [
            deadlock for deadlock in self._graph.find_deadlocks(waiting_s) if known_ids.isdisjoint(deadlock.waiting_s)
        ]
        self._deadlocks = persisting + found
        self.count += len(found)

    def remove_deadlocks(self) -> list[Deadlock]:
        """Return the deadlocks of the latest `update`, after removing the vehicles in their `head_lanes`."""
        deadlocks, self._deadlocks = self._deadlocks, []
        for deadlock in deadlocks:
            for vehicle_id in deadlock.head_lanes:
                if vehicle_id in deadlock.waiting_s:  # otherwise it has moved since, and may have arrived
                    self._vehicle.remove(vehicle_id)
        return deadlocks
