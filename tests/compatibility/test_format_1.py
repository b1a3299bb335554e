"""Results in format 1 on the `movements` observation still open. The directory `format-1` is never regenerated."""

import shutil
from pathlib import Path

from marl_traffic import evaluate, report, train
from marl_traffic.reports.results.loading import load_results

STORED = Path(__file__).parent / "format-1"


def test_policy_and_export_give_same_delay():
    controllers = [STORED / "sweep/trials/001-seed-0", STORED / "policy.onnx", "fixed"]
    policy, exported, fixed = evaluate("grid:1x1", controllers, seconds=600, seeds=1, workers=0).controllers
    assert policy.delay_s == exported.delay_s < 0.8 * fixed.delay_s


def test_sweep_is_reported_with_runs_and_evaluations(tmp_path):
    test_verdict, sweep_verdict = report(STORED / "sweep", tmp_path / "report.html").verdicts
    assert "shared-dqn, teacher max-pressure and the best baseline" in test_verdict
    assert "Best on the validation seeds" in sweep_verdict
    (group,) = load_results([STORED / "sweep"]).groups.values()
    policy_ids = [replicate.policy_id for entry in group.controllers for replicate in entry.replicates.values()]
    assert sum(policy_id in group.validation_values for policy_id in policy_ids) == 1


def test_checkpoint_is_resumed(tmp_path):
    fractions = []
    run_directory = shutil.copytree(STORED / "stopped", tmp_path / "run")
    train(out=run_directory, resume=True, compare=False, on_progress=lambda fraction, _: fractions.append(fraction))
    assert fractions[1:] == [1]
