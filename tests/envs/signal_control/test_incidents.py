"""Demand scaling, and the stalled vehicle."""

import pytest

from marl_traffic import InputError, evaluate, make_env


def measure_trips(**settings):
    evaluation = evaluate("arterial:1", "fixed", seconds=900, seeds=1, workers=0, **settings)
    return evaluation["fixed"].episodes[0].trip_metrics


def test_demand_scales_and_an_incident_adds_delay_but_no_trip():
    baseline, blocked = measure_trips(demand_scale=2), measure_trips(demand_scale=2, blocked_s=400)
    vehicle_ratios = [measure_trips(demand_scale=scale).vehicles / baseline.vehicles for scale in (0.5, 1)]
    assert vehicle_ratios == pytest.approx([0.25, 0.5], rel=0.15)
    assert blocked.delay_s > 1.05 * baseline.delay_s
    assert blocked.vehicles == baseline.vehicles
    assert blocked.delay_by_class_s.keys() == baseline.delay_by_class_s.keys()


def test_internal_lane_cannot_be_blocked():
    with pytest.raises(InputError, match="no vehicle lane ':c1r1_0_0'"):
        make_env("grid:1x1", seconds=60, blocked_s=10, blocked_lane=":c1r1_0_0")
