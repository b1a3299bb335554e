"""Random streets, and their edges in SUMO's plain XML."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from random import Random
from typing import NamedTuple
from xml.etree.ElementTree import Element

from marl_traffic.envs.sumo.scenarios.plain_xml import GridPoint, format_edge_id, format_node_id
from marl_traffic.envs.sumo.tools import create_element

MIN_LENGTH_BEFORE_POCKET_M = 50
FORWARD, BACKWARD = 1, -1


@dataclass(frozen=True)
class Street:
    """The cross-section of a street."""

    lane_count: int
    """In each direction."""
    speed: float
    directions: tuple[int, ...]
    """`FORWARD`, `BACKWARD` or both."""
    pocket_length_m: float
    """The length of an extra lane before each junction, up to the junction's centre, or 0 for none."""
    reserved_class: str | None = None
    """The vehicle class of an additional innermost lane. Such a street has no pockets."""


class Segment(NamedTuple):
    """The part of a street between two adjacent nodes."""

    start: GridPoint
    end: GridPoint
    street: Street


def sample_street(rng: Random, is_main: bool) -> Street:
    """Return a random street. A main street is two-way, and tends to have more lanes."""
    lane_count = rng.choice([1, 2, 2, 2, 3] if is_main else [1, 1, 1, 2, 2, 3])
    speed = rng.choice([13.89, 13.89, 13.89, 16.67, 19.44] if lane_count > 1 else [8.33, 11.11, 13.89, 13.89])
    is_two_way = is_main or rng.random() < 0.8
    directions = (FORWARD, BACKWARD) if is_two_way else (rng.choice([FORWARD, BACKWARD]),)
    return Street(lane_count, speed, directions, pocket_length_m=rng.choice([0, 0, 25, 45, 80]))


def create_edges(
    segments: Iterable[Segment],
    positions_m: Mapping[GridPoint, tuple[float, float]],
    pocket_nodes: Collection[GridPoint],
) -> Iterator[Element]:
    """Yield one edge per segment and direction. An edge that ends at one of `pocket_nodes` gets a pocket if it fits."""
    for start, end, street in segments:
        fits_pocket = (
            math.dist(positions_m[start], positions_m[end]) > street.pocket_length_m + MIN_LENGTH_BEFORE_POCKET_M
        )
        if FORWARD in street.directions:
            yield _create_edge(start, end, street, fits_pocket and end in pocket_nodes)
        if BACKWARD in street.directions:
            yield _create_edge(end, start, street, fits_pocket and start in pocket_nodes)


def _create_edge(start: GridPoint, end: GridPoint, street: Street, allows_pocket: bool) -> Element:
    lane_count, children = street.lane_count, []
    if street.reserved_class:
        children = [create_element("lane", index=index, disallow="tram") for index in range(lane_count)]
        children.append(create_element("lane", index=lane_count, allow=street.reserved_class))
        lane_count += 1
    elif street.pocket_length_m and allows_pocket:
        lane_count += 1
        children = [
            create_element("split", pos=0, lanes=_format_lane_indices(street.lane_count)),
            create_element("split", pos=-street.pocket_length_m, lanes=_format_lane_indices(lane_count)),
        ]
    return create_element(
        "edge",
        children,
        id=format_edge_id(start, end),
        from_=format_node_id(start),
        to=format_node_id(end),
        numLanes=lane_count,
        speed=street.speed,
        priority=street.lane_count,
    )


def _format_lane_indices(lane_count: int) -> str:
    return " ".join(map(str, range(lane_count)))
