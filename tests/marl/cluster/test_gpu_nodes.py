"""The device and the learners of a run that starts on a head without a GPU."""

import pytest

from marl_traffic import InputError
from marl_traffic.config import make_config
from marl_traffic.training.setup.gpu_nodes import place_learner_on_gpu_node, resolve_cluster_device
from marl_traffic.training.setup.inputs import JobInputs
from marl_traffic.training.setup.job import TrainingJob
from marl_traffic.training.setup.scaling import scale_job


def derive_placement(free_gpu_count, **settings):
    job = resolve_cluster_device(TrainingJob(make_config(scenario="grid", **settings), JobInputs()), free_gpu_count)
    config = place_learner_on_gpu_node(scale_job(job)).config
    return config.device, config.learners


@pytest.fixture(autouse=True)
def _hide_gpus(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)


@pytest.mark.parametrize(
    ("free_gpu_count", "settings", "expected"),
    [
        (0, {}, ("auto", None)),
        (1, {}, ("cuda", 1)),
        (1, {"device": "auto", "workers": 16}, ("cuda", 1)),
        (0, {"device": "cuda"}, ("cuda", 1)),
        (0, {"device": "cuda", "learners": 2}, ("cuda", 2)),
        (1, {"learners": 2}, ("auto", 2)),
        (1, {"learners": 0}, ("auto", 0)),
        (1, {"device": "cpu"}, ("cpu", None)),
        (1, {"algo": "q-learning"}, ("auto", None)),
    ],
)
def test_learner_moves_to_a_gpu_node_that_is_free_or_requested(free_gpu_count, settings, expected):
    assert derive_placement(free_gpu_count, **settings) == expected


def test_cuda_without_a_learner_process_is_rejected():
    with pytest.raises(InputError, match="learners=0"):
        derive_placement(1, device="cuda", learners=0)
