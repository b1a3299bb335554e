"""The resources that each trial of a sweep reserves."""

from collections.abc import Sequence
from itertools import zip_longest

from marl_traffic.cluster.limits import ClusterLimits
from marl_traffic.config import Source
from marl_traffic.envs.errors import InputError
from marl_traffic.training.setup.gpu_nodes import resolve_auto_device
from marl_traffic.training.setup.job import TrainingJob
from marl_traffic.training.setup.resources import choose_worker_count, get_learner_bundles

Bundles = list[dict[str, float]]
"""The resources of each process of a trial. The first is its main process."""


def assign_trial_resources(job: TrainingJob, gpu_fraction: float) -> TrainingJob:
    """Resolve an unset `learners`, and `device: auto` by the sweep's key `gpus`.

    Further trials use cores better than learner processes do, so a trial has none by default. The device must be
    resolved because Ray does not hide a GPU from a trial that has reserved none.
    """
    job = job.merge_settings(Source.MACHINE, {"learners": 0})
    if job.config.device != "auto":
        return job
    return resolve_auto_device(job, "cuda" if gpu_fraction and not job.config.algorithm.is_tabular else "cpu")


def compute_trial_bundles(jobs: Sequence[TrainingJob], gpu_fraction: float) -> Bundles:
    """Return bundles into which each of `jobs` fits. All trials reserve the same, so that Tune can reuse processes.

    RLlib places worker `i` in bundle `i`, and a learner in any free one, so the learners' GPUs come last.

    Args:
        jobs: The extreme configurations of a sweep.
        gpu_fraction: The sweep's key `gpus`.
    """
    main_bundle = {"CPU": 1.0}
    cpu_bundle_count = 0
    learner_gpu_counts: list[float] = []
    for job in jobs:
        config = assign_trial_resources(job, gpu_fraction).config
        process_count = choose_worker_count(config, core_count=0) if config.workers else 0
        learner_bundles = get_learner_bundles(config)
        if config.device != "cuda":
            process_count += len(learner_bundles)
        elif learner_bundles:
            gpu_counts = [bundle.get("GPU", 1) for bundle in learner_bundles]
            learner_gpu_counts = [max(pair) for pair in zip_longest(learner_gpu_counts, gpu_counts, fillvalue=0)]
        else:
            main_bundle["GPU"] = gpu_fraction or 1
        cpu_bundle_count = max(cpu_bundle_count, process_count)
    gpu_bundles = [{"CPU": 1, "GPU": gpu_count} for gpu_count in learner_gpu_counts]
    return [main_bundle, *[{"CPU": 1.0}] * cpu_bundle_count, *gpu_bundles]


def check_trial_fits(bundles: Bundles, limits: ClusterLimits) -> None:
    """Raise `InputError` if a trial exceeds `limits`, because Tune would wait for it forever."""
    if limits.count_slots(bundles) or limits.missing_node_count:
        return
    gpu_count = sum(bundle.get("GPU", 0) for bundle in bundles)
    if gpu_count > limits.gpu_count:
        raise InputError(
            f"gpus: a trial needs {gpu_count:g} GPUs, and there can be {limits.gpu_count}. Remove gpus and device, "
            "use fewer learners, or raise max_workers of the cluster's GPU node type."
        )
    raise InputError(
        f"workers: a trial needs {len(bundles)} cores, for its main process, workers and learners, and there can be "
        f"{limits.cpu_count}. Use fewer workers or learners."
    )
