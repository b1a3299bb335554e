"""Which directories a sweep resumes."""

import json
import shutil
from pathlib import Path

import pytest

from marl_traffic import InputError, Policy, sweep
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario
from marl_traffic.sweeps.record import SweepRecord
from marl_traffic.sweeps.resume import load_matching_record
from marl_traffic.sweeps.sweep_files import read_sweep_file

FORMAT_1_SWEEP = Path(__file__).parents[2] / "compatibility/release-0.3.0/sweep"
SETTINGS = {"scenario": "grid:2x1", "seconds": 200, "episodes": 2, "hidden": 8, "validation_episodes": 1, "workers": 0}
DOCUMENT = {"settings": SETTINGS, "space": {"algo": ["shared-dqn", "vdn"]}, "seeds": 1, "test_seeds": 1}
UNTRUSTED_SCHEDULE_ENTRY = {"from_episode": 0, "configuration": 1, "values": {"loss": "untrusted:plugin"}}


@pytest.fixture(scope="module")
def scenarios():
    return [load_scenario(SETTINGS["scenario"], SETTINGS["seconds"])]


def write_edited_record(directory, edit):
    record = json.loads((FORMAT_1_SWEEP / "sweep.json").read_text())
    edit(record, record["configurations"][0])
    (directory / "sweep.json").write_text(json.dumps(record))


def test_foreign_directory_is_left_untouched(tmp_path):
    (tmp_path / "sweep.json").write_text('{"format": 1}')
    with pytest.raises(InputError, match=r"damaged, or not written by marl-traffic.*another --out"):
        sweep(DOCUMENT, out=tmp_path, resume=True)
    assert [file.name for file in tmp_path.iterdir()] == ["sweep.json"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda record, first: record.pop("configurations"), "damaged"),
        (lambda record, first: record.update(spec=[]), "damaged"),
        (lambda record, first: first.update(trials=[]), "damaged"),
        (lambda record, first: first["trials"][0].update(task=1), "damaged"),
        (lambda record, first: first["trials"][0].update(name="../../other"), "damaged"),
        (lambda record, first: first["trials"][0].pop("delay_s"), "damaged"),
        (lambda record, first: first.update(pending_donor=7), "damaged"),
        (lambda record, first: first["trials"][0].update(schedule=[UNTRUSTED_SCHEDULE_ENTRY]), "damaged"),
        (lambda record, first: record.update(digests=["0"]), "other scenario files"),
        (lambda record, first: record["spec"]["settings"].update(reward="untrusted:plugin"), "other settings"),
        (lambda record, first: first["values"].update(algo="untrusted:plugin"), "which is code to import"),
        (lambda record, first: first["values"].update(scenario="pettingzoo:untrusted:plugin"), "code to import"),
    ],
)
def test_damaged_or_altered_record_is_rejected(tmp_path, scenarios, edit, message):
    write_edited_record(tmp_path, edit)
    with pytest.raises(InputError, match=message):
        load_matching_record(tmp_path, read_sweep_file(DOCUMENT, {}), scenarios)


def test_format_1_sweep_resumes_without_the_base_values_that_it_dropped(tmp_path, scenarios):
    shutil.copy(FORMAT_1_SWEEP / "sweep.json", tmp_path)
    (tmp_path / "base.yaml").write_text("discount: 0.9\n")
    document = DOCUMENT | {"config": str(tmp_path / "base.yaml")}
    assert load_matching_record(tmp_path, read_sweep_file(document, {}), scenarios).spec.settings == SETTINGS
    with pytest.raises(InputError, match="other settings"):
        load_matching_record(tmp_path, read_sweep_file(document, {"discount": 0.5}), scenarios)


@pytest.mark.usefixtures("ray_running")
def test_new_trial_of_a_format_1_sweep_has_the_crossing_times_of_its_earlier_trials(tmp_path):
    settings = {"scenario": "town:1", "seconds": 30, "episodes": 1, "validation_episodes": 1}
    document = {"settings": settings, "seeds": 1, "test_seeds": 0}
    spec, digest = read_sweep_file(document, {}).spec, load_scenario("town:1", 30).digest
    SweepRecord("0123456789abcdef", spec, [digest], configurations=[], format=1).save(tmp_path)
    sweep(document, out=tmp_path, resume=True)
    assert Policy.load(tmp_path / "trials/001-seed-0").config.pedestrian_recall
