"""Controllers as teachers of the array environment."""

import numpy as np
import pytest
from scenarios import format_program, write_crossroads

from marl_traffic import InputError, make_env
from marl_traffic.envs.signal_control.config import EnvConfig
from marl_traffic.envs.signal_control.controller_registry import create_controller
from marl_traffic.envs.signal_control.env import TrafficEnv
from marl_traffic.envs.signal_control.teachers import BUILT_IN_TEACHERS

UNEQUAL_STAGES = [(30, "GGgrrrGGgrrr"), (3, "yyyrrryyyrrr"), (15, "rrrGGgrrrGGg"), (3, "rrryyyrrryyy")]


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    sumocfg = write_crossroads(tmp_path_factory.mktemp("teachers"), additional=format_program(UNEQUAL_STAGES), end=200)
    return make_env(sumocfg).scenario


def follow_teacher(scenario, **settings):
    """Return the delay of an episode that follows the teacher, and the stage after each step."""
    stages = []
    with TrafficEnv(scenario, EnvConfig(**settings)) as env:
        observation = env.reset(1)
        for _ in range(env.episode_steps):
            actions = env.get_teacher_actions()
            assert observation.mask[0, actions[0]]
            observation, *_ = env.step(actions)
            stages.append(int(observation.stage[0]))
        return env.metrics()["delay_s"], stages


@pytest.mark.parametrize("actions", ["stage", "advance"])
@pytest.mark.parametrize("teacher", BUILT_IN_TEACHERS)
def test_teacher_matches_its_controller(scenario, teacher, actions):
    controller = create_controller(teacher, EnvConfig(actions=actions))
    expected_s = controller.run(scenario, 1).trip_metrics.delay_s
    decision_s = controller.config.decision_s if controller.decide else 1  # SUMO's own controllers act at every step
    delay_s, _ = follow_teacher(scenario, teacher=teacher, actions=actions, decision_s=decision_s)
    assert delay_s == (pytest.approx(expected_s, rel=0.2) if controller.decide is None else expected_s)


@pytest.mark.parametrize("actions", ["stage", "advance", "duration"])
def test_fixed_teacher_shows_the_planned_greens(scenario, actions):
    _, stages = follow_teacher(scenario, teacher="fixed", actions=actions, decision_s=1)
    intervals_s = np.diff(np.flatnonzero(np.diff(stages)))
    assert intervals_s[:4].tolist() == [3 + 15, 3 + 30] * 2


def test_only_fixed_time_teachers_select_green_lengths(scenario):
    assert len(set(follow_teacher(scenario, teacher="webster", actions="duration")[1])) == 2
    with TrafficEnv(scenario, EnvConfig(teacher="prior", actions="duration")) as env:
        env.reset(1)
        assert env.get_teacher_actions() is None


def test_external_teacher_runs_once_per_state_and_restarts_with_each_episode(scenario):
    calls = []

    class CountingTeacher:
        def __init__(self):
            self.call_count = 0

        def __call__(self, traffic):
            self.call_count += 1
            calls.append((self.call_count, traffic.time_s, traffic.passed.shape[0]))
            return traffic.stage

    with TrafficEnv(scenario, EnvConfig(teacher="resolved-by-the-caller"), CountingTeacher) as env:
        for _ in range(2):
            env.reset(1)
            env.get_teacher_actions()
            env.step(env.get_teacher_actions())
            env.get_teacher_actions()
    assert calls == [(1, 0, 1), (2, 5, 1)] * 2


def test_unknown_teacher_is_rejected_with_a_suggestion(scenario):
    with TrafficEnv(scenario, EnvConfig(teacher="max-presure")) as env:
        env.reset(1)
        with pytest.raises(InputError, match=r"Unknown teacher 'max-presure'\. Did you mean 'max-pressure'"):
            env.get_teacher_actions()


def test_teacher_can_be_asked_about_the_final_state(scenario):
    with TrafficEnv(scenario, EnvConfig(teacher="prior", observation="compact")) as env:
        env.reset(1)
        for _ in range(env.episode_steps):
            env.step(env.get_teacher_actions())
        assert env.get_teacher_actions().shape == (1,)
