"""Random roads for a district: a curved main road whose junctions differ in size, spacing, arms and control.

Node ids are those of a grid. The main road is `MAIN_ROW`, and a side street takes the rows above or below it.
"""

import cmath
import itertools
import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from random import Random
from typing import NamedTuple
from xml.etree.ElementTree import Element

from marl_traffic.envs.sumo.scenarios.plain_xml import GridPoint, format_node_id
from marl_traffic.envs.sumo.scenarios.towns.streets import (
    BACKWARD,
    FORWARD,
    Segment,
    Street,
    create_edges,
    sample_street,
)
from marl_traffic.envs.sumo.tools import create_element

MAIN_ROW = 4
LANE_WIDTH_M = 3.2
CORNER_RADIUS_M = 4  # netconvert's default
CLOSE_GAP_RANGE_M = (10, 30)
"""Of the road between two closely spaced junctions."""
BOUNDARY_LENGTH_RANGE_M = (80, 280)
_LEFT, _RIGHT = 1, -1
_BOUNDARY_ATTRIBUTES: dict[str, object] = {"type": "dead_end", "fringe": "outer"}  # a fringe node gets no U-turn


class District(NamedTuple):
    """The roads in SUMO's plain XML."""

    nodes: list[Element]
    edges: list[Element]
    terminal_ids: list[str]
    """The nodes at both ends of the main road."""


class _Control(Enum):
    SIGNAL = auto()
    PRIORITY = auto()
    CROSSING = auto()
    """A signal for pedestrians, without side streets."""


@dataclass(frozen=True)
class _Junction:
    """A node of the main road."""

    control: _Control
    cross_street: Street
    sides: tuple[int, ...]
    """The sides of the main road on which the cross street continues."""
    radius_m: float
    """Of the corners. A large one gives long internal lanes, on which turning vehicles wait."""

    @property
    def half_length_m(self) -> float:
        """An estimate of its extent along the main road, from its centre."""
        return self.radius_m + self.cross_street.lane_count * LANE_WIDTH_M * bool(self.sides)


def sample_district(rng: Random, has_pedestrians: bool, reserved_class: str | None) -> District:
    """Return a main road with one to five junctions, at least one of which has a signal and a side street.

    Args:
        rng: The scenario's random generator.
        has_pedestrians: Whether signalised crossings may occur between junctions. Joined signals then do not.
        reserved_class: The vehicle class of a reserved lane along the main road, if there is one.
    """
    junction_count = rng.choice([1, 1, 1, 2, 2, 2, 3, 3, 4, 5])
    is_large = rng.random() < (0.7 if junction_count == 1 else 0.15)
    controls = [_Control.SIGNAL] * 3 + [_Control.PRIORITY] + [_Control.CROSSING] * 2 * has_pedestrians
    junctions = [_sample_junction(rng, rng.choice(controls), is_large=False) for _ in range(junction_count - 1)]
    junctions.insert(rng.randrange(junction_count), _sample_junction(rng, _Control.SIGNAL, is_large))
    main_street = replace(_sample_approach_street(rng, is_large, is_main=True), reserved_class=reserved_class)

    builder = _DistrictBuilder(rng)
    builder.add_main_road(main_street, junctions, allows_joined_signals=not has_pedestrians)
    for column, junction in enumerate(junctions, start=1):
        for side in junction.sides:
            builder.add_side_street(column, side, junction.cross_street)
    if junction_count == 1 and len(junctions[0].sides) == 2 and not has_pedestrians and rng.random() < 0.2:
        builder.add_fifth_arm()
    builder.add_parallel_streets()
    terminal_ids = [format_node_id((column, MAIN_ROW)) for column in (0, junction_count + 1)]
    return District(builder.create_nodes(), builder.create_edges(), terminal_ids)


def _sample_junction(rng: Random, control: _Control, is_large: bool) -> _Junction:
    cross_street = _sample_approach_street(rng, is_large, is_main=False)
    if control is not _Control.SIGNAL:
        cross_street = replace(cross_street, lane_count=1)
    sides = rng.choice([(_LEFT, _RIGHT), (_LEFT, _RIGHT), (_LEFT, _RIGHT), (_LEFT,), (_RIGHT,)])
    if len(sides) == 1:  # a single one-way arm would leave the signal without a conflict if it led away
        cross_street = replace(cross_street, directions=(FORWARD, BACKWARD))
    radius_m = rng.choice([6, 10, 15]) if is_large else CORNER_RADIUS_M
    return _Junction(control, cross_street, () if control is _Control.CROSSING else sides, radius_m)


def _sample_approach_street(rng: Random, is_large: bool, is_main: bool) -> Street:
    street = sample_street(rng, is_main or is_large)
    if is_large:
        return replace(street, lane_count=rng.choice([2, 2, 2, 3]), pocket_length_m=rng.choice([0, 0, 55, 70, 100]))
    lane_count = rng.choice([1, 1, 2, 2, 3] if is_main else [1, 1, 1, 2])
    return replace(street, lane_count=lane_count, pocket_length_m=rng.choice([0, 0, 0, 32, 45, 65]))


class _DistrictBuilder:
    """Collects nodes and segments. Positions and headings are complex numbers, in metres and of length 1."""

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._positions: dict[GridPoint, complex] = {}
        self._attributes: dict[GridPoint, dict[str, object]] = {}
        self._headings: dict[int, complex] = {}  # of the main road, by column
        self._segments: list[Segment] = []

    def add_main_road(self, street: Street, junctions: list[_Junction], allows_joined_signals: bool) -> None:
        """Add the nodes of `MAIN_ROW` and the segments between them."""
        rng, heading = self._rng, 1 + 0j
        typical_gap_m, close_probability = rng.choice([60, 110, 180, 280]), rng.choice([0, 0.4, 0.8])
        self._positions[0, MAIN_ROW], self._attributes[0, MAIN_ROW] = 0j, _BOUNDARY_ATTRIBUTES
        for column, junction in enumerate(junctions, start=1):
            previous_point, point = (column - 1, MAIN_ROW), (column, MAIN_ROW)
            attributes: dict[str, object] = {"type": "priority", "radius": junction.radius_m}
            if junction.control is not _Control.PRIORITY:
                attributes |= {"type": "traffic_light", "tl": format_node_id(point)}
            if column == 1:
                distance_m = rng.uniform(*BOUNDARY_LENGTH_RANGE_M) + junction.half_length_m
            else:
                is_close = rng.random() < close_probability
                gap_m = rng.uniform(*CLOSE_GAP_RANGE_M) if is_close else typical_gap_m * rng.uniform(0.6, 1.4)
                distance_m = junctions[column - 2].half_length_m + gap_m + junction.half_length_m
                previous_id = format_node_id(previous_point)
                can_join = "tl" in attributes and self._attributes[previous_point].get("tl") == previous_id
                if allows_joined_signals and is_close and can_join and rng.random() < 0.2:
                    attributes["tl"] = previous_id
            self._extend(previous_point, point, heading * distance_m, street, attributes)
            self._headings[column] = heading
            heading = self._rotate(heading, 0, max_deviation_degrees=15)
        last_column = len(junctions)
        self._add_boundary((last_column, MAIN_ROW), (last_column + 1, MAIN_ROW), heading, street)

    def add_side_street(self, column: int, side: int, street: Street) -> None:
        """Add one arm of a cross street. It may fork shortly before the stop line, which shortens the approach."""
        rng, start, end = self._rng, (column, MAIN_ROW), (column, MAIN_ROW + side)
        heading = self._rotate(self._headings[column], 90 * side, max_deviation_degrees=15)
        is_two_way = len(street.directions) == 2
        if not is_two_way:  # both arms carry traffic in the same direction across the main road
            street = replace(street, directions=(street.directions[0] * side,))
        elif rng.random() < 0.3:
            street = replace(street, lane_count=max(1, street.lane_count - 1))
        if not is_two_way or rng.random() > 0.25:
            self._add_boundary(start, end, heading, street)
            return
        fork_type = rng.choice(["priority", "priority", "priority", "right_before_left", "traffic_light"])
        self._extend(start, end, heading * rng.uniform(50, 130), street, {"type": fork_type})
        self._add_boundary(end, (column, MAIN_ROW + 2 * side), heading, street)
        branch_heading = self._rotate(heading, rng.choice([-50, 50]), max_deviation_degrees=10)
        self._add_boundary(end, (column, MAIN_ROW + 3 * side), branch_heading, self._sample_minor_street())

    def add_fifth_arm(self) -> None:
        """Add a diagonal arm to the first junction."""
        self._add_boundary((1, MAIN_ROW), (0, 0), self._rotate(self._headings[1], 222, 3), self._sample_minor_street())

    def add_parallel_streets(self) -> None:
        """Connect the forks of adjacent side streets. Queues can spill back around the resulting blocks."""
        for column, side in itertools.product(self._headings, (_LEFT, _RIGHT)):
            start, end = (column, MAIN_ROW + side), (column + 1, MAIN_ROW + side)
            if self._is_junction(start) and self._is_junction(end):
                length_m = ((self._positions[end] - self._positions[start]) / self._headings[column]).real
                if length_m > BOUNDARY_LENGTH_RANGE_M[0]:
                    self._segments.append(Segment(start, end, self._sample_minor_street()))

    def create_nodes(self) -> list[Element]:
        """Return the nodes in plain XML."""
        return [
            create_element(
                "node",
                id=format_node_id(point),
                x=f"{position.real:.1f}",
                y=f"{position.imag:.1f}",
                **self._attributes[point],
            )
            for point, position in self._positions.items()
        ]

    def create_edges(self) -> list[Element]:
        """Return the edges in plain XML. Only the signalised junctions of the main road get pockets."""
        positions_m = {point: (position.real, position.imag) for point, position in self._positions.items()}
        pocket_nodes = [
            (column, row)
            for (column, row), attributes in self._attributes.items()
            if "tl" in attributes and any((column, row + side) in positions_m for side in (_LEFT, _RIGHT))
        ]
        return list(create_edges(self._segments, positions_m, pocket_nodes))

    def _extend(
        self, start: GridPoint, end: GridPoint, offset_m: complex, street: Street, attributes: dict[str, object]
    ) -> None:
        self._positions[end], self._attributes[end] = self._positions[start] + offset_m, attributes
        self._segments.append(Segment(start, end, street))

    def _add_boundary(self, start: GridPoint, end: GridPoint, heading: complex, street: Street) -> None:
        length_m = self._rng.uniform(*BOUNDARY_LENGTH_RANGE_M)
        self._extend(start, end, heading * length_m, street, _BOUNDARY_ATTRIBUTES)

    def _is_junction(self, point: GridPoint) -> bool:
        return point in self._attributes and self._attributes[point] != _BOUNDARY_ATTRIBUTES

    def _rotate(self, heading: complex, degrees: float, max_deviation_degrees: float) -> complex:
        deviation_degrees = self._rng.uniform(-max_deviation_degrees, max_deviation_degrees)
        return heading * cmath.rect(1, math.radians(degrees + deviation_degrees))

    def _sample_minor_street(self) -> Street:
        return Street(1, self._rng.choice([8.33, 13.89]), (FORWARD, BACKWARD), pocket_length_m=0)
