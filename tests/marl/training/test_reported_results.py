"""The label, the deadlock rate and the diagnostics of one `mappo` run, in every output that shows them."""

import contextlib
import io
import json
import shutil
from pathlib import Path

import pandas
import pytest

from marl_traffic import InputError, evaluate, export, report, train
from marl_traffic.cli import main
from marl_traffic.config import make_config
from marl_traffic.evaluation.deadlocks import compute_deadlock_rate, format_deadlock_rate
from marl_traffic.training.dashboards.curves import compute_curve_points
from marl_traffic.training.run_directory import RunDirectory
from marl_traffic.training.setup.inputs import JobInputs
from marl_traffic.training.setup.job import TrainingJob
from marl_traffic.training.setup.resources import choose_worker_count

RELEASE = Path(__file__).parents[2] / "compatibility/release-0.3.0"
LABEL = "mappo, teacher prior"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The run directory, and what `marl train` printed."""
    run_directory, output = tmp_path_factory.mktemp("run"), io.StringIO()
    arguments = "grid:2x1 --algo mappo --teacher prior --seconds 60 --episodes 3 --workers 0"
    settings = "guided_episodes=1 validation_episodes=1 update_size=16 fragment=6 hidden=8"
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        monkeypatch.setattr("marl_traffic.evaluation.runner._DEFAULT_SEED_COUNT", 2)
        main(["train", *arguments.split(), *(f"--set={item}" for item in settings.split()), f"--out={run_directory}"])
    return run_directory, output.getvalue()


def test_terminal_and_records_have_label_and_deadlock_rate(trained):
    run_directory, output = trained
    assert f"{run_directory} [{LABEL}]" in output
    assert "Deadlocks" in output
    assert "episode 1/3, delay" in output
    assert "deadlocks in 0% of" in output
    record = json.loads((run_directory / "run.json").read_text())
    assert (record["label"], record["policy"]["validation_deadlock_rate"]) == (LABEL, 0)
    policy, *baselines = json.loads((run_directory / "evaluation.json").read_text())["controllers"]
    assert (policy["label"], policy["deadlock_rate"]) == (LABEL, 0)
    assert "prior" in [baseline["name"] for baseline in baselines]


def test_tensorboard_and_stored_curves_have_the_same_diagnostics(trained):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    directory = RunDirectory(trained[0])
    events = EventAccumulator(str(directory.path / "tensorboard")).Reload()
    stored_points = compute_curve_points([], [], directory.read_diagnostics())
    for name in "training/loss", "diagnostics/kl", "diagnostics/explained_variance", "diagnostics/loss_imitation":
        expected = {episode: values[name] for episode, values in stored_points.items() if name in values}
        assert {point.step: point.value for point in events.Scalars(name)} == pytest.approx(expected)
    assert events.Scalars("validation/deadlock_rate")[-1].value == 0
    assert LABEL.encode() in events.Tensors("label/text_summary")[0].tensor_proto.string_val[0]


def test_report_counts_episodes_with_deadlocks_and_marks_stored_results_unknown(trained, tmp_path):
    evaluation = json.loads((trained[0] / "evaluation.json").read_text())
    evaluation["controllers"][0]["episodes"][0]["deadlocks"] = 3
    (tmp_path / "evaluation.json").write_text(json.dumps(evaluation))
    result = report([tmp_path, RELEASE / "sweep/trials/001-seed-0/evaluation.json"], tmp_path / "report.html")
    tables = [pandas.read_csv(file, index_col="Controller") for file in sorted(result.files.glob("*-test-results.csv"))]
    assert tables[0]["Deadlocks"][[LABEL, "prior"]].tolist() == ["50%", "0%"]
    assert tables[1]["Deadlocks"].to_dict() == {"shared-dqn+prior, teacher max-pressure": "unknown"}


def test_export_acts_as_the_policy_and_keeps_its_label(trained, tmp_path):
    file = export(trained[0], tmp_path / "policy.onnx")
    policy, exported = evaluate("grid:2x1", [trained[0], file], seconds=60, seeds=1, workers=0).controllers
    assert (exported.episodes[0].lights, exported.label) == (policy.episodes[0].lights, LABEL)


def test_fine_tuning_does_not_bring_in_the_prior(trained):
    settings = {"scenario": "grid:2x1", "seconds": 60, "init": trained[0]}
    config = TrainingJob.create(make_config(settings), JobInputs()).config
    assert (config.algo, config.observation, config.prior) == ("mappo", "approaches", 0)
    with pytest.raises(InputError, match="acts with a prior of 0"):
        TrainingJob.create(make_config(settings, prior=1), JobInputs())


def test_log_of_an_earlier_release_keeps_its_columns(tmp_path):
    run_directory = shutil.copytree(Path(__file__).parents[2] / "compatibility/format-1/stopped", tmp_path / "run")
    columns = pandas.read_csv(run_directory / "episodes.csv").columns.tolist()
    train(out=run_directory, resume=True, compare=False)
    episodes = pandas.read_csv(run_directory / "episodes.csv")
    assert (episodes.columns.tolist(), episodes["episode"].tolist()) == (columns, [1, 2])


def test_rare_deadlock_is_not_shown_as_zero():
    assert format_deadlock_rate(compute_deadlock_rate([{"deadlocks": "2.0"}, *[{"deadlocks": 0}] * 999])) == "0.1%"


@pytest.mark.parametrize(("algo", "core_count", "expected"), [("ippo", 3, 3), ("vdn", 3, 2), ("ippo", 1, 0)])
def test_on_policy_learner_needs_no_core_of_its_own(algo, core_count, expected):
    assert choose_worker_count(make_config(algo=algo, episodes=100), core_count) == expected
