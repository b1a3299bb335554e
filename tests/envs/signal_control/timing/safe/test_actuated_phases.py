"""The phases of the `actuated` baseline at signals with crossings on call or placeholder times."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from plan_strategies import realistic_plans
from plans import create_log, create_plan

from marl_traffic.envs.signal_control.timing.audit import audit_signals
from marl_traffic.envs.signal_control.timing.link_timings import derive_link_timings
from marl_traffic.envs.signal_control.timing.safe.actuated_phases import build_actuated_phases
from marl_traffic.envs.signal_control.timing.stages import extract_stages

CROSSING_PLAN = create_plan((37, "GrG"), (5, "Grr"), (3, "yrr"), (42, "rGr"), (3, "ryr"), crossing_count=1)


def list_phases(plan, has_pedestrians):
    phases = build_actuated_phases(derive_link_timings(plan), 1000, 50_000, has_pedestrians)
    return [(phase.state, phase.min_ms / 1000, phase.max_ms / 1000) for phase in phases]


def test_crossings_bind_no_green_without_pedestrians():
    assert list_phases(CROSSING_PLAN, False) == [("Grr", 5, 50), ("yrr", 3, 3), ("rGr", 5, 50), ("ryr", 3, 3)]


def test_walk_is_short_and_vehicle_green_extends_after_it():
    assert list_phases(CROSSING_PLAN, True)[:3] == [("GrG", 7, 7), ("Grr", 5, 43), ("yrr", 3, 3)]


def test_pedestrian_stage_is_skipped_without_pedestrians():
    plan = create_plan((40, "Gr"), (3, "yr"), (10, "rG"), (5, "rr"), crossing_count=1)
    assert [state for state, _, _ in list_phases(plan, False)] == ["Gr"]


def test_placeholder_greens_stay_within_max_red():
    plan = create_plan((1_000_000, "Gr"), (1_000_000, "rG"))
    assert list_phases(plan, False) == [("Gr", 5, 107), ("yr", 4, 4), ("rG", 5, 107), ("ry", 4, 4)]


@settings(max_examples=60)
@given(plan=realistic_plans(), has_pedestrians=st.booleans(), seed=st.integers(0, 2**16))
def test_any_extensions_pass_audit(plan, has_pedestrians, seed):
    timings, generator = derive_link_timings(plan), np.random.default_rng(seed)
    if extract_stages(plan):
        phases = build_actuated_phases(timings, 500, 50_000, has_pedestrians) * 4
        log, end_ms = create_log([(generator.choice([p.min_ms, p.max_ms]) / 1000, p.state) for p in phases])
        assert audit_signals({"S": timings}, {"S": log}, [], end_ms, step_ms=1) == []
