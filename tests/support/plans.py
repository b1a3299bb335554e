"""Signal plans without a network, and a simulation of the state machine without SUMO."""

import itertools
from dataclasses import dataclass

import numpy as np

from marl_traffic.envs.signal_control.timing.audit import audit_signals
from marl_traffic.envs.signal_control.timing.plan import Plan
from marl_traffic.envs.signal_control.timing.safe.rule_builder import build_safe_rules
from marl_traffic.envs.signal_control.timing.state_machine import SignalStateMachine
from marl_traffic.envs.sumo.data_types import Phase, WaitRecord


def create_plan(*phases, crossing_count=0, crossing_length_m=6.0, speed=13.89, is_adaptive=False):
    """Create a plan in which each link has its own approach, and the last `crossing_count` links are crossings.

    A phase is (duration, state) or (duration, state, minDur, maxDur), in seconds.
    """
    link_count = len(phases[0][1])
    crossings = tuple(link >= link_count - crossing_count for link in range(link_count))
    return Plan(
        phases=tuple(_create_phase(*phase) for phase in phases),
        crossings=crossings,
        crossing_lengths_m=tuple(crossing_length_m * is_crossing for is_crossing in crossings),
        speeds=(speed,) * link_count,
        approaches=tuple(range(link_count)),
        is_adaptive=is_adaptive,
    )


def _create_phase(duration_s, state, min_s=None, max_s=None):
    return Phase(state, *(round(time_s * 1000) for time_s in (duration_s, min_s or duration_s, max_s or duration_s)))


def build_rules(plan, step_ms=1000, interval_ms=5000, **options):
    return build_safe_rules(plan, step_ms, interval_ms, **options)


def create_log(phases):
    """Return the signal log of (duration in seconds, state) pairs, and its end time."""
    times_ms = [0, *itertools.accumulate(round(duration_s * 1000) for duration_s, _ in phases)]
    return [(time_ms, state) for time_ms, (_, state) in zip(times_ms, phases, strict=False)], times_ms[-1]


def list_green_intervals(log, link):
    """Return (start, end) of each green of `link` that ends within `log`."""
    runs = [next(run) for _, run in itertools.groupby(log, lambda change: change[1][link] in "Gg")]
    return [(start_ms, end_ms) for (start_ms, state), (end_ms, _) in itertools.pairwise(runs) if state[link] in "Gg"]


def keep_stage(allowed, stage, now_ms):
    return stage if allowed[stage] else allowed.argmax()


@dataclass
class SimulationResult:
    log: list
    waits: list
    violations: list


def simulate_signal(rules, choose_stage, get_arrivals, end_ms, interval_ms=5000):
    """Run one signal, and audit it without any tolerance for rounding.

    Args:
        rules: The signal's timing rules.
        choose_stage: Maps the allowed stages [stage], the current stage and the time to the stage to request.
        get_arrivals: Maps the time to [link] whether somebody has arrived since the previous decision. They are
            taken to have arrived as early as possible, and wait until their link is served.
        end_ms: The duration.
        interval_ms: The time between decisions.
    """
    machine = SignalStateMachine(["S"], [rules], interval_ms)
    machine.reset(0)
    plan = rules.timings.plan
    state_by_time, waits, latest_state = {}, [], None
    is_waiting = np.zeros(plan.link_count, bool)
    for now_ms in range(0, end_ms, interval_ms):
        is_waiting = is_waiting | get_arrivals(now_ms)
        for link in np.flatnonzero(is_waiting).tolist():
            # The audit needs a record every second at a crossing, and only the first record elsewhere.
            period_ms = 1000 if plan.crossings[link] else interval_ms
            times_ms = [*range(max(now_ms - interval_ms + 1, 0), now_ms, period_ms), now_ms]
            waits += [WaitRecord("S", link, time_ms) for time_ms in times_ms]
        machine.update_allowed_stages(now_ms, is_waiting[None])
        stage = choose_stage(machine.allowed[0], machine.stage[0], now_ms)
        assert machine.allowed[0, stage]
        machine.request(np.array([stage]))
        changes = {time_ms: state for time_ms, _, state in machine.pop_changes_before(now_ms + interval_ms)}
        assert min(changes, default=now_ms) >= now_ms
        state_by_time |= changes
        for state in ({now_ms: latest_state} | changes).values():
            is_waiting &= np.array([colour in "ruy" for colour in state])
            latest_state = state
    log = list(state_by_time.items())
    return SimulationResult(log, waits, audit_signals({"S": rules.timings}, {"S": log}, waits, end_ms, step_ms=1))
