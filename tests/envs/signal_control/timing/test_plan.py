"""The cycle of a program, and the detection of phases that switch the signal off."""

import pytest
from plans import create_plan

from marl_traffic.envs.signal_control.timing.plan import Plan
from marl_traffic.envs.sumo.data_types import Connection, Lane, Network, Phase, Program

NETWORK = Network({"lane": Lane("edge", 100, 14, True, ())}, {})


@pytest.mark.parametrize(
    ("kind", "next_indices", "expected_cycle", "has_branches"),
    [
        ("static", [(), (), ()], [0, 1, 2], False),
        ("static", [(2,), (), ()], [0, 2], False),
        ("static", [(), (), (1,)], [1, 2], False),  # phase 0 runs only once
        ("static", [(2, 1), (), ()], [0, 2], False),
        ("static", [(9,), (), ()], [0, 1, 2], False),
        ("actuated", [(2, 1), (0,), ()], [0, 2, 0, 1], True),
        ("actuated", [(), (2, 3), (0,), ()], [0, 1, 2, 0, 1, 3], True),
    ],
)
def test_cycle_follows_next(kind, next_indices, expected_cycle, has_branches):
    # Each phase is identified by its duration.
    phases = tuple(Phase("G", index, index, index, indices) for index, indices in enumerate(next_indices))
    plan = Plan.from_program(Program("0", kind, phases, 0, ((Connection("lane", "lane", ""),),)), NETWORK)
    assert [phase.duration_ms for phase in plan.phases] == expected_cycle
    assert plan.has_branches == has_branches


@pytest.mark.parametrize(
    ("states", "has_off_phase"),
    [
        (["OGr", "yyr", "rrG", "rry"], False),  # one unsignalled turn
        (["oGr", "oyr", "orG", "ory"], False),  # a permanently unsignalled turn
        (["OOr", "yyr", "rrO", "rry"], False),
        (["GGr", "yyr", "rrG", "ooo"], True),
        (["GGr", "yyr", "rrG", "GGo"], True),  # the side street is unsignalled against a green
    ],
)
def test_off_phase_is_one_that_hides_conflicts(states, has_off_phase):
    assert create_plan(*[(10, state) for state in states]).has_off_phase == has_off_phase


def test_red_crossing_does_not_hide_off_phase():
    assert create_plan((10, "GrG"), (10, "rGr"), (10, "oor"), crossing_count=1).has_off_phase
