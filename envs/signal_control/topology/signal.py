"""One controlled signal and its movements."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from marl_traffic.envs.signal_control.timing.link_timings import LinkTimings
from marl_traffic.envs.signal_control.timing.plan import Plan
from marl_traffic.envs.signal_control.timing.rules import TimingRules
from marl_traffic.envs.sumo.data_types import Connection, Network, Program


@dataclass(frozen=True)
class Movement:
    """The connections from one edge to another that always have the same right of way, or one pedestrian crossing."""

    source: str
    """The id of the incoming edge."""
    target: str
    """The id of the outgoing edge."""
    links: tuple[int, ...]
    """The indices in the signal's state string."""
    connections: tuple[Connection, ...]
    is_crossing: bool

    @property
    def lanes(self) -> list[str]:
        """The ids of the incoming lanes."""
        return list(dict.fromkeys(connection.source for connection in self.connections))


@dataclass(frozen=True)
class Signal:
    """A signal that one agent controls."""

    id: str
    rules: TimingRules
    movements: tuple[Movement, ...]

    @property
    def timings(self) -> LinkTimings:
        return self.rules.timings

    @property
    def plan(self) -> Plan:
        return self.rules.timings.plan

    @property
    def notes(self) -> tuple[str, ...]:
        """One sentence for each adjustment of the plan's times that the user should know about."""
        return self.rules.timings.notes

    @property
    def lanes(self) -> list[str]:
        """The ids of the vehicle lanes at its stop lines, in the order of its links."""
        vehicle_movements = [movement for movement in self.movements if not movement.is_crossing]
        link_lanes = sorted((movement.links[0], lane) for movement in vehicle_movements for lane in movement.lanes)
        return list(dict.fromkeys(lane for _, lane in link_lanes))

    def describe(self) -> dict[str, Any]:
        """Return its stages and times as JSON data. `switch_s` is [stage, stage], and the other times are [link]."""
        stages, transitions, timings = range(len(self.rules.states)), self.rules.transitions, self.timings
        return {
            "id": self.id,
            "phases": list(self.rules.states),
            "movements": [f"{movement.source} > {movement.target}" for movement in self.movements],
            "crossings": sum(movement.is_crossing for movement in self.movements),
            "switch_s": [
                [transitions[source, target].green_ms / 1000 if source != target else 0 for target in stages]
                for source in stages
            ],
            "yellow_s": (timings.yellow_ms / 1000).tolist(),
            "clearance_s": (timings.clearance_ms / 1000).tolist(),
            "min_green_s": (timings.min_green_ms / 1000).tolist(),
            "max_red_s": (timings.max_red_ms / 1000).tolist(),
            "on_call": timings.is_on_call.tolist(),
            "off_s": [[period.begin_ms / 1000, period.end_ms / 1000] for period in self.rules.off_periods],
            "notes": list(self.notes),
        }


def group_movements(program: Program, plan: Plan, network: Network) -> tuple[Movement, ...]:
    """Group the connections of `program` into movements, in the order of their first links."""
    links_by_key: defaultdict[tuple[str, str, bool, bytes], list[int]] = defaultdict(list)
    connections_by_key: defaultdict[tuple[str, str, bool, bytes], list[Connection]] = defaultdict(list)
    for link, connections in enumerate(program.links):
        for connection in connections:
            source_lane, target_lane = network.lanes[connection.source], network.lanes[connection.target]
            key = source_lane.edge, target_lane.edge, not source_lane.for_vehicles, plan.levels[:, link].tobytes()
            links_by_key[key].append(link)
            connections_by_key[key].append(connection)
    movements = []
    for key, links in links_by_key.items():
        source, target, is_crossing, _ = key
        unique_links = tuple(dict.fromkeys(links))
        movements.append(Movement(source, target, unique_links, tuple(connections_by_key[key]), is_crossing))
    return tuple(movements)
