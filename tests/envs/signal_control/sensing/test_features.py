"""The observations, for a queue whose composition is known."""

import numpy as np
import pytest

from marl_traffic.envs.signal_control.observations import Arrivals
from marl_traffic.envs.signal_control.sensing.movement_features import Movements

WEST_MOVEMENTS = slice(9, 12)


def get_queued_counts(features):
    """Return [movement, band] for the western approach, in vehicles."""
    return 3 * features[WEST_MOVEMENTS][:, [name.startswith("queued") for name in Movements.FEATURES]]


def test_lane_sensing_divides_a_queue_among_movements_and_bands(run_queue_scenario):
    features, _ = run_queue_scenario()
    assert get_queued_counts(features[-1]) == pytest.approx(np.tile([2, 4, 0, 0, 0], (3, 1)) / 3)
    features, _ = run_queue_scenario(range_m=20)
    assert get_queued_counts(features[-1]).sum() == pytest.approx(3)


def test_connected_vehicles_report_their_turn(run_queue_scenario):
    features, _ = run_queue_scenario(sensing="connected")
    assert get_queued_counts(features[-1]).sum(axis=1) == pytest.approx([0, 6, 0])


def test_loops_detect_the_first_vehicle_and_count_those_that_pass(run_queue_scenario):
    features, _ = run_queue_scenario((0,) * 6 + (1,) * 3, sensing="loops")
    assert get_queued_counts(features[5]).sum() == pytest.approx(1)
    assert 3 * features[..., Movements.FEATURES.index("passed")].sum() == pytest.approx(6)


def test_arrivals_add_arrival_times_and_heuristic_scores(run_queue_scenario):
    features, _ = run_queue_scenario(observation="arrivals")
    assert features.shape[-1] == len(Arrivals.FEATURES) == 36
    assert features[..., :24] == pytest.approx(run_queue_scenario()[0])
    totals = features[:, WEST_MOVEMENTS].sum(axis=1)
    approaching, standing = (dict(zip(Arrivals.FEATURES, totals[index], strict=True)) for index in (0, -1))
    # At 10 s four vehicles are approaching, 3 s apart, and the first is 4.5 s from the stop line.
    times_s = np.arange(0, 18, 3)
    arrival_counts = np.array([2 * approaching[f"due in {time_s} s"] for time_s in times_s])
    assert (arrival_counts.sum(), arrival_counts @ times_s / 4) == pytest.approx((4, 9), abs=0.6)
    assert [5 * standing[name] for name in ("delay", "near", "due in 0 s")] == pytest.approx([6, 6, 0])
    assert Arrivals.get_prior_weights() @ totals[-1] == pytest.approx([6, 3])


def test_compact_has_stage_time_and_slowness(run_queue_scenario):
    features, _ = run_queue_scenario(observation="compact")
    assert features[-1] == pytest.approx([1, 0, 1, 0, 0.6])


def test_positions_has_occupancy_and_green(run_queue_scenario):
    features, _ = run_queue_scenario(observation="positions")
    occupancy, green = features[-1]
    assert np.argwhere(occupancy).tolist() == [[3, cell] for cell in range(6)]
    assert green[:, 0].tolist() == [1, 0, 1, 0]


def test_sumo_rl_has_lane_densities_and_queues(run_queue_scenario):
    features, _ = run_queue_scenario(observation="sumo-rl")
    density = 6 / (192.8 / 7.5)
    assert features[-1] == pytest.approx([1, 0, 1, 0, 0, 0, density, 0, 0, 0, density])
