"""Hand-overs between control and the periods in which a scenario's schedule has a signal switched off."""

from collections import deque

import numpy as np

from marl_traffic.envs.signal_control.timing.plan import OFF_COLOURS, YIELDING
from marl_traffic.envs.signal_control.timing.rules import TimingRules, round_up_to_step
from marl_traffic.envs.sumo.data_types import OffPeriod

# A plan's clearances may be 0, but they were not designed for traffic that enters from all approaches.
MIN_HANDOVER_RED_MS = 2_000


class OffSchedule:
    """The off periods of one signal that remain in an episode.

    A hand-over shows yellow for the signal's longest yellow, and then red for its longest clearance. Both
    hand-overs of an off period lie outside it, so that the signal is off exactly when the schedule says so.

    Attributes:
        handover_ms: The duration of a hand-over.
        lead_ms: How long before an off period control ends. It covers the last decision interval, the clearance of
            a called walk, a transition, the minimum greens and the hand-over.
        periods: The off periods whose hand-overs are not scheduled yet. The first may begin with the episode.
    """

    def __init__(self, rules: TimingRules, begin_ms: int, interval_ms: int) -> None:
        timings, step_ms = rules.timings, rules.step_ms
        self._plan = timings.plan
        self._is_unsignalled = self._plan.match_colours(OFF_COLOURS).all(axis=0)
        self._yellow_ms = int(round_up_to_step(timings.yellow_ms.max(), step_ms))
        red_ms = int(round_up_to_step(timings.clearance_ms.max(initial=MIN_HANDOVER_RED_MS), step_ms))
        transition_ms = max(transition.done_ms for transition in rules.transitions.values())
        min_green_ms = int(round_up_to_step(max(timings.min_green_ms.max(), *rules.min_stage_ms), step_ms))
        self.handover_ms = self._yellow_ms + red_ms
        crossing_ms = int(round_up_to_step(timings.clearance_ms[timings.is_on_call].max(initial=0), step_ms))
        self.lead_ms = interval_ms + crossing_ms + transition_ms + min_green_ms + self.handover_ms
        self.periods: deque[OffPeriod] = deque()
        for period in rules.off_periods:
            self._append_period(period, begin_ms)

    def _append_period(self, period: OffPeriod, episode_begin_ms: int) -> None:
        """Append an off period. The signal stays off before it if there is too little time for the hand-overs."""
        if self.periods and period.begin_ms - self.lead_ms < self.periods[-1].end_ms + self.handover_ms:
            self.periods[-1] = self.periods[-1]._replace(end_ms=period.end_ms)
        elif period.begin_ms - self.lead_ms < episode_begin_ms:
            self.periods.append(period._replace(begin_ms=episode_begin_ms))
        else:
            self.periods.append(period)

    def build_handover(self, source_state: str, target_state: str) -> tuple[tuple[int, str], ...]:
        """Return the (time, state) steps between a stage and an off state, in either direction."""
        is_moving = (self._plan.compute_levels(source_state) >= YIELDING) & ~self._plan.is_crossing
        red_colours = np.where(self._is_unsignalled, list(source_state), "r")
        yellow_colours = np.where(is_moving & ~self._is_unsignalled, "y", red_colours)
        return (0, "".join(yellow_colours)), (self._yellow_ms, "".join(red_colours)), (self.handover_ms, target_state)
