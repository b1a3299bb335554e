"""Teachers that are stored policies or the user's code, and teachers that cannot act."""

import sys
from pathlib import Path

import numpy as np
import pytest

from marl_traffic import InputError, evaluate, train
from marl_traffic.cli import main
from marl_traffic.config import make_config
from marl_traffic.policies.policy import get_pretrained_file
from marl_traffic.training.setup.inputs import JobInputs
from marl_traffic.training.setup.job import TrainingJob

RELEASE = Path(__file__).parents[3] / "compatibility/release-0.3.0"
TEACHER = get_pretrained_file("0.3.0")
SHORT_RUN = {"scenario": "grid:2x1", "seconds": 100, "hidden": 8, "validation_episodes": 0, "workers": 0}


def create_job(**settings):
    return TrainingJob.create(make_config(SHORT_RUN | settings), JobInputs())


def test_policy_teaches_as_it_acts_whatever_the_learner_senses():
    (env,) = create_job(teacher=TEACHER, sensing="loops", dead_detectors=0.5, observation="compact").create_envs()
    with env:
        env.reset(1)
        while not env.step(env.get_teacher_actions())[-1]:
            pass
    (expected,) = evaluate("grid:2x1", TEACHER, seconds=100, seeds=1, workers=0).controllers
    assert env.metrics()["delay_s"] == expected.delay_s


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["grid:2x1", "--teacher", "pretraind"], "Did you mean 'pretrained'"),
        (["grid:2x1", "--teacher", "runs/missing"], "there is no policy here"),
        (["grid:2x1", "--teacher", str(RELEASE / "exports/raw.onnx")], "is an export"),
        (["grid:2x1", "--teacher", str(RELEASE / "runs/duration")], "trained with actions=duration"),
        (["grid:1x1", "--teacher", str(RELEASE / "runs/idqn")], "is tied to the signals"),
        (["grid:2x1", "--teacher", "prior", "--set", "actions=duration"], "cannot select a green length"),
        (["pettingzoo:parallel_games:UnequalMatchingEnv", "--teacher", "max-pressure"], "only to signal control"),
    ],
)
def test_unusable_teacher_exits_with_2(arguments, message, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", *arguments, "--out", str(tmp_path / "run")])
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_run_with_a_policy_teacher_resumes_exactly(tmp_path):
    def interrupt_in_guided_episode(fraction, _):
        if fraction > 0.6:
            raise KeyboardInterrupt

    settings = SHORT_RUN | {"algo": "mappo", "teacher": TEACHER, "episodes": 3, "guided_episodes": 2, "fragment": 4}
    settings |= {"update_size": 16, "epochs": 1, "discount": 0.9, "reward_scale": 0.1, "compare": False}
    expected = train(out=tmp_path / "whole", **settings).policy
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path / "resumed", on_progress=interrupt_in_guided_episode, **settings)
    resumed = train(out=tmp_path / "resumed", resume=True, compare=False).policy
    np.testing.assert_equal(resumed.weights, expected.weights)
    assert resumed.label == "mappo, teacher pretrained-0.3.0"


def test_custom_teacher_is_imported_only_where_the_user_names_it(tmp_path, monkeypatch):
    (tmp_path / "own_teacher.py").write_text("def keep_stage(traffic):\n    return traffic.stage\n")
    monkeypatch.syspath_prepend(tmp_path)
    run = train(out=tmp_path / "run", teacher="own_teacher:keep_stage", episodes=1, compare=False, **SHORT_RUN)
    (tmp_path / "own_teacher.py").write_text("raise AssertionError\n")
    monkeypatch.delitem(sys.modules, "own_teacher")
    (result,) = evaluate("grid:2x1", run.path, seconds=30, seeds=1, workers=0).controllers
    assert result.label.endswith(", teacher own_teacher:keep_stage")
    with pytest.raises(InputError, match="add --set teacher=own_teacher:keep_stage"):
        train(out=run.path, resume=True)


def test_fine_tuning_uses_a_teacher_only_if_the_user_names_one():
    assert create_job(init=TEACHER, hidden=48, validation_episodes=1).config.guided_episodes == 0
    assert create_job(init=TEACHER, hidden=48, validation_episodes=1, teacher="fixed").config.guided_episodes > 0
