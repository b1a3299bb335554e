"""The heuristic's terms for signals so close together that the road between them stores almost no queue.

The constants are frozen: see `HEURISTIC_VERSION`.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marl_traffic.envs.signal_control.sensing.traffic import Traffic
from marl_traffic.envs.signal_control.timing.plan import PRIORITY, RED, YIELDING
from marl_traffic.envs.signal_control.topology import RoadLink, Topology

SHORT_LINK_M = 30  # a waiting left turn and the vehicles behind it fill this within one decision
RED_UPSTREAM_WEIGHT = 0.5  # of a vehicle at the downstream signal, while the upstream signal shows it red
PRESENCE_COUNT = 0.6  # vehicles; more than the weight of one vehicle in a lane that two movements share
IN_USE_TIMEOUT_S = 90  # a turn counts as in use for this long after a vehicle was present
OVERDUE_AFTER_S = 60  # the red after which a vehicle's weight starts to rise
OVERDUE_PER_STEP_S = 10  # the further wait for which it rises by 1
TRAPPED_TIMEOUT_S = 60  # a vehicle that has stood inside a junction for longer is not freed by protecting a turn
CLEARING_BONUS = 10  # vehicles; for protecting a turn whose queue may block the neighbour's trapped vehicle
DRAINING_BONUS = 50  # vehicles; for protecting a turn while the neighbour's turn yields
_INFEASIBLE_SCORE = -1e9


class _FeederPairs(NamedTuple):
    """Pairs of movements at the two ends of a short link, as flat movement indices. Each field is [pair]."""

    upstream: np.ndarray
    downstream: np.ndarray
    fractions: np.ndarray
    """The fraction of the upstream movement's vehicles that is expected to take the downstream one."""


class _InterlockPairs(NamedTuple):
    """Ordered pairs of yielding turns that each wait for the stream queued behind the other. Each field is [pair]."""

    turns: np.ndarray
    opposing_turns: np.ndarray
    can_alternate: np.ndarray
    """Whether both signals have a stage that protects the turn and drains the rest of the link."""


class ShortLinkCoordinator:
    """Shares demand across short links, and keeps their turns from interlocking, during one episode.

    Args:
        traffic: The episode's first state.
    """

    def __init__(self, traffic: Traffic) -> None:
        mapping = traffic.lane_mapping
        links = [link for link in traffic.layout.road_links if link.length_m < SHORT_LINK_M and link.start != link.end]
        self._feeders = _find_feeder_pairs(traffic, links)
        self._interlocks = _find_interlock_pairs(traffic, links)
        interlocking_agents = self._interlocks.turns // mapping.shape[1]
        self._has_interlock = np.isin(np.arange(mapping.agent_count), interlocking_agents)[:, None]
        self._last_present_s = np.full(mapping.size, -np.inf)
        self._last_served_s = np.zeros(mapping.shape)

    def compute_extra_demand(
        self, traffic: Traffic, near_counts: np.ndarray, mobile_fractions: np.ndarray
    ) -> np.ndarray | float:
        """Return [agent, movement] the demand from across a short link, plus the extra weight of overdue vehicles.

        Args:
            traffic: The current state.
            near_counts: [agent, movement] The number of vehicles near the stop line.
            mobile_fractions: [agent, movement] The fraction of them that has not stood through the stage.
        """
        upstream, downstream, fractions = self._feeders
        if not len(upstream):
            return 0
        is_green = traffic.levels > RED
        # A vehicle that stands at a green with a free exit has broken down, or waits for another stage.
        green_weights = np.maximum(mobile_fractions, traffic.exit_blocked > 0)
        departing = near_counts * np.where(is_green, green_weights, RED_UPSTREAM_WEIGHT)
        arriving = np.bincount(downstream, fractions * departing.take(upstream), near_counts.size)
        # A busy pair of signals counts its traffic twice, and would otherwise starve its side streets.
        self._last_served_s[is_green | (near_counts == 0)] = traffic.time_s
        overdue_s = np.maximum(traffic.time_s - self._last_served_s - OVERDUE_AFTER_S, 0)
        return arriving.reshape(near_counts.shape) + self._has_interlock * near_counts * overdue_s / OVERDUE_PER_STEP_S

    def prevent_interlocks(self, traffic: Traffic, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Decide which turns may yield.

        An interlock can form within one decision. So while either turn of a pair is in use, one may yield only if the
        other is protected. A pair that cannot alternate in this way is restricted only once a vehicle is trapped.

        Args:
            traffic: The current state.
            scores: [agent, movement, 2] The scores with priority and yielding.

        Returns:
            Two arrays [agent, movement]: 1 for the turns that must not yield now, and the bonus for protecting a turn.
        """
        must_not_yield, bonus = np.zeros((2, *traffic.lane_mapping.shape))
        turns, opposing_turns, can_alternate = self._interlocks
        if not len(turns):
            return must_not_yield, bonus
        present_counts, has_trapped_vehicle = _detect_turning_vehicles(traffic)
        is_opponent_trapped = has_trapped_vehicle.take(opposing_turns)
        blocking_turns = turns[is_opponent_trapped]
        bonus.put(blocking_turns, CLEARING_BONUS * np.minimum(present_counts.take(blocking_turns) / 2, 1))

        is_present = present_counts.ravel() > PRESENCE_COUNT
        self._last_present_s[is_present] = traffic.time_s
        last_used_s = np.maximum(self._last_present_s[turns], self._last_present_s[opposing_turns])
        is_alternating = can_alternate & (last_used_s > traffic.time_s - IN_USE_TIMEOUT_S)
        may_yield = is_alternating & self._select_yielding_turns(traffic, scores + bonus[..., None] * [1, 0])
        must_not_yield.put(turns[~may_yield & (is_alternating | (is_opponent_trapped & is_present[turns]))], 1)
        bonus.put(opposing_turns[may_yield], DRAINING_BONUS)
        return must_not_yield, bonus

    def _select_yielding_turns(self, traffic: Traffic, scores: np.ndarray) -> np.ndarray:
        """Return [pair] whether the two signals gain most if the turn yields and the opposing turn is protected."""
        turns, opposing_turns, _ = self._interlocks
        stage_scores = np.einsum("aslm,aml->as", traffic.layout.served_movements, scores)
        yielding_gain, protected_gain = _compute_gains(traffic, stage_scores, turns)
        opposing_yielding_gain, opposing_protected_gain = _compute_gains(traffic, stage_scores, opposing_turns)
        gain = yielding_gain + opposing_protected_gain
        reverse_gain = opposing_yielding_gain + protected_gain
        return (gain > 0) & np.where(gain == reverse_gain, turns < opposing_turns, gain > reverse_gain)


def _find_feeder_pairs(traffic: Traffic, links: Sequence[RoadLink]) -> _FeederPairs:
    lane_counts, movement_count = traffic.lane_mapping.effective_lane_counts, traffic.lane_mapping.shape[1]
    upstream, downstream, fractions = [], [], []
    for link in links:
        total_lane_count = lane_counts[link.end, link.arriving].sum()
        if not total_lane_count:
            continue
        for leaving, arriving in itertools.product(link.leaving, link.arriving):
            upstream.append(link.start * movement_count + leaving)
            downstream.append(link.end * movement_count + arriving)
            fractions.append(lane_counts[link.end, arriving] / total_lane_count)
    return _FeederPairs(np.array(upstream, int), np.array(downstream, int), np.array(fractions))


def _find_interlock_pairs(traffic: Traffic, links: Sequence[RoadLink]) -> _InterlockPairs:
    topology, movement_count = traffic.layout, traffic.lane_mapping.shape[1]
    can_yield = (topology.levels == YIELDING).any(axis=1)
    # In the plan's order no stage can be skipped, and a failed detector would report its turn as always in use.
    can_avoid_yielding = can_yield & (topology.levels == PRIORITY).any(axis=1) & (traffic.blind == 0)
    can_avoid_yielding &= traffic.config.actions == "stage"
    turns, opposing_turns, can_alternate = [], [], []
    for link, reverse_link in itertools.permutations(links, 2):
        if (link.start, link.end) != (reverse_link.end, reverse_link.start):
            continue
        for turn, opposing_turn in itertools.product(link.arriving, reverse_link.arriving):
            if can_avoid_yielding[link.end, turn] and can_yield[reverse_link.end, opposing_turn]:
                turns.append(link.end * movement_count + turn)
                opposing_turns.append(reverse_link.end * movement_count + opposing_turn)
                can_alternate.append(
                    _has_draining_stage(topology, link, turn)
                    and _has_draining_stage(topology, reverse_link, opposing_turn)
                )
    return _InterlockPairs(np.array(turns, int), np.array(opposing_turns, int), np.array(can_alternate, bool))


def _has_draining_stage(topology: Topology, link: RoadLink, turn: int) -> bool:
    """Return whether a stage protects `turn` and also serves all other movements at the end of `link`."""
    levels = topology.levels[link.end]
    return bool(((levels[:, turn] == PRIORITY) & (levels[:, link.arriving] > RED).all(axis=1)).any())


def _detect_turning_vehicles(traffic: Traffic) -> tuple[np.ndarray, np.ndarray]:
    """Return [agent, movement] the vehicles at or past the stop line, and whether one is trapped in the junction."""
    vehicles = traffic.vehicles
    present_counts = traffic.per_movement(vehicles.to_stop_line_m < SHORT_LINK_M, by_lane=True)
    if traffic.config.sensing == "loops":
        return present_counts, np.zeros(present_counts.shape, bool)
    is_trapped = (vehicles.waiting_s > 0) & (vehicles.waiting_s < TRAPPED_TIMEOUT_S)
    inside_counts = traffic.sum_inside_junction(np.ones(len(vehicles.ids)))
    return inside_counts + present_counts, traffic.sum_inside_junction(is_trapped) > 0


def _compute_gains(traffic: Traffic, stage_scores: np.ndarray, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return [turn] the score that the turn's signal gains if the turn yields, and if it is protected.

    Both are relative to the best allowed stage in which the turn does not yield.
    """
    agents, movements = np.divmod(turns, traffic.lane_mapping.shape[1])
    levels, is_allowed, scores = traffic.layout.levels[agents, :, movements], traffic.mask[agents], stage_scores[agents]

    def get_best_score(is_candidate: np.ndarray) -> np.ndarray:
        return np.where(is_allowed & is_candidate, scores, _INFEASIBLE_SCORE).max(axis=1)

    baseline = get_best_score(levels != YIELDING)
    return get_best_score(levels == YIELDING) - baseline, get_best_score(levels == PRIORITY) - baseline
