"""The state of the training loop, apart from that of the updater."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from marl_traffic.algorithms.networks.weights import Weights
from marl_traffic.algorithms.spec import Fragment, ObservationBatch
from marl_traffic.algorithms.training.rollout import EpisodeHistory


class BestPolicy(NamedTuple):
    """The weights with the best validation result so far."""

    weights: Weights
    objective: float | None
    """The objective on the validation seeds, or None with `validation_episodes: 0`."""
    episodes: int
    """The number of training episodes behind `weights`."""
    validation: Sequence[dict[str, float]] = ()
    """The metrics of its validation episodes."""
    confirmation: Sequence[dict[str, float]] = ()
    """The metrics of its confirmation episodes, if it has had any."""


@dataclass
class TrainingState:
    """All that the loop needs to continue between two fragments."""

    weights: Weights
    """The latest weights."""
    best_policy: BestPolicy | None = None
    episode_count: int = 0
    """The episodes of the completed iterations."""
    step_count: int = 0
    running_episodes: list[EpisodeHistory | None] = field(default_factory=list)
    """The episode of each runner, or None for an idle one."""
    episode_metrics: list[dict[str, Any]] = field(default_factory=list)
    """The metrics of the episodes that have ended since the last iteration."""
    losses: list[float] = field(default_factory=list)
    """The losses that have not been reported yet."""
    diagnostics: list[dict[str, float]] = field(default_factory=list)
    """The other statistics of the same updates."""
    has_failed: bool = False
    """Whether a failure has occurred in validation, or in training after `validate_from`."""
    pending_fragments: list[Any] = field(default_factory=list)
    """The fragments that the learners have not received yet, or object references to them."""
    round_count: int = 0
    start_delays: Sequence[int] = ()
    """With `stagger`, the rounds until each runner may start an episode."""

    def select_idle_runners(self, runner_ids: Sequence[int]) -> list[int]:
        """Return the training runners without a running episode, which another episode would interrupt."""
        histories = itertools.zip_longest(runner_ids, self.running_episodes[: len(runner_ids)])
        return [runner_id for runner_id, history in histories if history is None]

    def to_dict(self) -> dict[str, Any]:
        """Return nested dicts and lists of arrays and numbers. Arrays are not copied, nor references resolved."""
        return vars(self) | {
            "best_policy": self.best_policy and self.best_policy._asdict(),
            "running_episodes": [history and history._asdict() for history in self.running_episodes],
            "episode_metrics": list(self.episode_metrics),
            "losses": list(self.losses),
            "diagnostics": list(self.diagnostics),
            "pending_fragments": [
                fragment._asdict() | {"observations": fragment.observations._asdict()}
                for fragment in self.pending_fragments
            ],
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Return the state that `to_dict` described."""
        converted = {
            "best_policy": fields["best_policy"] and BestPolicy(**fields["best_policy"]),
            "running_episodes": [history and EpisodeHistory(**history) for history in fields["running_episodes"]],
            "episode_metrics": list(fields["episode_metrics"]),
            "losses": list(fields["losses"]),
            "diagnostics": list(fields["diagnostics"]),
            "pending_fragments": [
                Fragment(**fragment | {"observations": ObservationBatch(**fragment["observations"])})
                for fragment in fields["pending_fragments"]
            ],
        }
        return cls(**{**fields, **converted})
