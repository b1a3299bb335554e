"""The audit detects an injected violation of each rule, and accepts the plan itself."""

import pytest
from plans import create_log, create_plan

from marl_traffic.envs.signal_control.timing.audit import audit_signals
from marl_traffic.envs.signal_control.timing.link_timings import derive_link_timings
from marl_traffic.envs.sumo.data_types import WaitRecord

# The links are a through movement, the left turn across it, a side street, and a crossing over the first two.
# The crossing's clearance is 7 s in the plan, and 10 s at walking speed.
PHASES = [(30, "Ggrr"), (3, "ygrr"), (6, "rGrr"), (3, "ryrr"), (2, "rrrr"), (20, "rrGG"), (3, "rryr"), (4, "rrrr")]
PLAN = create_plan(*PHASES, crossing_count=1, crossing_length_m=12)


def create_waits(link, start_s, end_s=300):
    return [WaitRecord("S", link, time_s * 1000) for time_s in range(start_s, end_s)]


def find_violated_rules(phases, waits=(), step_ms=1000, plan=PLAN, pedestrian_recall=False):
    log, end_ms = create_log(phases)
    timings = derive_link_timings(plan, pedestrian_recall)
    return {violation.rule for violation in audit_signals({"S": timings}, {"S": log}, waits, end_ms, step_ms)}


@pytest.mark.parametrize("pedestrian_recall", [False, True])
def test_plan_passes(pedestrian_recall):
    assert not find_violated_rules(PHASES * 3, [WaitRecord("S", 2, 0)], pedestrian_recall=pedestrian_recall)


@pytest.mark.parametrize(
    ("rule", "phases"),
    [
        ("conflict", [(30, "GgGr")]),
        ("conflict", [(30, "GGrr")]),
        ("yellow", [(30, "Ggrr"), (9, "rrrr")]),
        ("yellow", [(30, "Ggrr"), (2, "yyrr"), (9, "rrrr")]),
        ("clearance", [(30, "Ggrr"), (3, "yyrr"), (1, "rrrr"), (20, "rrGG")]),
        ("clearance", [(30, "Ggrr"), (3, "yGrr"), (9, "rGrr")]),
        ("clearance", [(20, "rrGG"), (3, "rryG"), (4, "rrrG"), (6, "rrrr"), (20, "Ggrr")]),
        ("protected turn", [(6, "rGrr"), (30, "Ggrr")]),
        ("protected turn", [(6, "rGrr"), (3, "ryrr"), (30, "Ggrr")]),
        ("yellow trap", [(30, "Ggrr"), (3, "Gyrr"), (9, "Grrr")]),
        ("minimum green", [(9, "rrrr"), (4, "Ggrr"), (3, "yyrr"), (9, "rrrr")]),
    ],
)
def test_injected_violation_is_detected(rule, phases):
    assert find_violated_rules(phases) == {rule}


@pytest.mark.parametrize(
    ("walk_s", "clearance_s", "pedestrian_recall", "expected_rules"),
    [
        (7, 10, False, set()),
        (6, 10, False, {"minimum green"}),
        (7, 9, False, {"clearance"}),
        (19, 7, False, {"clearance"}),
        (20, 7, False, set()),
        (20, 6, False, {"clearance"}),
        (19, 10, True, {"minimum green"}),
    ],
)
def test_walk_duration_sets_required_clearance(walk_s, clearance_s, pedestrian_recall, expected_rules):
    phases = [(9, "rrrr"), (walk_s, "rrrG"), (clearance_s, "rrrr"), (9, "Ggrr")]
    assert find_violated_rules(phases, pedestrian_recall=pedestrian_recall) == expected_rules


def test_walk_of_adaptive_plan_may_last_its_min_dur():
    plan = create_plan((37, "rG", 5, 50), (5, "rr"), (30, "Gr"), (3, "yr"), crossing_count=1, is_adaptive=True)
    assert not find_violated_rules([(5, "rG"), (5, "rr"), (30, "Gr"), (3, "yr")] * 2, plan=plan)


@pytest.mark.parametrize("link", [2, 3], ids=["vehicle", "person"])
def test_max_red_counts_from_first_wait(link):
    assert not find_violated_rules([(300, "Ggrr")])
    assert not find_violated_rules([(300, "Ggrr")], create_waits(link, 180))
    assert find_violated_rules([(300, "Ggrr")], create_waits(link, 179)) == {"maximum red"}


def test_crossing_that_stays_red_in_its_stage_violates_max_red():
    assert find_violated_rules([(300, "rrGr")], create_waits(3, 10)) == {"maximum red"}


def test_person_who_soon_takes_another_crossing_has_made_no_call():
    assert not find_violated_rules([(300, "Ggrr")], create_waits(3, 10, 14) + create_waits(3, 200))
    assert find_violated_rules([(300, "Ggrr")], create_waits(3, 10, 50)) == {"maximum red"}


@pytest.mark.parametrize(
    ("yellow_s", "step_ms", "is_violation"), [(2.8, 400, False), (2.4, 400, True), (2.8, 200, True)]
)
def test_only_rounding_to_steps_is_tolerated(yellow_s, step_ms, is_violation):
    phases = [(30, "Ggrr"), (yellow_s, "yyrr"), (8, "rrrr")]
    assert bool(find_violated_rules(phases, step_ms=step_ms)) == is_violation


def test_off_states_are_skipped_and_rest_is_audited():
    phases = [(100, "Ggrr"), (500, "Oooo"), (100, "Ggrr")]
    assert not find_violated_rules(phases, [WaitRecord("S", 2, 0), WaitRecord("S", 2, 300_000)])
    assert find_violated_rules([*phases, (9, "rrrr")]) == {"yellow"}
