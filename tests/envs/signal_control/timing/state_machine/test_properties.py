"""For any plan, any demand and any allowed actions, the state machine breaks no rule."""

from dataclasses import replace

import numpy as np
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st
from plan_strategies import arbitrary_plans, realistic_plans
from plans import build_rules, list_green_intervals, simulate_signal

from marl_traffic.envs.signal_control.timing.audit import audit_signals
from marl_traffic.envs.signal_control.timing.plan import YIELDING
from marl_traffic.envs.signal_control.timing.rules import UncontrollableSignalError, round_up_to_step
from marl_traffic.envs.signal_control.timing.state_machine.off_schedule import OffSchedule
from marl_traffic.envs.sumo.data_types import OffPeriod

END_MS = 400_000
RULE_OPTIONS = st.fixed_dictionaries(
    {
        "step_ms": st.sampled_from([1000, 1000, 250, 200]),
        "interval_ms": st.sampled_from([1000, 2000, 5000, 10_000]),
        "visit_all_stages": st.booleans(),
    }
)
BEHAVIOURS = st.fixed_dictionaries(
    {
        "keep_probability": st.sampled_from([0, 0.9, 1]),
        "arrival_probability": st.sampled_from([0.02, 0.3, 1]),
        "seed": st.integers(0, 2**16),
    }
)


def build_rules_or_reject(plan, **options):
    try:
        return build_rules(plan, **options)
    except UncontrollableSignalError:
        reject()


def simulate_randomly(rules, interval_ms, keep_probability, arrival_probability, seed):
    generator = np.random.default_rng(seed)

    def choose_stage(allowed, stage, now_ms):
        if allowed[stage] and generator.random() < keep_probability:
            return stage
        return generator.choice(np.flatnonzero(allowed))

    def draw_arrivals(now_ms):
        return generator.random(rules.timings.plan.link_count) < arrival_probability

    return simulate_signal(rules, choose_stage, draw_arrivals, END_MS, interval_ms)


@settings(max_examples=400)
@given(
    plan=realistic_plans() | arbitrary_plans(),
    options=RULE_OPTIONS,
    pedestrian_recall=st.booleans(),
    behaviour=BEHAVIOURS,
)
def test_no_rule_is_violated(plan, options, pedestrian_recall, behaviour):
    rules = build_rules_or_reject(plan, pedestrian_recall=pedestrian_recall, **options)
    result = simulate_randomly(rules, options["interval_ms"], **behaviour)
    assert result.violations == []
    assert all(time_ms % rules.step_ms == 0 for time_ms, _ in result.log)
    # Every link that is green in the plan is green in some stage.
    assert ((rules.levels >= YIELDING).any(axis=0) >= plan.is_green.any(axis=0)).all()


@settings(max_examples=80)
@given(plan=realistic_plans(min_crossing_count=1), options=RULE_OPTIONS, behaviour=BEHAVIOURS)
def test_every_walk_is_called_and_has_fixed_duration(plan, options, behaviour):
    rules = build_rules_or_reject(plan, **options)
    result = simulate_randomly(rules, options["interval_ms"], **behaviour)
    assert result.violations == []
    for link in np.flatnonzero(rules.timings.is_on_call):
        wait_times_ms, previous_end_ms = [wait.time_ms for wait in result.waits if wait.link == link], -1
        for start_ms, end_ms in list_green_intervals(result.log, link):
            assert end_ms - start_ms == round_up_to_step(rules.timings.min_green_ms[link], rules.step_ms) <= 7000
            assert any(previous_end_ms <= time_ms <= start_ms for time_ms in wait_times_ms)
            previous_end_ms = end_ms


@settings(max_examples=60)
@given(
    plan=realistic_plans(),
    options=RULE_OPTIONS,
    behaviour=BEHAVIOURS,
    boundaries_s=st.lists(st.integers(0, END_MS // 1000), min_size=4, max_size=4, unique=True).map(sorted),
)
def test_off_periods_are_kept_with_safe_handovers(plan, options, behaviour, boundaries_s):
    off_state, red_state = "o" * plan.link_count, "r" * plan.link_count
    periods = [OffPeriod(1000 * boundaries_s[index], 1000 * boundaries_s[index + 1], off_state) for index in (0, 2)]
    rules = replace(build_rules_or_reject(plan, **options), off_periods=tuple(periods))
    # The maximum red is only guaranteed if it leaves time for a hand-over in addition to a round.
    round_ms = max(rules.service_time_ms.max(), rules.late_call_service_time_ms.max()) + options["interval_ms"]
    assume(round_ms + OffSchedule(rules, 0, options["interval_ms"]).lead_ms <= rules.max_red_ms.min())
    result = simulate_randomly(rules, options["interval_ms"], **behaviour)
    assert result.violations == []
    for period in periods:
        assert [state for time_ms, state in result.log if time_ms <= period.begin_ms][-1] == off_state
        assert not [state for time_ms, state in result.log if period.begin_ms < time_ms < period.end_ms]
    # The audit skips changes to and from the off state, but checks them if that state is replaced by all-red.
    red_log = [(time_ms, state.replace(off_state, red_state)) for time_ms, state in result.log]
    assert audit_signals({"S": rules.timings}, {"S": red_log}, [], END_MS, step_ms=1) == []
