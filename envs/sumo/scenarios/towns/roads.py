"""Random roads for a town: an irregular grid with missing and extra arms, one-way streets and turning pockets."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random
from xml.etree.ElementTree import Element

from sumolib.net import Net

from marl_traffic.envs.sumo.scenarios.plain_xml import GridPoint, format_node_id
from marl_traffic.envs.sumo.scenarios.towns.streets import BACKWARD, FORWARD, Segment, create_edges, sample_street
from marl_traffic.envs.sumo.tools import create_element

JOIN_DISTANCE_M = 30
"""Junctions this close together are controlled by one signal."""
MAX_JITTER_M = 4
MAIN_ROW = 1


@dataclass(frozen=True)
class _Grid:
    column_xs_m: list[float]
    """The position of each column, including the two boundary columns."""
    junctions: list[GridPoint]
    """The nodes that are not on the boundary."""
    positions_m: dict[GridPoint, tuple[float, float]]

    def is_joined_to_previous(self, column: int) -> bool:
        return self.column_xs_m[column] - self.column_xs_m[column - 1] <= JOIN_DISTANCE_M


def sample_roads(
    rng: Random, allows_large_junctions: bool, one_way_fraction: float, signal_fraction: float
) -> tuple[list[Element], list[Element]]:
    """Return nodes and edges in SUMO's plain XML.

    Args:
        rng: The scenario's random generator.
        allows_large_junctions: Whether joined signals and five-arm junctions may occur.
        one_way_fraction: The fraction of streets that become one-way, half of them with an extra lane.
        signal_fraction: The fraction of junctions off the main street that have a signal.
    """
    column_count, row_count = rng.choice([(2, 2), (3, 2), (3, 2), (3, 3), (4, 1), (5, 1), (4, 2)])
    grid = _sample_grid(rng, column_count, row_count, allows_large_junctions)
    segments = _sample_segments(rng, column_count, row_count, one_way_fraction)
    segments = _remove_side_streets(rng, segments, grid)
    if allows_large_junctions and not grid.is_joined_to_previous(2) and rng.random() < 0.35:
        fifth_arm = replace(sample_street(rng, is_main=False), lane_count=1)
        segments.append(Segment((0, 0), (1, 1), fifth_arm))
    return list(_sample_nodes(rng, segments, grid, signal_fraction)), list(
        create_edges(segments, grid.positions_m, grid.junctions)
    )


def sample_turn_bans(network: Net, rng: Random) -> Iterator[Element]:
    """Yield `<delete>` elements for a random subset of the turns from edges that also continue straight."""
    ban_probability = rng.uniform(0.3, 0.9)
    for edge in network.getEdges():
        directions = {target.getID(): links[0].getDirection() for target, links in edge.getOutgoing().items()}
        if "s" not in directions.values():
            continue
        for target_id, direction in sorted(directions.items()):
            if direction != "s" and rng.random() < ban_probability:
                yield create_element("delete", from_=edge.getID(), to=target_id)


def _sample_grid(rng: Random, column_count: int, row_count: int, allows_joined_signals: bool) -> _Grid:
    xs_m = _sample_street_positions(rng, column_count, allows_joined_signals)
    ys_m = _sample_street_positions(rng, row_count, allows_joined_signals=False)
    positions_m = {
        (column, row): (x_m + rng.uniform(-MAX_JITTER_M, MAX_JITTER_M), y_m + rng.uniform(-MAX_JITTER_M, MAX_JITTER_M))
        for column, x_m in enumerate(xs_m)
        for row, y_m in enumerate(ys_m)
    }
    junctions = list(itertools.product(range(1, column_count + 1), range(1, row_count + 1)))
    return _Grid(xs_m, junctions, positions_m)


def _sample_street_positions(rng: Random, street_count: int, allows_joined_signals: bool) -> list[float]:
    """Return the coordinates of parallel streets in metres, between those of the two boundaries."""
    typical_length_m = rng.choice([50, 80, 130, 200, 200, 300, 400])
    block_lengths_m = [max(42.0, typical_length_m * rng.uniform(0.6, 1.4)) for _ in range(street_count - 1)]
    if allows_joined_signals and street_count > 2 and rng.random() < 0.3:
        block_lengths_m[rng.randrange(len(block_lengths_m))] = JOIN_DISTANCE_M - 2
    return list(itertools.accumulate([0, rng.uniform(70, 320), *block_lengths_m, rng.uniform(70, 320)]))


def _sample_segments(rng: Random, column_count: int, row_count: int, one_way_fraction: float) -> list[Segment]:
    paths = [[(column, row) for column in range(column_count + 2)] for row in range(1, row_count + 1)]
    paths += [[(column, row) for row in range(row_count + 2)] for column in range(1, column_count + 1)]
    segments = []
    for index, path in enumerate(paths):
        street = sample_street(rng, is_main=index == 0)
        if one_way_fraction and rng.random() < one_way_fraction:
            street = replace(
                street,
                lane_count=street.lane_count + rng.randrange(2),
                directions=(BACKWARD if index % 2 else FORWARD,),
                pocket_length_m=0,
            )
        segments += [Segment(start, end, street) for start, end in itertools.pairwise(path)]
    return segments


def _remove_side_streets(rng: Random, segments: list[Segment], grid: _Grid) -> list[Segment]:
    """Create three-arm junctions by removing two-way, north-south segments, at most one per junction."""
    remaining_segments = []
    fixed_junctions = {(1, 1)}  # this one may get a fifth arm
    for segment in segments:
        end_points = {segment.start, segment.end}
        is_north_south = segment.start[0] == segment.end[0]
        is_removable = is_north_south and len(segment.street.directions) == 2 and fixed_junctions.isdisjoint(end_points)
        if is_removable and rng.random() < 0.22:
            fixed_junctions |= end_points.intersection(grid.junctions)
        else:
            remaining_segments.append(segment)
    return remaining_segments


def _sample_nodes(rng: Random, segments: list[Segment], grid: _Grid, signal_fraction: float) -> Iterator[Element]:
    for point in sorted({point for segment in segments for point in (segment.start, segment.end)}):
        column, row = point
        if point not in grid.junctions:
            control = {"type": "dead_end"}
        elif grid.is_joined_to_previous(column):
            control = {"type": "traffic_light", "tl": format_node_id((column - 1, row))}
        elif row == MAIN_ROW or rng.random() < signal_fraction:
            control = {"type": "traffic_light", "tl": format_node_id(point)}
        else:
            control = {"type": "priority"}
        x_m, y_m = grid.positions_m[point]
        yield create_element("node", id=format_node_id(point), x=f"{x_m:.1f}", y=f"{y_m:.1f}", **control)
