"""The signal control environment through PettingZoo's interface."""

import numpy as np
from pettingzoo.test import parallel_api_test, parallel_seed_test
from scenarios import TWO_STAGES, format_program, write_crossroads

from marl_traffic import parallel_env

SHORT_GRID = {"scenario": "grid:2x2", "seconds": 120}


def test_passes_pettingzoo_conformance_tests():
    env = parallel_env(**SHORT_GRID)
    parallel_api_test(env)
    env.close()
    parallel_seed_test(lambda: parallel_env(**SHORT_GRID))


def test_time_limit_truncates_and_state_stacks_all_observations():
    env = parallel_env(**SHORT_GRID)
    env.reset(seed=1)
    for _ in range(24):
        observations, _, terminated, truncated, infos = env.step(dict.fromkeys(env.agents, 0))
    assert env.agents == []
    assert all(truncated.values())
    assert not any(terminated.values())
    assert env.state_space.contains(env.state())
    assert (env.state()[1] == observations[env.possible_agents[1]]).all()
    assert infos["c1r1"]["episode_metrics"]["delay_s"] > 0


def test_renders_without_a_display(tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    routes = '<vType id="t" sigma="0" speedDev="0"/><flow id="f" type="t" from="WC" to="CE" end="50" number="20"/>'
    env = parallel_env(
        write_crossroads(tmp_path, routes, additional=format_program(TWO_STAGES)), render_mode="rgb_array"
    )
    env.reset(seed=1)
    empty_image = env.render()
    for _ in range(12):
        env.step({"C": 0})
    is_changed = (env.render() != empty_image).any(axis=2)
    env.close()
    assert (empty_image.dtype, empty_image.shape) == (np.uint8, (640, 640, 3))
    assert is_changed[300:340, :320].sum() == is_changed.sum() > 200  # only the queue on the western approach
