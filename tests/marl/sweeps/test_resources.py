"""What a trial reserves, and how many trials a sweep asks the cluster for."""

import pytest

from marl_traffic import InputError
from marl_traffic.cluster.limits import ClusterLimits
from marl_traffic.config import make_config
from marl_traffic.sweeps import searcher
from marl_traffic.sweeps.planner import TrialPlanner
from marl_traffic.sweeps.record import SweepRecord
from marl_traffic.sweeps.resources import check_trial_fits, compute_trial_bundles
from marl_traffic.sweeps.sweep_files import read_sweep_file
from marl_traffic.training.setup.inputs import JobInputs
from marl_traffic.training.setup.job import TrainingJob

CPU, GPU = {"CPU": 1}, {"CPU": 1, "GPU": 1}


@pytest.mark.parametrize(
    ("variants", "gpu_fraction", "expected_bundles"),
    [
        ([{}], 0, [CPU]),
        ([{"workers": 4}], 0, [CPU] * (1 + 4)),
        ([{"workers": 4, "learners": 2}], 0, [CPU] * (1 + 4 + 2)),
        ([{"device": "auto"}], 1, [GPU]),
        ([{"workers": 2}, {"workers": 1, "learners": 2}], 0, [CPU] * 4),
        ([{"workers": 4}], 0.5, [{"CPU": 1, "GPU": 0.5}, *[CPU] * 4]),
        ([{"device": "cpu"}, {"algo": "sarsa"}], 0.5, [CPU]),
        ([{"device": "cuda"}], 0, [GPU]),
        ([{"device": "cuda", "workers": 1, "learners": 2}], 0, [CPU, CPU, GPU, GPU]),
    ],
)
def test_trial_reserves_its_workers_learners_and_gpus(monkeypatch, variants, gpu_fraction, expected_bundles):
    monkeypatch.setattr("marl_traffic.algorithms.rllib.runtime.is_cluster", lambda: True)
    jobs = [TrainingJob(make_config({"workers": 0} | variant), JobInputs()) for variant in variants]
    assert compute_trial_bundles(jobs, gpu_fraction) == expected_bundles


def test_trial_is_rejected_only_if_the_cluster_cannot_grow_to_fit_it():
    limits = ClusterLimits(live_nodes=[{}], maximum_cpu_nodes=[{"CPU": 2}] * 2)
    check_trial_fits([CPU] * 4, limits)
    with pytest.raises(InputError, match=r"workers: a trial needs 5 cores, .* there can be 4"):
        check_trial_fits([CPU] * 5, limits)
    with pytest.raises(InputError, match="gpus: a trial needs 1 GPUs, and there can be 0"):
        check_trial_fits([GPU], limits)


def test_optuna_suggests_trials_for_nodes_that_can_be_launched_or_have_joined(tmp_path, monkeypatch):
    document = {"space": {"lr": {"uniform": [0.1, 0.2]}}, "search": "optuna", "samples": 16, "test_seeds": 0}
    record = SweepRecord("1d", read_sweep_file(document, {}).spec, [], [])
    sweep_searcher = searcher.SweepSearcher(record, TrialPlanner(record), tmp_path, None, [CPU], print, print)
    monkeypatch.setattr(searcher, "SLOT_COUNT_INTERVAL_S", -1)

    def count_suggestions(limits):
        monkeypatch.setattr(searcher, "get_cluster_limits", lambda: limits)
        return sum(sweep_searcher.suggest(f"{limits}-{index}") is not None for index in range(20))

    assert count_suggestions(ClusterLimits(live_nodes=[{}], maximum_cpu_nodes=[{"CPU": 2}] * 2)) == 4
    assert len(record.configurations) == 2
    assert count_suggestions(ClusterLimits(live_nodes=[{"CPU": 64}])) == 4 * 3 - 4
