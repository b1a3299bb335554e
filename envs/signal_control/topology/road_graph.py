"""The roads between controlled signals, and the neighbour relation that they define."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import networkx as nx

from marl_traffic.envs.signal_control.topology.signal import Signal
from marl_traffic.envs.sumo.data_types import Lane, LaneKind

MAX_NEIGHBOURS = 8
NEIGHBOUR_RANGE_M = 1000  # platoons have dispersed after this distance


class RoadLink(NamedTuple):
    """A route from an edge that leaves one agent to an edge that enters an agent, passing no other agent."""

    start: int
    """The upstream agent."""
    leaving: list[int]
    """The movements of the upstream agent that lead into the route."""
    end: int
    """The downstream agent."""
    arriving: list[int]
    """The movements of the downstream agent that the route leads to."""
    length_m: float


class ReachedStopLine(NamedTuple):
    """A stop line that traffic reaches from an agent's exit edge without passing another."""

    source_agent: int
    exit_edge: str
    target_agent: int
    entry_edge: str
    distance_m: float


def find_next_stop_lines(
    signals: Sequence[Signal], lanes: Mapping[str, Lane], stop_lines: Mapping[str, int]
) -> list[ReachedStopLine]:
    """Search downstream of every exit edge, until a stop line or `NEIGHBOUR_RANGE_M` is reached.

    Args:
        signals: [agent] The controlled signals.
        lanes: The network's lanes by id.
        stop_lines: The agent at the end of each controlled lane.

    Returns:
        The stop lines by agent and exit edge, and within those by the distance to the start of their lanes.
    """
    exit_lanes: defaultdict[tuple[int, str], set[str]] = defaultdict(set)
    for agent, signal in enumerate(signals):
        for movement in signal.movements:
            lane_ids = exit_lanes[agent, movement.target]
            if not movement.is_crossing:
                lane_ids.update(connection.target for connection in movement.connections)

    graph = _build_lane_graph(lanes, stop_lines)
    cutoff_m = math.nextafter(NEIGHBOUR_RANGE_M, 0)  # the range is exclusive
    reached = []
    for (agent, exit_edge), lane_ids in exit_lanes.items():
        start_distances_m = dict.fromkeys(lane_ids, 0.0)
        if sources := [lane_id for lane_id in lane_ids if lane_id in graph]:
            start_distances_m |= nx.multi_source_dijkstra_path_length(graph, sources, cutoff_m, weight="length_m")
        for start_m, lane_id in sorted(
            (m, lane_id) for lane_id, m in start_distances_m.items() if lane_id in stop_lines
        ):
            lane = lanes[lane_id]
            reached.append(ReachedStopLine(agent, exit_edge, stop_lines[lane_id], lane.edge, start_m + lane.length_m))
    return reached


def _build_lane_graph(lanes: Mapping[str, Lane], stop_lines: Mapping[str, int]) -> nx.DiGraph:
    """Return the graph of vehicle lanes, cut at the stop lines. An edge has the length of its source lane."""
    # Lanes that directly follow a stop line inside its junction are unreachable, and most lanes of a grid are such.
    unreachable_ids = {successor for lane_id in stop_lines for successor in lanes[lane_id].successors}
    graph = nx.DiGraph()
    graph.add_edges_from(
        (lane_id, successor, {"length_m": lane.length_m})
        for lane_id, lane in lanes.items()
        if lane.for_vehicles
        and lane_id not in stop_lines
        and not (lane.kind == LaneKind.INTERNAL and lane_id in unreachable_ids)
        for successor in lane.successors
    )
    return graph


def build_road_links(signals: Sequence[Signal], reached: Sequence[ReachedStopLine]) -> tuple[RoadLink, ...]:
    """Return one road link for each pair of an exit edge and an entry edge in `reached`."""
    first_by_edges: dict[tuple[int, str, int, str], ReachedStopLine] = {}
    for stop_line in reached:
        key = stop_line.source_agent, stop_line.exit_edge, stop_line.target_agent, stop_line.entry_edge
        first_by_edges.setdefault(key, stop_line)
    return tuple(
        RoadLink(
            start=start,
            leaving=[index for index, movement in enumerate(signals[start].movements) if movement.target == exit_edge],
            end=end,
            arriving=[index for index, movement in enumerate(signals[end].movements) if movement.source == entry_edge],
            length_m=length_m,
        )
        for start, exit_edge, end, entry_edge, length_m in first_by_edges.values()
    )


def select_neighbours(agent_count: int, reached: Sequence[ReachedStopLine]) -> list[dict[int, float]]:
    """Return, per agent, its neighbours with their road distances, nearest first.

    Two agents are neighbours if a road joins them in either direction, and each is among the other's
    `MAX_NEIGHBOURS` nearest.
    """
    distances_m: list[dict[int, float]] = [{} for _ in range(agent_count)]
    for source, _, target, _, distance_m in reached:
        if source != target:
            shortest_m = min(distance_m, distances_m[source].get(target, distance_m))
            distances_m[source][target] = distances_m[target][source] = shortest_m
    nearest = [sorted(row, key=lambda other: (row[other], other))[:MAX_NEIGHBOURS] for row in distances_m]
    return [
        {other: distances_m[agent][other] for other in candidates if agent in nearest[other]}
        for agent, candidates in enumerate(nearest)
    ]
