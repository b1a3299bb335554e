"""Results stored by release 0.3.0 give the values that they gave then. `freeze_release.py` wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from freeze_release import (
    SCENARIO,
    SMALL_RUN,
    TEST_SECONDS,
    compute_exported_scores,
    measure_delay,
    sum_arrivals_features,
)

from marl_traffic import Policy, evaluate, report, sweep, train
from marl_traffic.policies.policy import get_pretrained_file

RELEASE = Path(__file__).parent / "release-0.3.0"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_run_gives_same_delay_and_scores(name):
    run_directory = RELEASE / "runs" / name
    assert measure_delay(run_directory) == pytest.approx(EXPECTED["runs"][name])
    assert compute_exported_scores(run_directory) == pytest.approx(EXPECTED["scores"][name], abs=1e-4)


@pytest.mark.parametrize("name", EXPECTED["exports"])
def test_export_gives_same_delay(name):
    assert measure_delay(RELEASE / "exports" / f"{name}.onnx") == pytest.approx(EXPECTED["exports"][name])


@pytest.mark.parametrize("case", EXPECTED["heuristic"], ids=lambda case: case["scenario"])
def test_heuristic_and_arrivals_features_are_unchanged(case, monkeypatch):
    monkeypatch.chdir(RELEASE)
    settings = case["settings"] | {"deadlock_guard": False}
    for name, controller in {"prior": "prior", "pretrained": get_pretrained_file("0.3.0")}.items():
        assert measure_delay(controller, case["scenario"], **settings) == pytest.approx(case[name])
    assert sum_arrivals_features(case["scenario"], **settings) == pytest.approx(case["features"], rel=1e-5)


def resume_copy(name, directory):
    """Resume a copy of an interrupted run, check that it did not restart, and return its policy."""
    run_directory, fractions = shutil.copytree(RELEASE / "interrupted" / name, directory / name), []
    train(out=run_directory, resume=True, compare=False, on_progress=lambda fraction, _: fractions.append(fraction))
    assert min(filter(None, fractions)) > 0.6
    return Policy.load(run_directory)


@pytest.mark.parametrize("name", ["shared-dqn", "qmix", "maddpg", "prioritised", "sarsa"])
def test_interrupted_run_ends_with_same_weights(name, tmp_path):
    policy, expected = resume_copy(name, tmp_path), Policy.load(RELEASE / "interrupted" / f"{name}.safetensors")
    assert policy.weights.keys() == expected.weights.keys()
    for key, weights in policy.weights.items():
        np.testing.assert_allclose(weights, expected.weights[key], atol=1e-4, err_msg=key)
    assert measure_delay(policy) == pytest.approx(EXPECTED["interrupted"][name])


def test_interrupted_run_with_default_settings_completes(tmp_path):
    # The weights differ, because the advantage-learning term (`gap`) of the loss has been corrected since.
    assert measure_delay(resume_copy("default", tmp_path)) == pytest.approx(EXPECTED["interrupted"]["default"], rel=0.2)


def test_policy_and_export_run_where_crossing_times_changed():
    controllers = [RELEASE / "crossings/run", RELEASE / "crossings/policy.onnx", "fixed"]
    policy, exported, fixed = evaluate("town:1", controllers, seconds=TEST_SECONDS, seeds=1, workers=0).controllers
    for result in policy, exported:
        assert result.delay_s < 1.25 * fixed.delay_s  # after two short episodes, release 0.3.0 had 1.03 times
        assert not result.violations


@pytest.mark.usefixtures("ray_running")
def test_sweep_is_evaluated_and_resumed(tmp_path):
    directory = shutil.copytree(RELEASE / "sweep", tmp_path / "sweep")
    for trial, delay_s in EXPECTED["sweep"].items():
        assert measure_delay(directory / "trials" / trial) == pytest.approx(delay_s)
    stored = json.loads((directory / "sweep.json").read_text())
    sweep_file = {"space": {"algo": ["shared-dqn", "vdn"]}, "seeds": 1, "test_seeds": 1}
    best_config = sweep(sweep_file, scenario=SCENARIO, out=directory, resume=True, **SMALL_RUN).best
    assert json.loads((directory / "sweep.json").read_text())["configurations"] == stored["configurations"]
    assert train(config=best_config, out=tmp_path / "best", compare=False).config.hidden == SMALL_RUN["hidden"]


def test_all_results_are_reported(tmp_path):
    verdicts = "\n".join(report(RELEASE, tmp_path / "report.html").verdicts)
    for text in "grid:2x1", "town:1", "Sweep sweep", "Robustness stress", "6 runs":
        assert text in verdicts
