"""Settings that change during a run."""

import pytest

from marl_traffic import InputError, train
from marl_traffic.config import make_config
from marl_traffic.training.run_directory import RunDirectory

SETTINGS = {"scenario": "grid:1x1", "seconds": 60, "episodes": 3, "validation_episodes": 0, "workers": 0}
SETTINGS |= {"discount": 0.9, "reward_scale": 0.1, "epsilon": 0.5, "epsilon_end": 1, "compare": False}


def test_schedule_changes_only_its_values_and_only_after_its_episode(tmp_path):
    constant_run = train(**SETTINGS, out=tmp_path / "constant")
    unchanged_run = train(**SETTINGS, schedule={1: {"epsilon": 0.5}}, out=tmp_path / "unchanged")
    assert unchanged_run.policy.get_identity()["digest"] == constant_run.policy.get_identity()["digest"]

    schedule = {2: {"lr": 0.001}, 1: {"epsilon": 0.25}}
    run = train(**SETTINGS, schedule=schedule, out=tmp_path / "changed")
    assert [row["epsilon"] for row in RunDirectory(run.path).read_diagnostics()] == [0.5, 0.25, 0.25]
    assert run.policy.config.schedule == make_config(run.path / "config.yaml").schedule == schedule
    assert train(out=run.path, resume=True, compare=False).config.epsilon == 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schedule": {2: {"hidden": 8}}}, "'hidden' cannot change while shared-dqn trains; these can: lr, "),
        ({"schedule": {2: {"entropy": 0.1}}}, "'entropy' cannot change while shared-dqn trains"),
        ({"schedule": {2: {"lr": 7}}}, "schedule: after 2 episodes: lr: .* less than or equal to 1"),
        ({"schedule": {2: {"epsilon": 0.1}}, "algo": "ippo"}, "on-policy, so it has no epsilon"),
        ({"schedule": {2: {"target_rate": 0.1}}, "algo": "ippo"}, "'target_rate' cannot change while ippo trains"),
        ({"schedule": {0: {"lr": 0.1}}}, "schedule.*greater than or equal to 1"),
    ],
)
def test_invalid_schedule_is_rejected_with_the_cause(settings, message):
    with pytest.raises(InputError, match=message):
        make_config(settings)
