"""The built-in `grid` and `arterial` scenarios: regular networks with coordinated fixed-time programs."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

from marl_traffic.envs.errors import InputError
from marl_traffic.envs.sumo.scenarios.plain_xml import GridPoint, NetworkBuilder, format_edge_id, format_node_id
from marl_traffic.envs.sumo.scenarios.sumocfg import ROUTE_FILE_NAME, write_sumocfg
from marl_traffic.envs.sumo.tools import create_element, write_xml

type Heading = tuple[int, int]
"""A unit step in columns and rows."""

EAST, NORTH, WEST, SOUTH = (1, 0), (0, 1), (-1, 0), (0, -1)
HEADINGS = (EAST, WEST, NORTH, SOUTH)
"""In the order of a signal's link indices."""

MAX_GRID_SIDE = 64
MAX_ARTERIAL_SIGNALS = 256
DEMAND_INTERVAL_S = 600
DEMAND_PROFILE = (0.6, 0.9, 1.25, 1.25, 0.9, 0.6)
"""The factor on the mean flow in each interval. It repeats every hour."""
YELLOW_S = 3
ALL_RED_S = 1
PLATOON_SPEED_FRACTION = 0.9  # of the speed limit; sets the offsets of the green wave


@dataclass(frozen=True)
class StreetType:
    """The streets of one axis. Each has a left-turn lane, and its outer through lane also serves right turns."""

    through_lane_count: int
    speed: float
    green_s: int
    """The main green, during which left turns yield."""
    left_green_s: int
    """A protected left-turn phase after the main green, or 0 for none."""
    turning_fraction: float
    """The fraction of entering vehicles that turn at one of the street's signals."""


@dataclass(frozen=True)
class GridLayout:
    """A rectangle of signals, surrounded by the boundary nodes at which traffic enters and leaves."""

    column_count: int
    row_count: int
    block_length_m: float
    east_west: StreetType
    north_south: StreetType
    hourly_flows: dict[Heading, float]
    """The mean number of vehicles per hour that enter each street with this heading."""

    def get_street_type(self, heading: Heading) -> StreetType:
        return self.east_west if heading in (EAST, WEST) else self.north_south

    def is_signal(self, point: GridPoint) -> bool:
        column, row = point
        return 1 <= column <= self.column_count and 1 <= row <= self.row_count

    def list_signals(self) -> list[GridPoint]:
        return list(itertools.product(range(1, self.column_count + 1), range(1, self.row_count + 1)))

    def list_entries(self) -> list[tuple[GridPoint, Heading]]:
        """Return each boundary node with the heading of the traffic that enters there."""
        upstream = [(_move_point(point, heading, -1), heading) for point in self.list_signals() for heading in HEADINGS]
        return [(point, heading) for point, heading in upstream if not self.is_signal(point)]

    def trace_to_boundary(self, start: GridPoint, heading: Heading) -> list[GridPoint]:
        """Return the nodes after `start` on the straight path to the boundary."""
        path = [_move_point(start, heading)]
        while self.is_signal(path[-1]):
            path.append(_move_point(path[-1], heading))
        return path


def write_scenario(name: str, directory: Path, seconds: float, demand_scale: float = 1) -> Path:
    """Write the network with its plain XML sources, the demand and the .sumocfg, and return the path of the last."""
    layout = _parse_layout(name)
    builder = NetworkBuilder(name, directory, {"no-turnarounds": True})
    builder.add_source("nodes", _create_nodes(layout))
    builder.add_source("edges", _create_edges(layout))
    connections, signal_links = [], []
    for point in layout.list_signals():
        for link_index, attributes in enumerate(_iterate_connections(layout, point)):
            connections.append(create_element("connection", **attributes))
            signal_links.append(
                create_element("connection", **attributes, tl=format_node_id(point), linkIndex=link_index)
            )
    builder.add_source("connections", connections)
    builder.add_source(
        "tlLogics", [*(_create_program(layout, point) for point in layout.list_signals()), *signal_links]
    )
    builder.build_network()
    demand = [*_create_route_distributions(layout), *_create_flows(layout, seconds, demand_scale)]
    write_xml(directory / ROUTE_FILE_NAME, create_element("routes", demand))
    return write_sumocfg(directory, seconds)


def _parse_layout(name: str) -> GridLayout:
    if match := re.fullmatch(r"grid(?::(\d{1,6})[xX](\d{1,6}))?", name):
        column_count, row_count = int(match[1] or 3), int(match[2] or 3)
        if 1 <= column_count <= MAX_GRID_SIDE and 1 <= row_count <= MAX_GRID_SIDE:
            return _create_grid_layout(column_count, row_count)
    elif match := re.fullmatch(r"arterial(?::(\d{1,6}))?", name):
        signal_count = int(match[1] or 5)
        if 1 <= signal_count <= MAX_ARTERIAL_SIGNALS:
            return _create_arterial_layout(signal_count)
    raise InputError(
        f"'{name}' is not a built-in scenario. Write grid:COLUMNSxROWS with 1 to {MAX_GRID_SIDE} a side, "
        f"or arterial:SIGNALS with 1 to {MAX_ARTERIAL_SIGNALS}."
    )


def _create_grid_layout(column_count: int, row_count: int) -> GridLayout:
    return GridLayout(
        column_count,
        row_count,
        block_length_m=200,
        east_west=StreetType(through_lane_count=1, speed=13.89, green_s=26, left_green_s=5, turning_fraction=0.4),
        north_south=StreetType(through_lane_count=1, speed=13.89, green_s=21, left_green_s=0, turning_fraction=0.4),
        hourly_flows={EAST: 480, WEST: 300, NORTH: 240, SOUTH: 360},
    )


def _create_arterial_layout(signal_count: int) -> GridLayout:
    # This keeps the total flow from the side streets onto a long arterial at that of a short one.
    turning_fraction = min(0.5, 2.5 / signal_count)
    return GridLayout(
        column_count=signal_count,
        row_count=1,
        block_length_m=250,
        east_west=StreetType(through_lane_count=2, speed=13.89, green_s=32, left_green_s=5, turning_fraction=0.3),
        north_south=StreetType(
            through_lane_count=1, speed=11.11, green_s=15, left_green_s=0, turning_fraction=turning_fraction
        ),
        hourly_flows={EAST: 1100, WEST: 650, NORTH: 160, SOUTH: 200},
    )


def _create_nodes(layout: GridLayout) -> Iterator[Element]:
    for point in sorted([*layout.list_signals(), *(point for point, _ in layout.list_entries())]):
        column, row = point
        yield create_element(
            "node",
            id=format_node_id(point),
            x=column * layout.block_length_m,
            y=row * layout.block_length_m,
            type="traffic_light" if layout.is_signal(point) else "dead_end",
        )


def _create_edges(layout: GridLayout) -> Iterator[Element]:
    for start, heading in [*itertools.product(layout.list_signals(), HEADINGS), *layout.list_entries()]:
        end, street = _move_point(start, heading), layout.get_street_type(heading)
        yield create_element(
            "edge",
            id=format_edge_id(start, end),
            from_=format_node_id(start),
            to=format_node_id(end),
            numLanes=street.through_lane_count + 1,
            speed=street.speed,
        )


def _iterate_connections(layout: GridLayout, point: GridPoint) -> Iterator[dict[str, object]]:
    """Yield a signal's connections in link order: per heading the right turn, through lanes and left turn."""
    for heading in HEADINGS:
        through_lane_count = layout.get_street_type(heading).through_lane_count
        right, left = _get_turn_headings(heading)
        movements = [
            (0, right, 0),
            *((lane_index, heading, lane_index) for lane_index in range(through_lane_count)),
            (through_lane_count, left, layout.get_street_type(left).through_lane_count),
        ]
        for from_lane, exit_heading, to_lane in movements:
            yield {
                "from": format_edge_id(_move_point(point, heading, -1), point),
                "to": format_edge_id(point, _move_point(point, exit_heading)),
                "fromLane": from_lane,
                "toLane": to_lane,
            }


def _create_program(layout: GridLayout, point: GridPoint) -> Element:
    """Create a fixed-time program whose offset gives a green wave to the east and to the south."""

    def create_phase(duration_s: int, served_street: StreetType, through: str, left: str) -> Element:
        """`through` is the state of the served street's through and right-turn links, `left` that of its left turn."""
        state = ""
        for street in map(layout.get_street_type, HEADINGS):
            if street is served_street:
                state += through * (street.through_lane_count + 1) + left
            else:
                state += "r" * (street.through_lane_count + 2)
        return create_element("phase", duration=duration_s, state=state)

    phases = []
    for street in layout.east_west, layout.north_south:
        phases.append(create_phase(street.green_s, street, through="G", left="g"))
        if street.left_green_s:
            phases.append(create_phase(YELLOW_S, street, through="y", left="g"))
            phases.append(create_phase(street.left_green_s, street, through="r", left="G"))
            phases.append(create_phase(YELLOW_S, street, through="r", left="y"))
        else:
            phases.append(create_phase(YELLOW_S, street, through="y", left="y"))
        phases.append(create_phase(ALL_RED_S, street, through="r", left="r"))
    column, row = point
    offset_s = round((column - row) * layout.block_length_m / (PLATOON_SPEED_FRACTION * layout.east_west.speed))
    cycle_s = sum(int(phase.attrib["duration"]) for phase in phases)
    return create_element(
        "tlLogic", phases, id=format_node_id(point), type="static", programID=0, offset=offset_s % cycle_s
    )


def _create_route_distributions(layout: GridLayout) -> Iterator[Element]:
    """From each entry, a vehicle drives straight through or turns once, with equal probability at each signal."""
    for entry, heading in layout.list_entries():
        straight_path = [entry, *layout.trace_to_boundary(entry, heading)]
        turning_paths = [
            straight_path[: index + 1] + layout.trace_to_boundary(straight_path[index], exit_heading)
            for index in range(1, len(straight_path) - 1)
            for exit_heading in _get_turn_headings(heading)
        ]
        turning_fraction = layout.get_street_type(heading).turning_fraction
        routes = [_create_route(straight_path, 1 - turning_fraction)]
        routes += [_create_route(path, turning_fraction / len(turning_paths)) for path in turning_paths]
        yield create_element("routeDistribution", routes, id=f"from_{format_node_id(entry)}")


def _create_route(path: list[GridPoint], probability: float) -> Element:
    edge_ids = itertools.starmap(format_edge_id, itertools.pairwise(path))
    return create_element("route", edges=" ".join(edge_ids), probability=f"{probability:.4g}")


def _create_flows(layout: GridLayout, seconds: float, demand_scale: float) -> Iterator[Element]:
    """The flows have Poisson arrivals, which SUMO samples from its seed."""
    intervals = range(math.ceil(seconds / DEMAND_INTERVAL_S))
    for interval, (entry, heading) in itertools.product(intervals, layout.list_entries()):
        hourly_flow = demand_scale * layout.hourly_flows[heading] * DEMAND_PROFILE[interval % len(DEMAND_PROFILE)]
        yield create_element(
            "flow",
            id=f"{format_node_id(entry)}_{interval}",
            route=f"from_{format_node_id(entry)}",
            begin=interval * DEMAND_INTERVAL_S,
            end=(interval + 1) * DEMAND_INTERVAL_S,
            period=f"exp({hourly_flow / 3600:.4g})",
            departLane="best",
            departSpeed="max",
        )


def _move_point(point: GridPoint, heading: Heading, block_count: int = 1) -> GridPoint:
    return point[0] + block_count * heading[0], point[1] + block_count * heading[1]


def _get_turn_headings(heading: Heading) -> tuple[Heading, Heading]:
    """Return the headings after a right turn and after a left turn."""
    east, north = heading
    return (north, -east), (-north, east)
