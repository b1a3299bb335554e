"""The comparison after training, whose baselines run on idle cores during training."""

import os
import time

import pytest

from marl_traffic.algorithms.action_selection import build_network
from marl_traffic.algorithms.networks.weights import get_weights
from marl_traffic.config import make_config
from marl_traffic.evaluation.runner import get_training_baselines
from marl_traffic.evaluation.traffic.setup import TrafficSetup
from marl_traffic.training import comparison, idle_cores
from marl_traffic.training.isolation import CAN_FORK
from marl_traffic.training.run_directory import RunDirectory
from marl_traffic.training.setup.inputs import JobInputs
from marl_traffic.training.setup.job import TrainingJob

pytestmark = pytest.mark.skipif(not CAN_FORK, reason="needs fork")

SEED_COUNT = 2
TIMEOUT_S = 120


@pytest.fixture(scope="module")
def job():
    return TrainingJob.create(make_config(scenario="grid:1x1", seconds=60), JobInputs())


@pytest.mark.parametrize(
    ("core_count", "memory_bytes", "settings", "expected_counts"),
    [
        (8, 2**50, {}, (7, 7)),
        (8, 2**50, {"workers": 3}, (4, 4)),
        (2, 2**50, {"workers": 2}, (0, 1)),
        (8, 2**50, {"workers": 0}, (0, 0)),
        (8, 2**20, {}, (0, 0)),
    ],
)
def test_spare_processes_fit_the_cores_and_the_memory(
    monkeypatch, job, core_count, memory_bytes, settings, expected_counts
):
    monkeypatch.setattr(idle_cores, "count_cores", lambda: core_count)
    monkeypatch.setattr(idle_cores, "get_memory_limit", lambda: memory_bytes)
    job = TrainingJob(make_config(scenario="grid:1x1", seconds=60, **settings), job.inputs)
    assert tuple(idle_cores.count_spare_processes(job, min_count) for min_count in (0, 1)) == expected_counts


def test_episodes_from_during_training_are_not_repeated_and_change_no_result(monkeypatch, tmp_path, job):
    """The background process completes one baseline, and is stopped in the first episode of the next."""
    directory, log_file = RunDirectory(tmp_path / "run"), tmp_path / "episodes.log"
    directory.path.mkdir()
    directory.create(job)
    directory.save_policy(job.create_policy(get_weights(build_network(job.specs[0], job.config))), 1, None)
    baselines = get_training_baselines("grid")
    expected = comparison.evaluate_on_test_seeds(job, [directory.path, *baselines], SEED_COUNT, tmp_path, 0)
    log_file.touch()
    create_job = TrafficSetup.create_job

    def create_logged_job(setup, *arguments):
        episode_job, is_background = create_job(setup, *arguments), len(setup.controllers) == len(baselines)

        def run_logged_episode():
            with log_file.open("a") as file:
                file.write(f"{episode_job.controller_name}\n")
            if is_background and episode_job.controller_name == baselines[1]:
                time.sleep(TIMEOUT_S)
            return episode_job.run()

        return episode_job._replace(run=run_logged_episode)

    monkeypatch.setattr(TrafficSetup, "create_job", create_logged_job)
    monkeypatch.setattr(comparison, "get_default_seed_count", lambda _: SEED_COUNT)
    monkeypatch.setattr(comparison, "count_spare_processes", lambda *_, **__: 1)
    monkeypatch.setattr(os, "SCHED_IDLE", os.SCHED_OTHER)  # other tests may leave no idle time
    baseline_comparison, deadline = comparison.BaselineComparison(job), time.monotonic() + TIMEOUT_S
    with baseline_comparison.run_baselines_when_idle():
        while baselines[1] not in log_file.read_text() and time.monotonic() < deadline:
            time.sleep(0.02)
    (actual,) = baseline_comparison.finish(directory.path, lambda *_: None)

    assert (actual.to_json(), actual.plot_data) == (expected[0].to_json(), expected[0].plot_data)
    episode_counts = [log_file.read_text().split().count(name) for name in baselines[:3]]
    assert episode_counts == [SEED_COUNT, SEED_COUNT + 1, SEED_COUNT]
