import csv

import numpy as np
import pytest

from marl_traffic import InputError
from marl_traffic.config import make_config
from marl_traffic.envs.signal_control.config import EnvConfig
from marl_traffic.envs.signal_control.controller_registry import create_controller
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario
from marl_traffic.evaluation.runner import BASELINES
from marl_traffic.policies.policy import Policy
from marl_traffic.pretraining.__main__ import main
from marl_traffic.pretraining.benchmark import compare_on_test_towns
from marl_traffic.pretraining.learner import GrowingLearner, create_padding_spec
from marl_traffic.pretraining.level import Level
from marl_traffic.pretraining.run import pretrain
from marl_traffic.pretraining.settings import CurriculumSettings
from marl_traffic.pretraining.town_sets import list_selection_towns, list_test_towns, list_training_towns

SHORT_RUN = {"seconds": 60, "episodes": 4, "hidden": 8, "batch_size": 16, "validation_episodes": 1}
PPO_RUN = SHORT_RUN | {"algo": "ippo", "update_size": 16}
CURRICULUM = CurriculumSettings(round_episodes=2, selection_seconds=120, scored_fraction=1)


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pretraining") / "run"
    config = make_config(PPO_RUN, scenario="district:20-21", validations=2, validate_from=0)
    pretrain(config, CURRICULUM, directory)
    return directory


@pytest.fixture(scope="module")
def levels():
    config = EnvConfig(seconds=60, observation="approaches")
    return [Level(name, config, seed=1) for name in ("district:3", "district:7")]


def test_each_town_is_played_once_before_it_is_replayed(run_directory):
    rows = read_rows(run_directory / "episodes.csv")
    assert [row["is_replay"] for row in rows] == ["False", "True", "False", "True"]
    assert {rows[0]["town"], rows[2]["town"]} == {"district:20", "district:21"}
    assert rows[1]["town"] == rows[0]["town"]
    assert all(float(row["delay_ratio"]) > 0 for row in rows)


def test_continued_run_starts_from_the_best_checkpoint_and_keeps_its_best(run_directory, tmp_path):
    scores = [float(row["score"]) for row in read_rows(run_directory / "selection.csv")]
    assert len(scores) == 2
    settings = PPO_RUN | {"episodes": 1, "lr": 0.5, "init": run_directory}
    policy = pretrain(make_config(settings, scenario="district:22"), CURRICULUM, tmp_path / "run")
    initial_score, final_score = (float(row["score"]) for row in read_rows(tmp_path / "run/selection.csv"))
    assert initial_score == min(scores)
    expected_source = run_directory if initial_score < final_score else tmp_path / "run/latest.safetensors"
    np.testing.assert_equal(policy.weights, Policy.load(expected_source).weights)


def test_final_test_compares_with_every_baseline(run_directory):
    (comparison,) = compare_on_test_towns(run_directory, town_count=1, seconds=90, workers=0)
    assert tuple(comparison.baseline_delays_s) == BASELINES
    assert comparison.delay_ratio == pytest.approx(comparison.delay_s / min(comparison.baseline_delays_s.values()))


@pytest.mark.parametrize("settings", [SHORT_RUN | {"updates_per_step": 0.25}, PPO_RUN], ids=["shared-dqn", "ippo"])
def test_adding_tasks_during_training_equals_adding_them_at_the_start(levels, settings):
    config = make_config(settings)
    padding_spec = create_padding_spec(levels[0].spec, entity_count=20, stage_count=6)
    growing, complete = (GrowingLearner(padding_spec, config, None) for _ in range(2))
    initial_weights = complete.get_weights()
    complete.add_tasks([level.spec for level in levels])
    for index, level in enumerate(levels):
        growing.add_tasks([level.spec])
        for learner in growing, complete:
            learner.learn(learner.collect_episode(level, index, episode=index), progress=0.5)
    np.testing.assert_equal(growing.get_weights(), complete.get_weights())
    assert any((values != initial_weights[key]).any() for key, values in growing.get_weights().items())


def test_later_baselines_run_only_while_the_policy_leads(levels):
    level, names = levels[1], ("fixed", "longest-queue")
    scenario = load_scenario(level.name, 60)
    first_s, second_s = (create_controller(name, level.config).run(scenario, 1).trip_metrics.delay_s for name in names)
    assert second_s < first_s
    assert level.measure_best_delay_s(names, stop_below_s=first_s + 1) == first_s
    assert level.measure_best_delay_s(names, stop_below_s=first_s - 0.01) == second_s


def test_deadlock_is_read_from_the_episode_metrics(levels):
    assert [levels[0].has_deadlock({"deadlocks": count}) for count in (0, 2)] == [False, True]


def test_training_selection_and_test_towns_are_disjoint():
    training_names = list_training_towns(make_config("pretraining"))
    held_out_names = [town.name for town in list_selection_towns(1000) + list_test_towns(1000)]
    assert len(set(training_names + held_out_names)) == len(training_names) + 2000
    for name in held_out_names[0], held_out_names[-1], "grid":
        with pytest.raises(InputError, match="only generated towns"):
            list_training_towns(make_config(scenario=name))


@pytest.mark.parametrize(
    ("assignment", "expected_text"),
    [
        ("credit=team", "shared-dqn or ippo"),
        ("observation=compact", "fit any junction"),
        ("scored_fraction=2", "scored_fraction"),
        ("baselines=[longest]", "longest-queue"),
        ("max_movements=1", "every town was skipped"),
    ],
)
def test_invalid_setting_exits_with_2_and_writes_nothing(tmp_path, capsys, assignment, expected_text):
    with pytest.raises(SystemExit, match="2"):
        main(["district:3", "--out", str(tmp_path / "run"), "--set", assignment])
    assert expected_text in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
