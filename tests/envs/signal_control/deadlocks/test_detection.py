"""Detection of deadlocks, and recovery from them, in real SUMO."""

import numpy as np
import pytest
from scenarios import write_crossroads, write_scenario

from marl_traffic.envs.signal_control.config import EnvConfig
from marl_traffic.envs.signal_control.controller_registry import create_controller
from marl_traffic.envs.signal_control.env import TrafficEnv
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario
from marl_traffic.envs.sumo.simulator import Simulator

CORNERS = [(-1, -1), (1, -1), (1, 1), (-1, 1)]


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    """A one-way ring with a signalised entry at each corner, which fills up because every route takes five laps."""
    nodes = edges = flows = ""
    for index, (x, y) in enumerate(CORNERS):
        nodes += f'<node id="c{index}" x="{20 * x}" y="{20 * y}" type="traffic_light"/>'
        nodes += f'<node id="o{index}" x="{60 * x}" y="{60 * y}"/>'
        edges += f'<edge id="ring{index}" from="c{index}" to="c{(index + 1) % 4}"/>'
        edges += f'<edge id="entry{index}" from="o{index}" to="c{index}"/>'
        laps = " ".join(f"ring{(index + offset) % 4}" for offset in range(20))
        flows += f'<flow id="f{index}" end="300" period="5"><route edges="entry{index} {laps}"/></flow>'
    config = '<time-to-teleport value="150"/>'
    return load_scenario(write_scenario(tmp_path_factory.mktemp("ring"), nodes, edges, flows, config=config))


def run_teacher(env, recovers):
    """Return the rewards [time, agent] and entity costs [time, agent, movement] of an episode."""
    env.reset(1)
    if recovers:
        env.enable_recovery()
    steps = [(env.step(env.get_teacher_actions())[1], env.get_entity_costs()) for _ in range(env.episode_steps)]
    return tuple(map(np.array, zip(*steps, strict=True)))


@pytest.mark.parametrize(
    ("controller", "settings"), [("fixed", {}), ("actuated", {}), ("random", {}), ("fixed", {"signals": ()})]
)
def test_lasting_deadlock_counts_once_under_any_controller(ring, controller, settings):
    result = create_controller(controller, EnvConfig(timing="resco", **settings)).run(ring, 1)
    assert (result.deadlocks, result.trip_metrics.teleports) == (1, 0)


def test_deadlock_that_a_teleport_ends_still_counts(ring):
    result = create_controller("random", EnvConfig()).run(ring, 1)
    assert result.trip_metrics.teleports > 0
    assert result.deadlocks > 0


def test_detection_does_not_change_the_simulation(ring, monkeypatch):
    controller = create_controller("random", EnvConfig())
    expected = controller.run(ring, 1).trip_metrics
    monkeypatch.setattr(Simulator, "detect_deadlocks", lambda _: 0)
    assert controller.run(ring, 1).trip_metrics == expected


def test_starved_movement_and_stalled_vehicle_are_no_deadlock(tmp_path):
    scenario = load_scenario(write_crossroads(tmp_path))
    with TrafficEnv(scenario, EnvConfig(timing="resco", blocked_s=300), lambda traffic: traffic.stage) as env:
        run_teacher(env, recovers=True)
        assert (env.traffic.vehicles.waiting_s > 150).sum() > 10
        assert env.metrics()[env.get_spec()["failure_name"]] == 0


def test_recovery_charges_each_deadlock_once_to_the_locked_movements(ring):
    outcomes = {}
    for penalty in (100, 300):
        config = EnvConfig(timing="resco", teacher="random", observation="approaches", deadlock_penalty=penalty)
        with TrafficEnv(ring, config) as env:
            outcomes[penalty] = run_teacher(env, recovers=True)
            metrics = env.metrics()
    extra_rewards, extra_costs = (high - low for low, high in zip(outcomes[100], outcomes[300], strict=True))
    is_charged = extra_rewards.any(axis=1)
    assert is_charged.sum() == metrics["deadlocks"] > 1  # the ring moves again, and fills up again
    assert extra_rewards[is_charged] == pytest.approx(-200, abs=1e-3)
    assert extra_costs.sum(axis=2) == pytest.approx(-extra_rewards, abs=1e-3)
    assert 0 < metrics["delay_s"] < 300


def test_recovery_lasts_one_episode_and_needs_a_penalty(ring):
    with TrafficEnv(ring, EnvConfig(timing="resco", teacher="random", deadlock_penalty=0)) as env:
        expected_rewards, _ = run_teacher(env, recovers=True)
        assert env.metrics()["deadlocks"] == 1
    with TrafficEnv(ring, EnvConfig(timing="resco", teacher="random")) as env:
        assert (run_teacher(env, recovers=True)[0] != expected_rewards).any()
        assert (run_teacher(env, recovers=False)[0] == expected_rewards).all()
