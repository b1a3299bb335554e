"""Fixed-time programs of up to eight stages with protected left turns and overlaps, which netconvert lacks."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from random import Random
from xml.etree.ElementTree import Element

from sumolib.net import Net
from sumolib.net.connection import Connection
from sumolib.net.node import Node

from marl_traffic.envs.sumo.tools import create_element

MAX_STAGES = 8
MAX_APPROACHES = 4
TOTAL_GREEN_S = 60
MIN_GREEN_S = 10
YELLOW_S = 3
_LEFT_DIRECTIONS = {"l", "L", "t"}  # left, partly left, U-turn
_ENDING_GREENS = {"Gg", "Gs", "Gr", "gs", "gr"}  # a link's colours in two consecutive stages


def create_protected_programs(network: Net, rng: Random) -> Iterator[Element]:
    """Yield a program for each signal that controls a single junction with at most `MAX_APPROACHES` approaches."""
    idle_right_turn_state = rng.choice("rrs")  # "s" allows a right turn on red
    for node in _list_single_junction_signals(network):
        states = _compute_stage_states(node, idle_right_turn_state)
        if 2 <= len(states) <= MAX_STAGES:
            phases = _create_phases(states)
            yield create_element("tlLogic", phases, id=node.getTLSID(), type="static", programID=0, offset=0)


def sample_mixed_programs(network: Net, rng: Random) -> Iterator[Element]:
    """Yield programs that replace netconvert's at some single junctions, for an additional file.

    Each has either protected stages only, or netconvert's permissive stages with some protected ones between them.
    Only netconvert's stages have yielding links, so the right-of-way rules that it derived from them stay valid.

    Args:
        network: A network without crossings or reserved lanes, read with its programs.
        rng: The scenario's random generator.
    """
    for node in _list_single_junction_signals(network):
        kind = rng.choice(["netconvert", "netconvert", "protected", "mixed", "mixed"])
        if kind == "netconvert":
            continue
        protected_states = _compute_stage_states(node, rng.choice("rrrs"))
        (program,) = network.getTLS(node.getTLSID()).getPrograms().values()
        states = [phase.state for phase in program.getPhases() if "y" not in phase.state and "G" in phase.state]
        if kind == "protected":
            states = _sample_covering_stages(protected_states, rng)
        else:
            for state in protected_states:
                if state not in states and rng.random() < 0.35:
                    states.insert(_find_most_similar(states, state) + rng.randrange(2), state)
        if 2 <= len(states) <= MAX_STAGES:
            phases = _create_phases(states, yellow_s=rng.choice([3, 3, 4, 5]))
            yield create_element("tlLogic", phases, id=node.getTLSID(), type="static", programID=1, offset=0)


def _list_single_junction_signals(network: Net) -> list[Node]:
    signal_nodes = [node for node in network.getNodes() if node.getType() == "traffic_light"]
    junction_counts = Counter(node.getTLSID() for node in signal_nodes)
    return [
        node
        for node in signal_nodes
        if junction_counts[node.getTLSID()] == 1 and len(node.getIncoming()) <= MAX_APPROACHES
    ]


def _list_green_links(state: str) -> set[int]:
    return {index for index, colour in enumerate(state) if colour in "Gg"}


def _sample_covering_stages(states: list[str], rng: Random) -> list[str]:
    """Remove a random subset of the stages whose links other stages serve too."""
    removal_probability = rng.choice([0, 0.5, 1])
    remaining_states = list(states)
    for state in rng.sample(states, len(states)):
        other_states = [other for other in remaining_states if other != state]
        is_redundant = _list_green_links(state) <= set().union(*map(_list_green_links, other_states))
        if is_redundant and rng.random() < removal_probability:
            remaining_states = other_states
    return remaining_states


def _find_most_similar(states: list[str], state: str) -> int:
    """Return the index of the first of `states` that shares the most green links with `state`."""
    return max(range(len(states)), key=lambda index: len(_list_green_links(states[index]) & _list_green_links(state)))


def _compute_stage_states(node: Node, idle_right_turn_state: str) -> list[str]:
    """Return one stage for each compatible pair of signal groups, and one for each group that is in no such pair."""
    links = sorted(node.getConnections(), key=Connection.getTLLinkIndex)
    groups = _group_links(links)
    stages = [
        first + second for first, second in itertools.combinations(groups, 2) if not _have_conflict(node, first, second)
    ]
    stages += [group for group in groups if not any(group[0] in stage for stage in stages)]

    def get_link_state(link: Connection, stage: list[Connection]) -> str:
        if link in stage:
            return "G"
        return idle_right_turn_state if link.getDirection() == "r" else "r"

    return ["".join(get_link_state(link, stage) for link in links) for stage in stages]


def _group_links(links: list[Connection]) -> list[list[Connection]]:
    """Split each approach into two signal groups: its left turns from exclusive lanes, and all its other links."""
    shared_lanes = {link.getFromLane() for link in links if link.getDirection() not in _LEFT_DIRECTIONS}
    groups = defaultdict(list)
    for link in links:
        is_exclusive_left = link.getFromLane() not in shared_lanes
        groups[link.getFrom().getID(), is_exclusive_left].append(link)
    return list(groups.values())


def _have_conflict(node: Node, first_group: list[Connection], second_group: list[Connection]) -> bool:
    return any(
        node.areFoes(first.getJunctionIndex(), second.getJunctionIndex()) and first.getFrom() != second.getFrom()
        for first, second in itertools.product(first_group, second_group)
    )


def _create_phases(states: list[str], yellow_s: int = YELLOW_S) -> Iterator[Element]:
    for state, next_state in itertools.pairwise([*states, states[0]]):
        yield create_element("phase", duration=max(MIN_GREEN_S, TOTAL_GREEN_S // len(states)), state=state)
        yellow_state = "".join(
            "y" if current + following in _ENDING_GREENS else current
            for current, following in zip(state, next_state, strict=True)
        )
        yield create_element("phase", duration=yellow_s, state=yellow_state)
