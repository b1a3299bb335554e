"""The transitions of the `safe` timing, and its handling of plans whose round exceeds the maximum red."""

import pytest
from plans import build_rules, create_plan

from marl_traffic.envs.signal_control.timing.rules import UncontrollableSignalError

CROSSING_PLAN = create_plan((20, "GrG"), (8, "Grr"), (3, "yrr"), (20, "rGr"), (3, "ryr"), crossing_count=1)


def create_split_plan(stage_count, green_s, **options):
    """Create a plan with one vehicle link per stage, and a crossing per stage if `crossing_count` is set."""
    phases = []
    for stage in range(stage_count):
        green = "r" * stage + "G" + "r" * (stage_count - stage - 1)
        walks = green[: options.get("crossing_count", 0)]
        phases += [(green_s, green + walks), (3, green.replace("G", "y") + "r" * len(walks))]
    return create_plan(*phases, **options)


def test_protected_turn_clears_before_it_yields():
    plan = create_plan((30, "Ggr"), (4, "ygr"), (4, "rGr"), (3, "ryr"), (2, "rrr"), (20, "rrG"), (3, "rry"))
    assert build_rules(plan).transitions[1, 0].steps == ((0, "ryr"), (3000, "rrr"), (5000, "Ggr"))


def test_oncoming_traffic_stops_with_yielding_turn():
    plan = create_plan((30, "Ggr"), (3, "yyr"), (20, "GrG"), (3, "Gry"))
    assert build_rules(plan).transitions[0, 1].steps[0] == (0, "yyr")


def test_red_amber_is_shown_where_plan_has_it():
    plan = create_plan((20, "Gr"), (3, "yr"), (1, "rr"), (1, "ru"), (20, "rG"), (3, "ry"), (1, "rr"), (1, "ur"))
    assert build_rules(plan).transitions[0, 1].steps == ((0, "yr"), (3000, "rr"), (4000, "ru"), (5000, "rG"))


def test_vehicles_keep_green_while_recalled_crossing_clears():
    transition = build_rules(CROSSING_PLAN, pedestrian_recall=True).transitions[0, 1]
    assert transition.steps == ((0, "Grr"), (8000, "yrr"), (11_000, "rGr"))


def test_crossing_on_call_does_not_lengthen_transition():
    rules = build_rules(CROSSING_PLAN)
    assert rules.states == ("GrG", "rGr")
    assert rules.transitions[0, 1].steps == ((0, "yrr"), (3000, "rGr"))


def test_crossings_fall_back_to_recall_if_called_round_is_too_long():
    rules = build_rules(create_split_plan(4, green_s=15, crossing_count=4, crossing_length_m=36))
    assert not rules.timings.is_on_call.any()
    assert "on recall" in rules.timings.notes[0]


def test_replaced_max_red_is_raised_to_duration_of_round():
    timings = build_rules(create_split_plan(20, green_s=1000)).timings
    assert set(timings.max_red_ms.tolist()) == {160_000}  # 19 stages of 8 s, a yellow and a decision interval
    assert "raised to 160 s" in timings.notes[-1]


def test_round_beyond_max_red_is_rejected_with_remedy():
    plan = create_split_plan(6, green_s=10)
    with pytest.raises(UncontrollableSignalError, match=r"needs 153 s .* every 30 s.* reduce decision_s"):
        build_rules(plan, interval_ms=30_000)
    assert len(build_rules(plan, interval_ms=20_000).states) == 6
