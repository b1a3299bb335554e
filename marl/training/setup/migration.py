"""Resuming a run of format 1, whose checkpoint needs the environment as release 0.3.0 built it."""

from collections.abc import Collection
from typing import Any

from marl_traffic.envs.signal_control.env import TrafficEnv
from marl_traffic.envs.sumo.data_types import LaneKind
from marl_traffic.training.setup.job import TrainingJob


def restore_format_1_environment(job: TrainingJob, skipped_signals: Collection[str]) -> TrainingJob:
    """Return `job` with the settings that keep its agents and its crossing times.

    Args:
        job: The job for the stored settings.
        skipped_signals: The ids of the signals that the run left uncontrolled.
    """
    envs = [env for env in job.create_envs() if isinstance(env, TrafficEnv)]
    settings: dict[str, Any] = {}
    has_crossings = any(lane.kind is LaneKind.CROSSING for env in envs for lane in env.scenario.network.lanes.values())
    if has_crossings and job.config.timing == "safe":
        settings["pedestrian_recall"] = True
    # `signals` applies to every task, so it cannot describe several networks.
    if len(job.scenarios) == 1 and any(signal_id in skipped_signals for env in envs for signal_id in env.layout.ids):
        settings["signals"] = tuple(signal_id for signal_id in envs[0].layout.ids if signal_id not in skipped_signals)
    return TrainingJob.load(job.config.model_copy(update=settings), job.inputs) if settings else job
