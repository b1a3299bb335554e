"""The times of each link, against values derived from the plans in the tests."""

from dataclasses import replace

import pytest
from plans import create_plan

from marl_traffic.envs.signal_control.timing.link_timings import derive_link_timings


def create_crossing_plan(walk_s=37, clearance_s=5, **options):
    """Create two stages, the first with a crossing whose clearance also includes a yellow of 3 s."""
    phases = (walk_s, "GrG"), (clearance_s, "Grr"), (3, "yrr"), (20, "rGr"), (3, "ryr")
    return create_plan(*phases, crossing_count=1, **options)


def test_times_come_from_plan():
    # The links are a through movement, the left turn across it, and a side street.
    phases = (
        (30, "Ggr"),
        (4, "ygr"),
        (1, "rgr"),
        (4, "rGr"),
        (3, "ryr"),
        (2, "rrr"),
        (20, "rrG"),
        (3, "rry"),
        (9, "rrr"),
    )
    timings = derive_link_timings(create_plan(*phases))
    assert timings.yellow_ms.tolist() == [4000, 3000, 3000]
    assert timings.clearance_ms.tolist() == [1000, 2000, 6000]  # the last is 9 s in the plan
    assert timings.min_green_ms.tolist() == [5000, 5000, 5000]
    assert timings.max_red_ms.tolist() == [120_000] * 3
    assert not timings.is_adjusted


def test_short_greens_long_reds_and_recalled_walks_are_kept():
    plan = create_plan((150, "Grr"), (3, "yrr"), (3, "rGG"), (3, "ryG"), (6, "rrG"), (11, "rrr"), crossing_count=1)
    timings = derive_link_timings(plan, pedestrian_recall=True)
    assert timings.min_green_ms.tolist() == [5000, 3000, 12_000]
    assert timings.max_red_ms.tolist() == [120_000, 170_000, 164_000]
    assert timings.yellow_ms[2] == 0
    assert timings.clearance_ms[2] == 11_000
    assert not timings.is_adjusted


@pytest.mark.parametrize(("speed", "yellow_ms"), [(5, 3000), (22, 5000)])
def test_plan_without_yellow_gets_kinematic_yellow(speed, yellow_ms):
    assert derive_link_timings(create_plan((30, "Gr"), (30, "rG"), speed=speed)).yellow_ms.tolist() == [yellow_ms] * 2


@pytest.mark.parametrize(
    ("plan_walk_s", "length_m", "walk_s", "clearance_s"),
    [(37, 6, 7, 8), (37, 18, 7, 15), (37, 18.1, 7, 16), (7, 18, 7, 8), (4, 18, 4, 8)],
)
def test_shortened_walk_gets_clearance_for_crossing_length(plan_walk_s, length_m, walk_s, clearance_s):
    timings = derive_link_timings(create_crossing_plan(plan_walk_s, crossing_length_m=length_m))
    assert timings.is_on_call.tolist() == [False, False, True]
    assert (timings.min_green_ms[2], timings.clearance_ms[2]) == (walk_s * 1000, clearance_s * 1000)


def test_pedestrian_link_without_crossing_lane_is_not_on_call():
    timings = derive_link_timings(create_crossing_plan(crossing_length_m=0))
    assert not timings.is_on_call.any()
    assert timings.min_green_ms[2] == 37_000


def test_permanently_green_crossing_is_not_on_call():
    assert not derive_link_timings(create_plan((30, "GrG"), (30, "rGG"), crossing_count=1)).is_on_call.any()


@pytest.mark.parametrize(("green_s", "max_red_s"), [(297, 300), (298, 120), (1_000_000, 120)])
def test_red_of_plan_counts_up_to_bound(green_s, max_red_s):
    timings = derive_link_timings(create_plan((green_s, "Gr"), (3, "yr"), (30, "rG"), (3, "ry")))
    assert timings.max_red_ms.tolist() == [120_000, max_red_s * 1000]
    assert bool(timings.notes) == (max_red_s == 120)


def test_placeholder_yellow_is_replaced_and_invalidates_reds():
    timings = derive_link_timings(create_plan((100, "Gr"), (100, "yr"), (100, "rG"), (15, "ry")))
    assert timings.yellow_ms.tolist() == [4000, 15_000]
    assert timings.max_red_ms.tolist() == [120_000, 120_000]
    assert timings.notes == (
        "Yellows of up to 100 s in its plan are treated as placeholders, and limited to 4 s.",
        "Reds of up to 200 s in its plan are treated as placeholders, and limited to 120 s.",
    )


def test_placeholder_red_amber_is_replaced():
    timings = derive_link_timings(create_plan((20, "Gr"), (3, "yr"), (50, "ru"), (20, "rG"), (3, "ry"), (2, "ur")))
    assert timings.red_amber_ms.tolist() == [2000, 1000]
    assert "Red-ambers of up to 50 s" in timings.notes[0]


@pytest.mark.parametrize("pedestrian_recall", [False, True])
def test_placeholder_walk_and_clearance_are_replaced(pedestrian_recall):
    timings = derive_link_timings(create_crossing_plan(10_000, 100, crossing_length_m=12), pedestrian_recall)
    assert (timings.min_green_ms[2], timings.clearance_ms[2]) == (7000, 10_000)
    assert [note.split()[0] for note in timings.notes] == ["Reds", "Clearances", "Walks"]


def test_adaptive_phase_lasts_at_least_min_dur():
    plan = create_plan((30, "Gr"), (1, "yr", 3, 3), (1, "rr", 2, 4), (2, "rG", 6, 20), (3, "ry"), is_adaptive=True)
    timings = derive_link_timings(plan)
    assert (timings.yellow_ms[0], timings.clearance_ms[0], timings.min_green_ms[1]) == (3000, 2000, 5000)
    # SUMO ignores minDur in a static program.
    timings = derive_link_timings(replace(plan, is_adaptive=False))
    assert (timings.yellow_ms[0], timings.clearance_ms[0], timings.min_green_ms[1]) == (1000, 1000, 2000)
