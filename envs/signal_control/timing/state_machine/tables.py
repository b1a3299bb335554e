"""The timing rules of all signals as padded arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from marl_traffic.envs.signal_control.padding import stack_padded
from marl_traffic.envs.signal_control.timing.plan import RED
from marl_traffic.envs.signal_control.timing.rules import NEVER, TimingRules, round_up_to_step


class RuleTables:
    """The fields of `TimingRules` and `Transition`, stacked along a leading agent axis.

    Attributes:
        stage_mask: [agent, stage] Whether the stage exists.
        tour: [agent, stage]
        is_on_call: [agent, link]
        min_green_ms: [agent, link] Rounded up to steps. For a crossing, the duration of its walk.
        max_red_ms: [agent, link]
        is_served: [agent, stage, link] Whether the stage serves the link without a call.
        has_walk_on_call: [agent, stage, link] Whether the stage serves the link on call.
        green_start_ms: [agent, source, target] From the start of a transition to the new stage.
        walk_start_ms: [agent, source, target]
        locked_ms: [agent, source, target] From the start of a transition until another may start.
        service_time_ms: [agent, source, target, link]
        late_call_service_time_ms: [agent, source, target, link]
        required_green_ms: [agent, source, target, link]
        starting_links: [agent, source, target, link]
    """

    def __init__(self, rules: Sequence[TimingRules]) -> None:
        # Many signals share one instance of the rules, so each instance is converted once.
        row_by_rules = {signal_rules: row for row, signal_rules in enumerate(dict.fromkeys(rules))}
        rows = np.array([row_by_rules[signal_rules] for signal_rules in rules], int)

        def stack_field(get_field: Callable[[TimingRules], Any], fill: float, ndim: int = 1) -> np.ndarray:
            return stack_padded(map(get_field, row_by_rules), fill, ndim)[rows]

        self.stage_mask = stack_field(lambda rules: [True] * len(rules.states), False)
        self.tour = stack_field(lambda rules: rules.tour, 0)
        self.is_on_call = stack_field(lambda rules: rules.timings.is_on_call, False)
        self.min_green_ms = stack_field(lambda rules: round_up_to_step(rules.timings.min_green_ms, rules.step_ms), 0)
        self.max_red_ms = stack_field(lambda rules: rules.max_red_ms, NEVER)
        is_in_stage = stack_field(lambda rules: rules.levels > RED, False, ndim=2)
        self.is_served = is_in_stage & ~self.is_on_call[:, None]
        self.has_walk_on_call = is_in_stage & self.is_on_call[:, None]
        self.service_time_ms = stack_field(lambda rules: rules.service_time_ms, 0, ndim=3)
        self.late_call_service_time_ms = stack_field(lambda rules: rules.late_call_service_time_ms, 0, ndim=3)

        self.required_green_ms = np.full_like(self.service_time_ms, -NEVER)
        self.starting_links = np.zeros_like(self.service_time_ms, bool)
        self.green_start_ms, self.walk_start_ms, self.locked_ms = np.zeros((3, *self.service_time_ms.shape[:3]), int)
        for signal_rules, row in row_by_rules.items():
            agents, links = np.flatnonzero(rows == row), slice(len(signal_rules.max_red_ms))
            for (source, target), transition in signal_rules.transitions.items():
                index = agents, source, target
                self.required_green_ms[*index, links] = transition.required_green_ms
                self.starting_links[*index, links] = transition.starting_links
                self.green_start_ms[index] = transition.green_ms
                self.walk_start_ms[index] = transition.walk_start_ms
                self.locked_ms[index] = max(transition.done_ms, transition.green_ms + signal_rules.min_stage_ms[target])
