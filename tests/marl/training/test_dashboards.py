"""What reaches TensorBoard and W&B."""

import json
import os
import subprocess
import sys

import pytest
from commands import run_marl
from wandb_files import API_KEY, get_offline_environment, read_history_rows, read_wandb_records

from marl_traffic import train

SETTINGS = {"scenario": "grid:1x1", "seconds": 50, "episodes": 4, "workers": 0}
SETTINGS |= {"validations": 2, "validate_from": 0.5, "validation_episodes": 1}


def get_environment_without_wandb(home):
    return {key: value for key, value in os.environ.items() if not key.startswith("WANDB")} | {"HOME": str(home)}


def test_missing_api_key_is_reported_before_training(tmp_path):
    process = run_marl("train", "grid", "--wandb", "project", cwd=tmp_path, env=get_environment_without_wandb(tmp_path))
    assert process.returncode == 2
    assert "wandb login" in process.stderr
    assert not (tmp_path / "runs").exists()


def test_host_and_entity_from_settings_files_are_forwarded_with_the_key(tmp_path):
    # This is what `wandb login --host` writes. Reading it opens no connection.
    (tmp_path / ".config/wandb").mkdir(parents=True)
    (tmp_path / ".config/wandb/settings").write_text("[default]\nbase_url = http://127.0.0.1:9\nentity = lab\n")
    (tmp_path / ".netrc").write_text(f"machine 127.0.0.1:9\n  login user\n  password {API_KEY}\n")
    script = f"""
import json, os, wandb
from marl_traffic.training.dashboards.wandb_run import get_wandb_variables
variables = get_wandb_variables("project")
wandb.teardown()
os.environ.update(variables, HOME={str(tmp_path / "other-node")!r})
settings = wandb.setup().settings
print(json.dumps([settings.base_url, settings.entity, settings.api_key]))
"""
    environment = get_environment_without_wandb(tmp_path)
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True)
    assert json.loads(process.stdout or "null") == ["http://127.0.0.1:9", "lab", API_KEY], process.stderr


def test_wandb_failure_does_not_stop_training_and_tensorboard_has_the_curves(tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setattr("wandb.init", lambda **_: 1 / 0)
    notes = []
    run = train(out=tmp_path, wandb="project", on_note=notes.append, compare=False, **SETTINGS)
    assert notes[1:] == ["W&B failed (ZeroDivisionError: division by zero). The run directory has all results."]
    curves = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [point.step for point in curves.Scalars("training/delay_s")] == [1, 2, 3, 4]
    assert min(point.value for point in curves.Scalars("validation/delay_s")) == pytest.approx(run.validation_delay_s)


def test_resumed_run_sends_wandb_the_missing_episodes(tmp_path):
    def interrupt_late(fraction, _):
        if fraction > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path / "run", on_progress=interrupt_late, compare=False, **SETTINGS)
    command = ["train", "--out", tmp_path / "run", "--resume", "--no-compare", "--wandb", "project"]
    for _ in "interrupted", "finished":
        process = run_marl(*command, preloaded=True, env=get_offline_environment(tmp_path))
        assert process.returncode == 0, process.stderr
        rows = read_history_rows(read_wandb_records(max(tmp_path.glob("run/wandb/offline-run-*"))))
        assert [row["episode"] for row in rows if "training/delay_s" in row] == ["1", "2", "3", "4"]
        assert [row["episode"] for row in rows if "validation/delay_s" in row] == ["3", "4"]
