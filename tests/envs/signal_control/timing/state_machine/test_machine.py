"""Exact sequences of states for the maximum red, crossings on call and off periods."""

from dataclasses import replace

import numpy as np
import pytest
from plans import build_rules, create_plan, keep_stage, list_green_intervals, simulate_signal

from marl_traffic.envs.signal_control.timing.resco import build_resco_rules
from marl_traffic.envs.signal_control.timing.state_machine import SignalStateMachine
from marl_traffic.envs.sumo.data_types import OffPeriod

TWO_STAGES = create_plan((30, "Gr"), (3, "yr"), (30, "rG"), (3, "ry"))
# Link 2 is a crossing of 12 m beside link 0, so its clearance is 10 s after a shortened walk.
WITH_CROSSING = create_plan(
    (37, "GrG"), (5, "Grr"), (3, "yrr"), (42, "rGr"), (3, "ryr"), crossing_count=1, crossing_length_m=12
)


def create_arrivals(link_count, times_ms_by_link):
    return lambda now_ms: np.array([now_ms in times_ms_by_link.get(link, ()) for link in range(link_count)])


def request_from(start_ms, target_stage):
    def choose_stage(allowed, stage, now_ms):
        return target_stage if now_ms >= start_ms and allowed[target_stage] else keep_stage(allowed, stage, now_ms)

    return choose_stage


def alternate_stages(allowed, stage, now_ms):
    return 1 - stage if allowed[1 - stage] else stage


def test_green_rests_until_conflicting_demand_reaches_max_red():
    rules = build_rules(TWO_STAGES)
    assert simulate_signal(rules, keep_stage, lambda _: np.array([True, False]), 500_000).log == [(0, "Gr")]
    log = simulate_signal(rules, keep_stage, lambda _: np.array([True, True]), 500_000).log
    assert 105_000 <= log[2][0] <= 120_000


def test_vehicle_detected_only_at_end_of_green_is_served():
    log = simulate_signal(build_rules(TWO_STAGES), request_from(0, 1), create_arrivals(2, {0: [5000]}), 200_000).log
    assert [state for _, state in log][:5] == ["Gr", "yr", "rG", "ry", "Gr"]


def test_uncalled_crossing_stays_red_and_delays_nothing():
    log = simulate_signal(build_rules(WITH_CROSSING), alternate_stages, create_arrivals(3, {}), 200_000).log
    expected_log = simulate_signal(build_rules(TWO_STAGES), alternate_stages, create_arrivals(2, {}), 200_000).log
    assert log == [(time_ms, state + "r") for time_ms, state in expected_log]


def test_recalled_crossing_gets_full_walk_without_call():
    rules = build_rules(WITH_CROSSING, pedestrian_recall=True)
    log = simulate_signal(rules, alternate_stages, create_arrivals(3, {}), 120_000).log
    assert list_green_intervals(log, 2) == [(0, 37_000), (53_000, 90_000)]


def test_call_in_resting_stage_is_served_at_once_and_cleared():
    log = simulate_signal(
        build_rules(WITH_CROSSING), request_from(55_000, 1), create_arrivals(3, {2: [50_000]}), 90_000
    ).log
    assert log == [(0, "Grr"), (50_000, "GrG"), (57_000, "Grr"), (64_000, "yrr"), (67_000, "rGr")]


def test_call_in_other_stage_is_served_within_max_red():
    arrivals = create_arrivals(3, {2: [50_000]})
    log = simulate_signal(build_rules(WITH_CROSSING), request_from(0, 1), arrivals, 400_000).log
    ((start_ms, end_ms),) = list_green_intervals(log, 2)
    assert 155_000 <= start_ms <= 165_000  # the person may have arrived at 45 s
    assert end_ms - start_ms == 7000


def test_first_call_is_served_before_its_stage_ends():
    arrivals = create_arrivals(3, {2: [50_000]})
    log = simulate_signal(build_rules(WITH_CROSSING), request_from(50_000, 1), arrivals, 90_000).log
    assert list_green_intervals(log, 2) == [(50_000, 57_000)]


def test_walks_repeat_in_resting_stage_without_holding_it():
    arrivals = create_arrivals(3, {2: range(0, 100_000, 5000)})
    log = simulate_signal(build_rules(WITH_CROSSING), request_from(35_000, 1), arrivals, 100_000).log
    assert list_green_intervals(log, 2) == [(time_ms, time_ms + 7000) for time_ms in range(0, 40_000, 10_000)]
    assert log[-1] == (47_000, "rGr")


def test_handovers_lie_outside_off_period():
    rules = replace(build_rules(TWO_STAGES), off_periods=(OffPeriod(61_000, 202_000, "Oo"),))
    result = simulate_signal(rules, keep_stage, create_arrivals(2, {1: [100_000]}), 400_000)
    assert result.log == [
        *[(0, "Gr"), (56_000, "yr"), (59_000, "rr"), (61_000, "Oo")],
        *[(202_000, "yy"), (205_000, "rr"), (207_000, "Gr")],
    ]


@pytest.mark.parametrize("rules", [build_rules(TWO_STAGES), build_resco_rules(TWO_STAGES, 1000, 3000)])
def test_only_current_stage_is_allowed_while_off(rules):
    machine = SignalStateMachine(
        ["off", "on"], [replace(rules, off_periods=(OffPeriod(0, 60_000, "Oo"),)), rules], 5000
    )
    for _ in range(2):  # each episode has the whole schedule
        machine.reset(0)
        for now_ms in range(0, 80_000, 5000):
            machine.update_allowed_stages(now_ms, np.zeros((2, 2), bool))
            if 5000 <= now_ms < 60_000:
                assert machine.allowed.tolist() == [[True, False], [True, True]]
                assert machine.stage_since_ms.tolist() == [now_ms, 0]
        assert machine.allowed.all()
        assert [change for change in machine.pop_changes_before(1) if change[1] == "off"] == [(0, "off", "Oo")]


def test_signal_stays_off_between_periods_too_close_for_handovers():
    periods = OffPeriod(4000, 50_000, "Oo"), OffPeriod(60_000, 100_000, "Oo")
    log = simulate_signal(
        replace(build_rules(TWO_STAGES), off_periods=periods), keep_stage, lambda _: False, 101_000
    ).log
    assert log[:2] == [(0, "Oo"), (100_000, "yy")]


def test_machine_without_signals_runs():
    machine = SignalStateMachine([], [], 5000)
    machine.reset(0)
    machine.update_allowed_stages(0, None)
    machine.request(np.zeros(0, int))
    assert machine.pop_changes_before(5000) == []
