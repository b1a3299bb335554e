"""Searches along the lanes upstream and downstream of the stop lines."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import networkx as nx

from marl_traffic.envs.sumo.data_types import Lane, LaneKind

EXIT_RANGE_M = 100  # long enough to tell whether the vehicles of one green would find room
MIN_EXIT_WEIGHT = 0.1  # a branch with a smaller fraction of a movement's traffic is not followed
_SOURCE = ""  # a virtual lane downstream of all stop lanes


class Approach(NamedTuple):
    """The shortest path from a lane to a stop line."""

    stop_lane: str
    """The lane that ends at that stop line."""
    next_lane: str
    """The next lane on the path. For a stop lane, this is the lane itself."""
    distance_m: float
    """From the end of the lane to the end of `stop_lane`."""


def find_approaches(lanes: Mapping[str, Lane], stop_lanes: Mapping[str, int]) -> dict[str, Approach]:
    """Find the nearest stop line downstream of each vehicle lane.

    Args:
        lanes: The network's lanes by id.
        stop_lanes: The agent of each lane that ends at a controlled stop line.

    Returns:
        The approach of each lane that leads to a stop line, nearest first. Among equally short paths, the one with
        the lowest ids is chosen.
    """
    dead_ends = {
        lane_id
        for lane_id, lane in lanes.items()
        if lane.kind is LaneKind.ROAD
        and lane.for_vehicles
        and lane_id not in stop_lanes
        and not _list_vehicle_successors(lanes, lane)
    }
    graph = nx.DiGraph()
    graph.add_node(_SOURCE)
    graph.add_edges_from(_iterate_upstream_arcs(lanes, stop_lanes, dead_ends))

    def get_arc_length_m(downstream: str, upstream: str, _: object) -> float:
        return 0.0 if downstream == _SOURCE or upstream in dead_ends else lanes[downstream].length_m

    next_lanes, distances_m = nx.dijkstra_predecessor_and_distance(graph, _SOURCE, weight=get_arc_length_m)
    del distances_m[_SOURCE]

    def get_sort_key(lane: str) -> tuple[float, str, str]:
        if lane in dead_ends:  # as near as the adjacent lane that it merges into, which has to come first
            return distances_m[lane], max(lane, min(next_lanes[lane])), lane
        return distances_m[lane], lane, ""

    approaches: dict[str, Approach] = {}
    for lane in sorted(distances_m, key=get_sort_key):
        candidates = [(approaches[other].stop_lane, other) for other in next_lanes[lane] if other in approaches]
        stop_lane, next_lane = min(candidates) if candidates else (lane, lane)
        approaches[lane] = Approach(stop_lane, next_lane, distances_m[lane])
    return approaches


def _iterate_upstream_arcs(
    lanes: Mapping[str, Lane], stop_lanes: Mapping[str, int], dead_ends: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield (downstream, upstream) pairs that start at `_SOURCE` and never cross a stop line."""
    dead_ends_by_edge: defaultdict[str, list[str]] = defaultdict(list)
    for lane_id in sorted(dead_ends):
        dead_ends_by_edge[lanes[lane_id].edge].append(lane_id)
    for lane_id, lane in lanes.items():
        if not lane.for_vehicles or lane_id in dead_ends:
            continue
        for successor in (_SOURCE,) if lane_id in stop_lanes else lane.successors:
            yield successor, lane_id
        for dead_end in dead_ends_by_edge.get(lane.edge, ()):  # its vehicles have to change to this lane
            yield lane_id, dead_end


def compute_exit_weights(
    lanes: Mapping[str, Lane], stop_lanes: Mapping[str, int], first_lanes: Sequence[str]
) -> dict[str, float]:
    """Follow the traffic that leaves a junction, splitting it equally at each fork.

    Args:
        lanes: The network's lanes by id.
        stop_lanes: The lanes that end at a controlled stop line, where the search ends.
        first_lanes: The vehicle lanes of the exit edge. Each starts with weight 1.

    Returns:
        The weight of each lane that begins within `EXIT_RANGE_M`, summed over all paths to it.
    """
    weights: defaultdict[str, float] = defaultdict(float)
    paths = [(lane_id, 0.0, 1.0) for lane_id in first_lanes]
    while paths:
        lane_id, distance_m, weight = paths.pop()
        weights[lane_id] += weight
        distance_m += lanes[lane_id].length_m
        if distance_m < EXIT_RANGE_M and lane_id not in stop_lanes and weight > MIN_EXIT_WEIGHT:
            successors = _list_vehicle_successors(lanes, lanes[lane_id])
            paths += [(successor, distance_m, weight / len(successors)) for successor in successors]
    return weights


def _list_vehicle_successors(lanes: Mapping[str, Lane], lane: Lane) -> list[str]:
    return [successor for successor in lane.successors if lanes[successor].for_vehicles]
