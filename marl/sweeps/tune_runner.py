"""Running the trials of a sweep with Ray Tune."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from marl_traffic.envs.errors import InputError, SimulationError
from marl_traffic.evaluation.jobs import ProgressCallback
from marl_traffic.sweeps.population.members import Population
from marl_traffic.sweeps.population.scheduler import MEMBER_KEY, PopulationScheduler, train_generation
from marl_traffic.sweeps.searcher import SweepSearcher
from marl_traffic.sweeps.spec import MAX_TRIALS
from marl_traffic.sweeps.storage import Storage
from marl_traffic.sweeps.trial import MAX_RESTARTS, SHARED_STORAGE_REMEDY, TUNE_DIRECTORY, TrialContext, run_trial
from marl_traffic.training.session import NoteCallback


def check_storage_is_shared(storage: Storage) -> None:
    """Raise `InputError` unless every node of the cluster can reach `storage`."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    probe = ray.remote(Storage.is_reachable)
    strategies = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    results = ray.get([probe.options(num_cpus=0, scheduling_strategy=item).remote(storage) for item in strategies])
    addresses = [
        node["NodeManagerAddress"] for node, is_reachable in zip(nodes, results, strict=True) if not is_reachable
    ]
    if addresses:
        raise InputError(
            f"A sweep on a cluster needs shared storage, and {', '.join(addresses)} cannot see {storage.root}. "
            f"{SHARED_STORAGE_REMEDY}"
        )


@dataclass(frozen=True)
class TuneRunner:
    """Runs Tune experiments. Its methods raise `KeyboardInterrupt` after Ctrl-C."""

    context: TrialContext
    bundles: Sequence[dict[str, float]]
    """The resources of each trial. The first bundle is for its main process."""
    owns_ray: bool
    """Whether the caller shuts Ray down afterwards."""

    def run_trials(self, searcher: SweepSearcher) -> None:
        """Run everything that `searcher` suggests."""
        # The searcher limits the concurrency. Without this limit, Tune would request resources for one trial at a time.
        options = {"num_samples": -1, "max_concurrent_trials": MAX_TRIALS, "max_failures": MAX_RESTARTS}
        self._run_experiment(run_trial, search_alg=searcher, **options)
        if searcher.has_running_trials:  # Tune handled Ctrl-C itself, and returned
            raise KeyboardInterrupt

    def run_generations(self, population: Population, on_progress: ProgressCallback, on_note: NoteCallback) -> None:
        """Train `population` up to its last generation.

        Raises:
            SimulationError: The process of a member cannot start.
        """
        population.copy_pending_runs()
        if population.is_in_last_generation:
            return
        scheduler = PopulationScheduler(population, on_progress, on_note)
        scheduler.report_progress()
        config = {MEMBER_KEY: tune.grid_search(list(population.members))}
        # The scheduler limits the restarts, because the others would wait forever for a member that Tune gave up on.
        self._run_experiment(train_generation, config=config, scheduler=scheduler, max_failures=-1)
        if scheduler.is_aborted:
            raise SimulationError("A trial's process dies before it trains. Check Ray's logs, then add --resume.")
        if not population.is_in_last_generation:
            raise KeyboardInterrupt

    def _run_experiment(self, trainable: Callable[..., None], **options: Any) -> None:
        storage = self.context.storage
        storage.remove_directory(TUNE_DIRECTORY)  # a killed sweep leaves it
        try:
            # Tune prints despite verbose=0.
            with _disable_tune_features(self.owns_ray), contextlib.redirect_stdout(io.StringIO()):
                tune.run(
                    tune.with_parameters(trainable, context=self.context),
                    name=TUNE_DIRECTORY,
                    resources_per_trial=tune.PlacementGroupFactory(list(self.bundles)),
                    storage_filesystem=storage.file_system,
                    storage_path=storage.root,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                    reuse_actors=True,
                    raise_on_failed_trial=False,
                    verbose=0,
                    **options,
                )
        finally:
            storage.remove_directory(TUNE_DIRECTORY)


@contextlib.contextmanager
def _disable_tune_features(owns_ray: bool) -> Iterator[None]:
    features = [
        "AUTO_CALLBACK_LOGGERS",  # the run directories have the logs
        "STRICT_METRIC_CHECKING",  # the population's scheduler computes its metric from each result
    ]
    if owns_ray:
        features.append("SIGINT_HANDLER")  # Tune's cleanup is slow, and shutting Ray down has the same effect
    added_variables = {f"TUNE_DISABLE_{feature}" for feature in features} - os.environ.keys()
    os.environ.update(dict.fromkeys(added_variables, "1"))
    try:
        yield
    finally:
        for name in added_variables:
            del os.environ[name]
