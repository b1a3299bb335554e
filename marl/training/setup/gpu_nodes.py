"""Placing the learner on a cluster's GPU node. By default it runs in this process, on a head that has no GPU."""

from dataclasses import replace

from marl_traffic.config import Config, Source
from marl_traffic.envs.errors import InputError
from marl_traffic.training.setup.job import TrainingJob


def resolve_cluster_device(job: TrainingJob, free_gpu_count: float) -> TrainingJob:
    """Return `job` with `device=cuda` in place of `auto`, if the cluster's free GPUs suffice for its learners."""
    config = job.config
    has_free_gpus = config.learners != 0 and free_gpu_count >= (config.learners or 1)
    if config.device != "auto" or not has_free_gpus or not _needs_gpu_node(config):
        return job
    return resolve_auto_device(job, "cuda")


def resolve_auto_device(job: TrainingJob, device: str) -> TrainingJob:
    """Return `job` with `device` in place of `auto`, even if the user wrote `auto`."""
    job = job.merge_settings(Source.MACHINE, {"device": device})
    return replace(job, config=job.config.model_copy(update={"device": device}))


def place_learner_on_gpu_node(job: TrainingJob) -> TrainingJob:
    """Return `job` with a learner process, which Ray places on a GPU node, if `device=cuda` needs one.

    Raises:
        InputError: The user set `learners` to 0.
    """
    config = job.config
    if config.device != "cuda" or config.learners or not _needs_gpu_node(config):
        return job
    if config.learners == 0 and config.is_explicit("learners"):
        raise InputError("device: learners=0 learns on this machine, which has no GPU. Remove learners or device.")
    is_calibrated = config.get_source("learners") is Source.CALIBRATION
    return job.merge_settings(Source.CALIBRATION if is_calibrated else Source.MACHINE, {"learners": 1})


def _needs_gpu_node(config: Config) -> bool:
    """Return whether the algorithm can use a GPU, and this machine has none."""
    import torch

    return not config.algorithm.is_tabular and not torch.cuda.is_available()
