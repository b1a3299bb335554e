"""The rewards, for traffic whose composition is known."""

import numpy as np
import pytest
from scenarios import TWO_STAGES, format_program, write_crossroads

from marl_traffic import InputError, make_env

WEST_MOVEMENTS = slice(9, 12)


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        ("time-loss", -6),
        ("delay", -6),
        ("queue", -6),
        ("pressure", -6),
        ("waiting", -6),
        ("throughput", 0),
        ({"delay": 2, "queue": 0.5}, -15),
    ],
)
def test_reward_for_a_standing_queue(run_queue_scenario, reward, expected):
    _, rewards = run_queue_scenario(reward=reward)
    assert rewards[-1] == pytest.approx(expected)


def test_time_loss_includes_a_stop_between_decisions_and_sums_to_that_of_sumo(tmp_path):
    routes = '<vType id="t" sigma="0" speedDev="0" accel="2.2"/><trip id="a" type="t" depart="0" from="WC" to="CE"/>'
    sumocfg, lost_s = write_crossroads(tmp_path, routes, additional=format_program(TWO_STAGES)), {}
    for reward in "time-loss", "delay":
        with make_env(sumocfg, timing="resco", seconds=60, reward=reward) as env:
            env.reset(1)
            lost_s[reward] = -10 * sum(env.step(np.array([stage]))[1].item() for stage in (0, 0, 1, 1, 1, 1))
    assert lost_s["time-loss"] == pytest.approx(env.metrics()["delay_s"], abs=1)
    assert lost_s["delay"] != pytest.approx(env.metrics()["delay_s"], abs=1)


def test_throughput_counts_each_vehicle_once(run_queue_scenario):
    _, rewards = run_queue_scenario((0,) * 6 + (1,) * 4, reward="throughput")
    assert rewards.sum() == pytest.approx(6)


def test_vehicles_that_cannot_be_inserted_are_charged_to_their_movements(tmp_path):
    routes = '<flow id="f" from="WC" to="CE" end="100" period="1"/>'
    sumocfg = write_crossroads(tmp_path, routes, additional=format_program(TWO_STAGES))
    with make_env(sumocfg, timing="resco", observation="arrivals") as env:
        env.reset(1)
        for _ in range(20):
            _, (reward,), _, _ = env.step(np.array([0]))
        costs = env.get_entity_costs()
        assert env.traffic.pending_counts[0] > 20
    assert (-reward, costs.sum(), costs[0, WEST_MOVEMENTS].sum()) == pytest.approx((100, 100, 100))


def test_waiting_at_a_neighbour_is_observed_and_charged():
    settings = {"timing": "resco", "observation": "compact-waiting", "reward": "area-waiting"}
    with make_env("arterial:3", seconds=300, **settings) as env:
        env.reset(1)
        for _ in range(20):  # only the middle signal stops the arterial
            observation, rewards, _, _ = env.step(np.array([0, 2, 0]))
        traffic, vehicles = env.traffic, env.traffic.vehicles
        waiting_s = traffic.per_agent(vehicles.waiting_s) / traffic.per_agent(np.ones(len(vehicles.ids)))
    assert rewards == pytest.approx([-waiting_s[:2].mean(), -waiting_s.mean(), -waiting_s[1:].mean()])
    assert (observation.features[1, -2:] > 1).all()
    assert (observation.features[0, -2:] < 0.1).all()


def test_invalid_reward_is_named_in_the_error(run_queue_scenario, tmp_path, monkeypatch):
    (tmp_path / "wrong_shape.py").write_text("def compute_reward(traffic):\n    return [0] * 7\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"'wrong_shape:compute_reward' must return the shape \(1,\)"):
        run_queue_scenario(reward="wrong_shape:compute_reward")
    with pytest.raises(InputError, match="Did you mean 'queue'"):
        run_queue_scenario(reward="queues")
