import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from parallel_games import UnequalMatchingEnv

from marl_traffic import InputError
from marl_traffic.envs.pettingzoo.adapter import MAX_NEIGHBOURS, PettingZooEnv, _build_ring_neighbours
from marl_traffic.envs.pettingzoo.scenario import load_pettingzoo_scenario


def create_adapter(class_name):
    return PettingZooEnv(load_pettingzoo_scenario(f"pettingzoo:parallel_games:{class_name}"))


def test_spec_pads_unequal_spaces():
    spec = create_adapter("UnequalMatchingEnv").get_spec()
    assert spec["agent_ids"] == ["short", "masked", "late"]
    assert spec["feature_shape"] == (4 + 3,)
    assert spec["action_counts"].tolist() == [2, 4, 3]
    assert (spec["episode_steps"], spec["state_shape"]) == (8, (2,))


def test_agents_join_and_leave_and_optimal_actions_give_optimal_return():
    with create_adapter("UnequalMatchingEnv") as env:
        observations, terminated, truncated = [env.reset(1)], False, False
        while not (terminated or truncated):
            observation, _, terminated, truncated = env.step(observations[-1].features[:, :4].argmax(axis=1))
            observations.append(observation)
    assert (terminated, truncated) == (False, True)
    assert env.metrics() == {"mean_return": UnequalMatchingEnv.OPTIMAL_RETURN, "episode_length": 8}
    active = np.array([observation.active for observation in observations])
    assert active.T.astype(int).tolist() == [[1] * 3 + [0] * 6, [1] * 9, [0] * 2 + [1] * 7]
    assert observations[2].mask.sum(axis=1).tolist() == [2, 3, 2]
    assert observations[4].state.tolist() == pytest.approx([0.5, 2 / 3])


def test_episode_terminates_when_all_agents_do():
    with create_adapter("TerminatingEnv") as env:
        observation, _, terminated, truncated = env.step(env.reset(1).mask.argmax(axis=1))
        assert (terminated, truncated, observation.active.any(), observation.state) == (True, False, False, None)
        env.reset(2)
        with pytest.raises(RuntimeError, match="completed episode"):
            env.metrics()


@given(st.integers(2, 40))
def test_neighbours_are_mutual_distinct_and_bounded(agent_count):
    neighbours = _build_ring_neighbours(agent_count)
    for agent, row in enumerate(neighbours):
        assert len(set(row) - {agent}) == len(row) == min(agent_count - 1, MAX_NEIGHBOURS)
        assert (neighbours[row] == agent).any(axis=1).all()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("parallel_games", "expected pettingzoo:MODULE:CALLABLE"),
        ("absent_module:parallel_env", "ModuleNotFoundError"),
        ("parallel_games:create_continuous_env", "agent 'late'.*Only Discrete"),
        ("parallel_games:NaNRewardEnv", "NaN"),
        ("mpe2.simple_spread_v4:env", "parallel_env"),
        ("math:sqrt", "without arguments"),
    ],
)
def test_invalid_environment_is_rejected_with_cause(name, message):
    with pytest.raises(InputError, match=message):
        load_pettingzoo_scenario(f"pettingzoo:{name}")
