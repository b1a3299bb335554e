"""The cores of this machine that a job's workers and learner leave free."""

import psutil

from marl_traffic.algorithms.memory import estimate_memory
from marl_traffic.algorithms.rllib.runtime import count_cores
from marl_traffic.training.isolation import can_fork_simulation
from marl_traffic.training.setup.job import TrainingJob
from marl_traffic.training.setup.resources import get_memory_limit


def count_spare_processes(job: TrainingJob, min_count: int = 0) -> int:
    """Return how many forks may simulate beside the main process and the workers.

    That is one per free core and at least `min_count`, as far as the memory holds them. It is 0 if the user has set
    `workers` to 0, and where SUMO cannot run in a fork.
    """
    config = job.config
    if not can_fork_simulation(config) or is_limited_to_one_simulation(job):
        return 0
    free_bytes = get_memory_limit() - estimate_memory(job.specs, config, job.worker_count).total_bytes
    # This process holds torch and the road network, so its size stands in for that of a worker or a simulation.
    process_count = free_bytes // psutil.Process().memory_info().rss
    # The local runner's child process and validation's forks share the memory with these.
    memory_count = (process_count - job.worker_count - 2) // 2
    return int(max(min(max(count_cores() - job.worker_count - 1, min_count), memory_count), 0))


def is_limited_to_one_simulation(job: TrainingJob) -> bool:
    """Return whether the user has asked for no workers, or watches the simulation."""
    return (job.config.is_explicit("workers") and job.config.workers == 0) or job.config.backend == "gui"
