"""Only a directory that marl-traffic created is resumed, with its own settings, and without importing unnamed code."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from marl_traffic import InputError, Policy, train
from marl_traffic.config import load_settings, make_config, parse_assignments
from marl_traffic.training.resume import open_run
from marl_traffic.training.run_directory import RunDirectory
from marl_traffic.training.setup.inputs import JobInputs
from marl_traffic.training.setup.job import TrainingJob

FORMAT_1_RUN = Path(__file__).parents[2] / "compatibility/release-0.3.0/interrupted/qmix"
SETTINGS = {"scenario": "grid:1x1", "seconds": 100, "episodes": 3, "lr": 0.005, "algo": "qmix"}
PLUGIN_VALUES = {
    **dict.fromkeys(["algo", "encoder", "loss", "mixer", "communication", "observation"], "untrusted:plugin"),
    "reward": {"queue": 1, "untrusted:plugin": 1},
    "scenario": "pettingzoo:untrusted:plugin",
}


@pytest.fixture(scope="module")
def inputs():
    return JobInputs()


@pytest.fixture
def run_path(tmp_path, inputs):
    """A run that has started."""
    (tmp_path / "run").mkdir()
    RunDirectory(tmp_path / "run").create(TrainingJob.create(make_config(SETTINGS), inputs))
    return tmp_path / "run"


def load_resumed_config(path, inputs, **settings):
    with open_run(load_settings(**settings), path, True, inputs) as (job, _):
        return job.config


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def edit_record(run_path, edit):
    record = json.loads((run_path / "run.json").read_text())
    edit(record)
    (run_path / "run.json").write_text(json.dumps(record))


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("record", [None, '{"format": 1, "note": "mine"}'])
def test_foreign_directory_is_left_untouched(tmp_path, resume, record):
    (tmp_path / "config.yaml").write_text("# my comment\nscenario: grid:1x1\n")
    (tmp_path / "episodes.csv").write_text("my,data\n")
    if record:
        (tmp_path / "run.json").write_text(record)
    original_tree = read_tree(tmp_path)
    with pytest.raises(InputError, match="another --out") as error:
        train(config=tmp_path / "config.yaml", out=tmp_path, resume=resume)
    assert "--resume" not in str(error.value)
    assert read_tree(tmp_path) == original_tree


def test_existing_run_needs_resume(run_path):
    original_tree = read_tree(run_path)
    with pytest.raises(InputError, match=r"never overwritten.*add --resume"):
        train(out=run_path, **SETTINGS)
    assert read_tree(run_path) == original_tree


def test_failure_before_the_start_leaves_no_directory(tmp_path, inputs):
    with pytest.raises(KeyboardInterrupt), open_run(load_settings(SETTINGS), tmp_path / "run", False, inputs):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_symbolic_link_in_a_run_is_not_written_through(run_path, tmp_path, inputs):
    (tmp_path / "notes.txt").write_text("mine")
    (run_path / "episodes.csv").symlink_to(tmp_path / "notes.txt")
    with pytest.raises(InputError, match=r"episodes\.csv is a symbolic link"):
        load_resumed_config(run_path, inputs)


def test_resumed_run_keeps_its_settings(run_path, inputs):
    expected = make_config(SETTINGS)
    assert load_resumed_config(run_path, inputs) == load_resumed_config(run_path, inputs, **SETTINGS) == expected
    for settings, message in [
        ({"episodes": 4}, "was started with episodes = 3"),
        ({"algo": "vdn"}, "was started with algo = qmix"),
        ({"scenario": "grid:2x1"}, "started on other scenario files"),
    ]:
        with pytest.raises(InputError, match=message):
            load_resumed_config(run_path, inputs, **settings)
    config_file = run_path / "config.yaml"
    config_file.write_text(config_file.read_text().replace("\nlr: 0.005", "\nlr: 0.1"))
    with pytest.raises(InputError, match=r"lr = 0\.005\. Undo the edit"):
        load_resumed_config(run_path, inputs)


def test_interrupted_format_1_run_keeps_its_agents_and_crossing_times(tmp_path, inputs):
    shutil.copytree(FORMAT_1_RUN.parents[1] / "crossings/run", tmp_path, dirs_exist_ok=True)
    assert not load_resumed_config(tmp_path, inputs).pedestrian_recall
    skipped_id, *controlled_ids = Policy.load(tmp_path).stages
    edit_record(tmp_path, lambda record: record.update(finished=False, skipped_signals={skipped_id: "off link"}))
    config = load_resumed_config(tmp_path, inputs)
    assert (config.pedestrian_recall, config.signals) == (True, tuple(controlled_ids))


@pytest.mark.parametrize("location", ["run.json", "config.yaml", "format 1"])
@pytest.mark.parametrize("key", PLUGIN_VALUES)
def test_stored_plugin_is_not_imported_unasked(run_path, inputs, monkeypatch, key, location):
    if location == "run.json":
        edit_record(run_path, lambda record: record["settings"].update({key: PLUGIN_VALUES[key]}))
    else:
        if location == "format 1":
            shutil.copytree(FORMAT_1_RUN, run_path, dirs_exist_ok=True)
        values = dict(RunDirectory(run_path).read_settings().values)
        (run_path / "config.yaml").write_text(json.dumps(values | {"format": 1, key: PLUGIN_VALUES[key]}))
    (run_path / "untrusted.py").write_text("open('imported', 'w').close()")
    monkeypatch.chdir(run_path)
    with pytest.raises(InputError, match="which is code to import"):
        load_resumed_config(".", inputs)
    assert not (run_path / "imported").exists()


def test_remedy_for_a_stored_plugin_works(run_path, inputs, monkeypatch):
    (run_path / "trusted.py").write_text("def reward(traffic):\n    return traffic.stage\n")
    (run_path / "config.yaml").unlink()
    edit_record(run_path, lambda record: record["settings"].update(reward={"queue": 0.5, "trusted:reward": 1}))
    monkeypatch.chdir(run_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(InputError) as error:
        load_resumed_config(".", inputs)
    assignments = shlex.split(str(error.value).partition("add --set ")[2].removesuffix("."))
    assert "trusted:reward" in load_resumed_config(".", inputs, **parse_assignments(assignments)).reward


@pytest.mark.parametrize(
    "edit",
    [
        lambda record: record.pop("conditions"),
        lambda record: record.pop("settings"),
        lambda record: record["sources"].pop("lr"),
        lambda record: record.update(conditions=[{}]),
        lambda record: record.update(faults=None),
        lambda record: record.update(id="../other"),
        lambda record: record.update(policy=[]),
        lambda record: record.clear(),
    ],
)
def test_damaged_record_is_reported(run_path, inputs, edit):
    edit_record(run_path, edit)
    with pytest.raises(InputError, match=r"run\.json: damaged.*start a new run with another --out"):
        load_resumed_config(run_path, inputs)
