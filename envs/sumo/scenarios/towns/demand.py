"""Random demand for a town: uneven flows between its boundary edges, from light to oversaturated."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from xml.etree.ElementTree import Element

from sumolib.net import Net
from sumolib.net.edge import Edge
from sumolib.net.node import Node

from marl_traffic.envs.sumo.tools import create_element

type Route = tuple[Edge, ...]

DEMAND_INTERVAL_S = 300
SATURATION_FLOW = 0.5
"""Vehicles per lane and second of green."""
LANE_COUNT_EXPONENT = 0.8  # capacity grows less than linearly, as traffic uses lanes unevenly
FLOW_RATIO_RANGE = (0.2, 0.9)
"""Of the critical flow ratio at the busiest signal. Lost time makes a signal oversaturated from about 0.7."""
WALKS_PER_SIGNAL = 2
MIN_LOCAL_EDGE_LENGTH_M = 40  # a shorter edge has no space to insert vehicles
MIN_STOP_EDGE_LENGTH_M = 45  # holds a tram


@dataclass(frozen=True)
class DemandOptions:
    """How the demand of one scenario differs from that of others."""

    scale: float
    """A factor on every vehicle flow."""
    pedestrians_per_s: float
    """The total rate of pedestrians who cross at the signals."""
    local_fraction: float
    """The fraction of inner edges on which trips also begin and end."""
    route_sigma: float = 0
    """The standard deviation of a log-normal factor on each route's flow, which skews the turning ratios."""
    truck_fraction: float = 0
    depart_speed: str = "max"


def sample_demand(network: Net, rng: Random, seconds: float, options: DemandOptions) -> Iterator[Element]:
    """Yield the elements of a route file whose demand lasts `seconds`."""
    origins, destinations = _sample_trip_ends(network, rng, options.local_fraction)
    route_weights = _sample_route_weights(network, rng, origins, destinations)
    if options.route_sigma:
        for route in route_weights:
            route_weights[route] *= rng.lognormvariate(0, options.route_sigma)
    flow_ratio = options.scale * math.exp(rng.uniform(*map(math.log, FLOW_RATIO_RANGE)))
    rate_per_weight = flow_ratio / _compute_critical_flow_ratio(network, route_weights)
    yield _sample_vehicle_types(rng, options.truck_fraction)

    origin_weights = {}
    for origin, group in itertools.groupby(route_weights, lambda route: route[0]):
        routes = list(group)
        origin_weights[origin.getID()] = sum(route_weights[route] for route in routes)
        route_elements = (_create_route(route, route_weights[route]) for route in routes)
        yield create_element("routeDistribution", route_elements, id=f"from_{origin.getID()}")

    walks = _sample_walks(network, rng) if options.pedestrians_per_s else []
    for interval in range(math.ceil(seconds / DEMAND_INTERVAL_S)):
        begin_s, end_s = interval * DEMAND_INTERVAL_S, (interval + 1) * DEMAND_INTERVAL_S
        for origin_id, weight in origin_weights.items():
            yield create_element(
                "flow",
                id=f"{origin_id}_{interval}",
                type="mixed",
                route=f"from_{origin_id}",
                begin=begin_s,
                end=end_s,
                departLane="best",
                departSpeed=options.depart_speed,
                period=f"exp({rate_per_weight * weight * rng.uniform(0.6, 1.3):.4g})",
            )
        for walk_index, (from_edge, to_edge) in enumerate(walks):
            yield create_element(
                "personFlow",
                [create_element("walk", from_=from_edge.getID(), to=to_edge.getID())],
                id=f"walk_{walk_index}_{interval}",
                begin=begin_s,
                end=end_s,
                period=f"exp({options.pedestrians_per_s / len(walks):.4g})",
                departPos="random",
            )


def sample_transit_line(
    network: Net, rng: Random, seconds: float, vehicle_class: str, terminal_ids: Sequence[str]
) -> Iterator[Element]:
    """Yield the elements of a route file for a line with stops, in both directions between two boundary nodes."""
    yield create_element("vType", id="transit", vClass=vehicle_class)
    headway_s = rng.choice([90, 180, 300])
    for start, end in itertools.permutations(map(network.getNode, terminal_ids)):
        route, _ = network.getShortestPath(start.getOutgoing()[0], end.getIncoming()[0], vClass=vehicle_class)
        stop_edges = [edge for edge in route[1:] if edge.getLength() > MIN_STOP_EDGE_LENGTH_M and rng.random() < 0.4]
        stops = [
            create_element(
                "stop",
                lane=next(lane for lane in edge.getLanes() if lane.allows(vehicle_class)).getID(),
                endPos=f"{rng.uniform(MIN_STOP_EDGE_LENGTH_M, edge.getLength()) - 5:.1f}",
                duration=rng.choice([10, 20]),
            )
            for edge in stop_edges
        ]
        yield create_element(
            "flow",
            [create_element("route", edges=" ".join(edge.getID() for edge in route)), *stops],
            id=f"transit_from_{start.getID()}",
            type="transit",
            begin=0,
            end=f"{seconds:.10g}",
            departLane="best",
            period=f"exp({1 / headway_s:.4g})",
        )


def _sample_trip_ends(network: Net, rng: Random, local_fraction: float) -> tuple[list[Edge], list[Edge]]:
    """Return the edges on which trips begin, and those on which they end."""
    entries = [edge for edge in network.getEdges() if _is_boundary(edge.getFromNode())]
    exits = [edge for edge in network.getEdges() if _is_boundary(edge.getToNode())]
    local_edges = []
    if local_fraction:
        inner_edges = [edge for edge in network.getEdges() if edge not in entries + exits]
        long_edges = [edge for edge in inner_edges if edge.getLength() > MIN_LOCAL_EDGE_LENGTH_M]
        local_edges = [edge for edge in long_edges if rng.random() < local_fraction]
    return entries + local_edges, exits + local_edges


def _is_boundary(node: Node) -> bool:
    # netconvert changes the type of a dead end that has a U-turn.
    return node.getType() == "dead_end" or len(node.getNeighboringNodes()) == 1


def _sample_route_weights(
    network: Net, rng: Random, origins: list[Edge], destinations: list[Edge]
) -> dict[Route, float]:
    """Weight each shortest route by a gravity model, with a penalty per turn. The result is grouped by origin."""
    attraction_sigma, turn_factor = rng.uniform(0.3, 1), rng.uniform(0.15, 0.6)
    attraction = {
        edge: edge.getLaneNumber() * rng.lognormvariate(0, attraction_sigma) for edge in origins + destinations
    }
    route_weights = {}
    for origin, destination in itertools.product(origins, destinations):
        route, _ = network.getShortestPath(origin, destination, vClass="passenger")
        if route and len(route) > 1 and origin.getFromNode() is not destination.getToNode():
            turn_count = sum(
                edge.getConnections(next_edge)[0].getDirection() != "s" for edge, next_edge in itertools.pairwise(route)
            )
            route_weights[tuple(route)] = attraction[origin] * attraction[destination] * turn_factor**turn_count
    return route_weights


def _compute_critical_flow_ratio(network: Net, route_weights: dict[Route, float]) -> float:
    """Return the maximum over signals of the summed flow ratios of the two busiest approaches.

    Each weight is taken as a flow in vehicles per second.
    """
    edge_flows: defaultdict[Edge, float] = defaultdict(float)
    for route, weight in route_weights.items():
        for edge in route:
            edge_flows[edge] += weight

    def compute_flow_ratio(edge: Edge) -> float:
        lane_count = sum(lane.allows("passenger") for lane in edge.getLanes())
        return float(edge_flows[edge] / SATURATION_FLOW / lane_count**LANE_COUNT_EXPONENT)

    return max(sum(sorted(map(compute_flow_ratio, node.getIncoming()))[-2:]) for node in _list_signal_nodes(network))


def _sample_vehicle_types(rng: Random, truck_fraction: float) -> Element:
    bus_fraction = rng.choice([0, 0, 0.03, 0.08])
    car_fraction = 1 - bus_fraction - truck_fraction
    car = create_element(
        "vType", id="car", probability=car_fraction, length=rng.choice([4.3, 5]), minGap=rng.choice([1.5, 2.5])
    )
    bus = create_element("vType", id="bus", vClass="bus", probability=bus_fraction)
    trucks = [create_element("vType", id="truck", vClass="truck", probability=truck_fraction)] if truck_fraction else []
    return create_element("vTypeDistribution", [car, bus, *trucks], id="mixed")


def _sample_walks(network: Net, rng: Random) -> list[list[Edge]]:
    """Return pairs of edges that meet at a signal."""
    signal_nodes = _list_signal_nodes(network) * WALKS_PER_SIGNAL
    return [rng.sample(node.getIncoming() + node.getOutgoing(), 2) for node in signal_nodes]


def _create_route(route: Route, weight: float) -> Element:
    return create_element("route", edges=" ".join(edge.getID() for edge in route), probability=f"{weight:.4g}")


def _list_signal_nodes(network: Net) -> list[Node]:
    return [node for node in network.getNodes() if node.getType() == "traffic_light"]
