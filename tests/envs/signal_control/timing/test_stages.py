"""Which phases become stages, under the `safe` and `resco` timings."""

from plans import create_plan

from marl_traffic.envs.signal_control.timing.resco import build_resco_rules
from marl_traffic.envs.signal_control.timing.stages import compute_tour, extract_stages

# The links are a through movement, the left turn across it, and a side street.
LAGGING_LEFT = create_plan(
    (30, "Ggr"), (4, "ygr"), (1, "rgr"), (4, "rGr"), (3, "ryr"), (2, "rrr"), (20, "rrG"), (3, "rry"), (9, "rrr")
)


def list_stage_states(plan):
    return [stage.state for stage in extract_stages(plan)]


def test_short_protected_turn_is_stage_and_clearances_are_not():
    assert list_stage_states(LAGGING_LEFT) == ["Ggr", "rGr", "rrG"]


def test_repeated_and_partial_phases_merge():
    plan = create_plan(
        *[(2, "GGrr"), (20, "GGrr"), (3, "yGrr"), (6, "rGrr"), (3, "ryrr"), (2, "rrrr"), (1, "rrur")],
        *[(10, "rrGG"), (12, "rrGr"), (3, "rryr"), (9, "GGrr")],
        crossing_count=1,
    )
    assert list_stage_states(plan) == ["GGrr", "rrGG"]


def test_link_that_is_green_only_during_yellow_gets_stage():
    assert "rrG" in list_stage_states(create_plan((30, "Grr"), (4, "yrG"), (3, "rry"), (30, "rGr"), (3, "ryr")))


def test_tour_skips_stage_whose_links_others_serve():
    stages = extract_stages(LAGGING_LEFT)
    assert compute_tour(stages, visit_all_stages=False) == (2, 2, 0)
    assert compute_tour(stages, visit_all_stages=True) == (1, 2, 0)


def test_resco_takes_every_green_phase_with_fixed_yellow():
    rules = build_resco_rules(LAGGING_LEFT, step_ms=1000, yellow_ms=3000)
    assert rules.states == ("Ggr", "rgr", "rGr", "rrG")
    assert rules.transitions[0, 3].steps == ((0, "yyr"), (3000, "rrG"))


def test_resco_shows_walks_without_call():
    plan = create_plan((30, "GrG"), (3, "yrr"), (30, "rGr"), (3, "ryr"), crossing_count=1)
    assert build_resco_rules(plan, step_ms=1000, yellow_ms=3000).transitions[1, 0].steps[-1] == (3000, "GrG")
