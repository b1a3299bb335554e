"""Calls to the learners of an RLlib `LearnerGroup`, and their restart after a failure."""

import copy
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import ray
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.core.learner.training_data import TrainingData

from marl_traffic.algorithms.learning.diagnostics import average_statistics
from marl_traffic.algorithms.networks.weights import Weights
from marl_traffic.algorithms.rllib import private
from marl_traffic.algorithms.rllib.learner import fetch_fragments
from marl_traffic.algorithms.spec import Fragment

_SHARDS_KEY = "shards"


class LearnerGroupError(Exception):
    """A remote learner failed, or a fragment on its way to one was lost."""

    def __init__(self, ray_error: Exception) -> None:
        super().__init__(ray_error)
        self.ray_error = ray_error

    def get_root_cause(self) -> Exception:
        """Return the exception that the learner raised, or else Ray's report of its death."""
        return self.ray_error.cause if isinstance(self.ray_error, ray.exceptions.RayTaskError) else self.ray_error


class UpdateResult(NamedTuple):
    """The result of one round of learning."""

    weights: Weights
    statistics: dict[str, float]
    """The means over the learners, with `loss` if there was an update."""


class LearnerPool:
    """Divides fragments and state among the learners. After a `LearnerGroupError`, only `restart` may be called.

    Attributes:
        group: The current `LearnerGroup`.
        on_fault: To be called with the cause of each failure that is retried.
        wait_for_bundles: Called with the resources of each learner before a restart. If it returns false, the new
            learners reserve no CPUs. By default they stay pending until their resources are free.
        device_notes: For the user: why a learner uses the CPU in place of a GPU.
    """

    def __init__(self, group: LearnerGroup) -> None:
        self.group = group
        self._group_arguments = group.get_ctor_args_and_kwargs()[1]
        self.on_fault: Callable[[Exception], None] = lambda error: None
        self.wait_for_bundles: Callable[[list[dict[str, float]]], bool] = lambda bundles: True
        self._count = max(len(group), 1)
        self.device_notes = self._connect_learners()

    @property
    def is_remote(self) -> bool:
        """Whether the learners are other processes."""
        return bool(self.group.is_remote)

    def learn(self, fragments: Sequence[Any], progress: float, round_index: int) -> UpdateResult:
        """Learn from `fragments`. Remote learners also take object references, and fetch those themselves.

        The assignment rotates with `round_index`, so that every shard receives equally much from every runner.
        """
        shards = [fragments[(rank - round_index) % self._count :: self._count] for rank in range(self._count)]
        requests = [
            {"training_data": TrainingData(episodes=list(shard)), "timesteps": {"progress": progress}}
            for shard in shards
        ]
        results = self._call_learners("update", requests)
        return UpdateResult(results[0].pop("weights"), average_statistics(results))

    def fetch_fragments(self, fragments: Sequence[Any]) -> list[Fragment]:
        """Return the values of `fragments`, for a checkpoint."""
        try:
            return fetch_fragments(fragments)
        except ray.exceptions.RayError as error:
            raise LearnerGroupError(error) from error

    def get_state(self) -> dict[str, Any]:
        """Return the state of the updater, or those of several under `shards`. A local replay buffer is not copied."""
        states = self._call_learners("get_updater_state", [{}] * self._count)
        if self.is_remote:
            states = copy.deepcopy(states)  # views would keep the replay in Ray's object store
        return states[0] if self._count == 1 else {_SHARDS_KEY: states}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore the result of `get_state`.

        Raises:
            ValueError: The state belongs to another number of learners.
        """
        states = state.get(_SHARDS_KEY, [state])
        if len(states) != self._count:
            raise ValueError(f"The checkpoint holds {len(states)} learners' replay shards, not {self._count}.")
        self._call_learners("set_updater_state", [{"state": shard_state} for shard_state in states])

    def restart(self, on_note: Callable[[str], None]) -> LearnerGroup:
        """Replace all learners by new ones, because the others may wait for the failed one in an all-reduce."""
        self.stop()
        config = self._group_arguments["config"].copy(copy_frozen=False)
        cpu_count = 1 if config.num_cpus_per_learner == "auto" else config.num_cpus_per_learner
        bundle = {name: count for name, count in (("CPU", cpu_count), ("GPU", config.num_gpus_per_learner)) if count}
        is_reserved = ray.util.get_current_placement_group() is not None  # Ray moves Tune's bundles off a lost node
        if bundle and not is_reserved and not self.wait_for_bundles([bundle] * self._count):
            config.num_cpus_per_learner = 0
            on_note("The learners share CPUs with the workers, because too few are free.")
        try:
            with private.disable_learner_process_group():
                self.group = LearnerGroup(**self._group_arguments | {"config": config})
        except ray.exceptions.RayError as error:
            raise LearnerGroupError(error) from error
        self._connect_learners()
        return self.group

    def stop(self) -> None:
        """End any remote learners at once, even in the middle of an update."""
        for actor in private.get_remote_learners(self.group):
            ray.kill(actor)
        self.group.shutdown()

    def _connect_learners(self) -> list[str]:
        group_name = secrets.token_hex(8)
        requests = [{"group_name": group_name, "rank": rank, "size": self._count} for rank in range(self._count)]
        return sorted(set(filter(None, self._call_learners("join_group", requests))))

    def _call_learners(self, method: str, requests: Sequence[Mapping[str, Any]]) -> list[Any]:
        """Stop at the first error. `LearnerGroup` would wait for the learners that are blocked in an all-reduce."""
        if not self.is_remote:
            (result,) = self.group.foreach_learner(lambda learner: getattr(learner, method)(**requests[0]))
            return [result.get()]
        actors = private.get_remote_learners(self.group)
        references = [getattr(actor, method).remote(**kwargs) for actor, kwargs in zip(actors, requests, strict=True)]
        results, pending = {}, references
        while pending:
            (reference,), pending = ray.wait(pending)
            try:
                results[reference] = ray.get(reference)
            except ray.exceptions.RayError as error:
                raise LearnerGroupError(error) from error
        return [results[reference] for reference in references]
