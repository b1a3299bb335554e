"""The life cycle of the array environment, in real SUMO."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import psutil
import pytest
from scenarios import write_crossroads

from marl_traffic import InputError, SimulationError, evaluate, make_env

SHORT_GRID = {"scenario": "grid:2x2", "seconds": 120}


@pytest.fixture(scope="module")
def shared_env():
    return make_env(**SHORT_GRID)


@pytest.fixture
def env(shared_env):
    with shared_env:
        yield shared_env


def generate_steps(env, seed):
    """Yield the features and rewards of each step, so that two episodes can be interleaved."""
    env.reset(seed)
    for step in range(env.episode_steps):
        observation, rewards, _, _ = env.step(np.full(len(env.layout.ids), step // 3 % 2))
        yield observation.features.tolist(), rewards.tolist()


def test_two_environments_in_one_process_have_separate_simulations(env):
    other_env = make_env("arterial:2", seconds=120)
    expected = list(zip(list(generate_steps(env, 1)), list(generate_steps(other_env, 2)), strict=True))
    assert list(zip(generate_steps(env, 1), generate_steps(other_env, 2), strict=True)) == expected
    assert list(generate_steps(env, 2)) != [first for first, _ in expected]


def test_metrics_belong_to_the_current_episode(env):
    list(generate_steps(env, 1))
    first_metrics = env.metrics()
    assert first_metrics[env.get_spec()["objective_name"]] > 0
    with pytest.raises(RuntimeError, match="Call reset"):
        env.step(np.zeros(4, int))
    env.reset(2)
    with pytest.raises(RuntimeError, match="has not ended"):
        env.metrics()
    list(generate_steps(env, 1))
    assert env.metrics() == first_metrics


def test_stale_traffic_cannot_read_the_simulation(env):
    env.reset(1)
    traffic = env.traffic
    env.step(np.zeros(4, int))
    with pytest.raises(RuntimeError, match="from time_ms=0 was read at time_ms=5000"):
        traffic.simulator.get_vehicle_ids()
    env.reset(1)
    with pytest.raises(RuntimeError, match="after the episode ended"):
        traffic.simulator.get_vehicle_ids()


def test_traffic_holds_no_reference_to_the_environment():
    env = make_env("grid:1x1", seconds=60)
    observation = env.reset(1)
    traffic, env_reference = env.traffic, weakref.ref(env)
    env.close()
    del env
    gc.collect()
    assert env_reference() is None
    assert traffic.observation is observation


def test_traci_gives_the_same_result_as_libsumo(isolated):
    script = (
        "import marl_traffic as m\n"
        "a, b = (m.evaluate('grid:1x1', 'max-pressure', seconds=60, seeds=1, workers=0, backend=backend)"
        " for backend in ('libsumo', 'traci'))\n"
        "assert a == b, (a, b)"
    )
    subprocess.run([*isolated, sys.executable, "-c", script], check=True)


def test_crash_is_reported_and_leaves_no_process(env):
    with make_env(**SHORT_GRID) as crashing_env:
        env.reset(1)  # occupies libsumo, so that the other simulation runs in a child process
        previous_children = set(psutil.Process().children())
        crashing_env.reset(1)
        (child,) = set(psutil.Process().children()) - previous_children
        child.kill()
        with pytest.raises(SimulationError, match="died"):
            crashing_env.step(np.zeros(4, int))
        assert not child.is_running()
        crashing_env.reset(1)


def test_error_during_an_episode_has_the_message_of_sumo(tmp_path):
    def set_unknown_signal(traffic):
        if traffic.time_s == 50:
            traffic.simulator.run_until([(50_000, "unknown", "G")], 50_000)
        return traffic.stage

    with pytest.raises(SimulationError, match="'unknown' is not known"):
        evaluate(write_crossroads(tmp_path), set_unknown_signal, seeds=2)
    assert all("loky.backend.popen" not in " ".join(child.cmdline()) for child in psutil.Process().children())


@pytest.mark.parametrize("actions", [[0], [0, 0, 0, 9], [0, 0, 0, -1], [0.5] * 4])
def test_malformed_actions_are_rejected(env, actions):
    env.reset(1)
    with pytest.raises(InputError, match="Actions must"):
        env.step(actions)


def test_spec_has_neighbours_and_the_movements_that_connect_them():
    env = make_env("grid:3x2", seconds=60)
    spec, movements = env.get_spec(), env.layout.signals[0].movements
    ids, neighbours = spec["agent_ids"], spec["neighbours"]
    assert {ids[neighbour] for neighbour in neighbours[ids.index("c2r1")]} == {"c1r1", "c3r1", "c2r2"}
    is_incoming, is_outgoing = spec["ports"][0, list(neighbours[0]).index(ids.index("c2r1"))]
    assert [movements[index].source for index in np.flatnonzero(is_incoming)] == ["c2r1-c1r1"] * 3
    assert [movements[index].target for index in np.flatnonzero(is_outgoing)] == ["c1r1-c2r1"] * 3
