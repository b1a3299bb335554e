"""`sweep`: from a sweep file to a ranking and the best config."""

import contextlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marl_traffic.algorithms.rllib.runtime import count_cores, is_cluster, is_running
from marl_traffic.cluster.capacity import wait_for_capacity
from marl_traffic.cluster.limits import ClusterLimits, get_cluster_limits
from marl_traffic.config import make_config
from marl_traffic.config.config_files import format_config_file
from marl_traffic.evaluation.jobs import ProgressCallback, ignore_progress
from marl_traffic.files import replace_file
from marl_traffic.names import slugify
from marl_traffic.sweeps.planner import TrialPlanner
from marl_traffic.sweeps.population.members import Population
from marl_traffic.sweeps.record import FILE_NAME, SweepRecord
from marl_traffic.sweeps.resources import check_trial_fits, compute_trial_bundles
from marl_traffic.sweeps.resume import SWEEP_LAYOUT, is_format_1_sweep, load_matching_record, read_skipped_signals
from marl_traffic.sweeps.spec import SweepSpec
from marl_traffic.sweeps.storage import Storage
from marl_traffic.sweeps.sweep_files import read_sweep_file
from marl_traffic.training.dashboards.wandb_run import get_wandb_variables
from marl_traffic.training.output_directory import find_latest_directory, lock_output_directory
from marl_traffic.training.session import NoteCallback, RaySession, ignore_note
from marl_traffic.training.setup.inputs import JobInputs
from marl_traffic.training.setup.job import TrainingJob
from marl_traffic.training.setup.resources import check_device, check_memory

BEST_CONFIG_FILE = "best.yaml"


@dataclass(frozen=True)
class Sweep:
    """A completed sweep."""

    path: Path
    record: SweepRecord
    best: Path | None
    """The config file of the best configuration, or None if none finished on all its seeds."""

    @property
    def best_run(self) -> Path | None:
        """The run directory of that configuration's best policy, on the first task."""
        trial = self.record.find_best_trial()
        return self.path / trial.directory_name if trial else None


def sweep(
    file: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    resume: bool = False,
    storage: str | Path | None = None,
    wandb: str | None = None,
    address: str | None = None,
    dashboard: bool = False,
    on_progress: ProgressCallback = ignore_progress,
    on_note: NoteCallback = ignore_note,
    **settings: Any,
) -> Sweep:
    """Train every configuration on every seed with Ray Tune, and rank them by their validation results.

    Args:
        file: A sweep file, its content, or the name of a bundled sweep.
        out: The sweep directory. Unset: a new one under `runs/`.
        resume: Whether to continue the sweep in `out`, or the latest such sweep under `runs/`.
        storage: On a cluster: an `s3://` or `gs://` URI, or a directory that every node mounts.
        wandb: A W&B project to log each trial to.
        address: The Ray cluster to join: `auto` or HOST:PORT.
        dashboard: Whether to serve Ray's dashboard on loopback.
        on_progress: Called with the completed fraction and a status text.
        on_note: Called with messages for the user, such as the errors of trials.
        **settings: Keys of `Config` for every trial. They override the file.

    Raises:
        InputError: The input is invalid.
    """
    overrides = {key: str(value) if isinstance(value, Path) else value for key, value in settings.items()}
    default_path = Path("runs", "sweep" if isinstance(file, Mapping) else slugify(f"{Path(file).stem}-sweep"))
    if resume and not out:
        out = find_latest_directory(default_path, SWEEP_LAYOUT)
    is_format_1 = bool(resume and out and is_format_1_sweep(out))
    sweep_file, inputs = read_sweep_file(file, overrides, is_format_1), JobInputs()
    session = RaySession(address, dashboard, on_note)
    jobs = _validate_trials(sweep_file.spec, inputs, is_local=not (address or is_cluster()))
    wandb_variables = get_wandb_variables(wandb) if wandb else {}
    with lock_output_directory(out, default_path, SWEEP_LAYOUT, resume) as path:
        if (path / FILE_NAME).exists():
            record = load_matching_record(path, sweep_file, inputs.scenarios.values())
        else:
            digests = sorted({scenario.digest for scenario in inputs.scenarios.values()})
            record = SweepRecord(secrets.token_hex(8), sweep_file.spec, digests, configurations=[])
        on_progress(0, "starting")
        with session.open() as owns_ray, contextlib.ExitStack() as stack:
            from marl_traffic.sweeps import searcher, trial, tune_runner

            bundles = compute_trial_bundles(jobs, record.spec.gpus)  # now, as learners on a cluster share no GPU
            check_trial_fits(bundles, get_cluster_limits())
            trial_storage = Storage.create(storage, f"sweep-{record.id}") if storage else Storage.create(path)
            stack.callback(trial_storage.remove_marker)
            planner = TrialPlanner(record)
            sweep_searcher = searcher.SweepSearcher(
                record, planner, path.absolute(), trial_storage, bundles, on_progress, on_note
            )
            if not sweep_searcher.is_exhausted:
                if is_cluster():
                    inputs = inputs.pack()
                    wait_for_capacity(bundles, on_progress)  # first, or only the head's storage might be checked
                    tune_runner.check_storage_is_shared(trial_storage)
                skipped_signals = read_skipped_signals(path) if record.format == 1 else None
                context = trial.TrialContext(
                    inputs,
                    trial_storage,
                    record.spec.test_seeds,
                    wandb,
                    wandb_variables,
                    record.spec.gpus,
                    skipped_signals,
                )
                runner = tune_runner.TuneRunner(context, bundles, owns_ray)
                populations = _create_populations(record, planner, path.absolute(), trial_storage)
                record.save(path)  # before Tune writes here, so that the directory can be resumed
                for population in populations:
                    runner.run_generations(population, on_progress, on_note)
                runner.run_trials(sweep_searcher)
        return Sweep(path, record, _write_best_config(record, path))


def _validate_trials(spec: SweepSpec, inputs: JobInputs, is_local: bool) -> list[TrainingJob]:
    """Load every input into `inputs`, and return the checked jobs of the extreme configurations."""
    jobs = [TrainingJob.create(config, inputs) for config in spec.make_extreme_configs()]
    if is_local:
        for job in jobs:
            check_device(job.config)
            check_memory(job, job.worker_count)
        if not is_running():  # only Ray can count the GPUs, so assume that there are enough
            bundles = compute_trial_bundles(jobs, spec.gpus)
            check_trial_fits(bundles, ClusterLimits([{"CPU": count_cores(), "GPU": len(bundles)}]))
    return jobs


def _create_populations(
    record: SweepRecord, planner: TrialPlanner, directory: Path, storage: Storage
) -> list[Population]:
    """With PBT, add all members that `record` lacks, and return one population per grid point."""
    if not record.spec.pbt:
        return []
    while planner.add_configuration():
        pass
    return [Population(record, point, directory, storage) for point in range(len(record.spec.grid_points))]


def _write_best_config(record: SweepRecord, directory: Path) -> Path | None:
    best = record.find_best_configuration()
    if best is None:
        return None
    settings = make_config(record.get_settings(best, task=0)).to_settings().discard_derived()
    replace_file(directory / BEST_CONFIG_FILE, format_config_file(settings))
    return directory / BEST_CONFIG_FILE
