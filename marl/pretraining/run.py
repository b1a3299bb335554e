"""The pretraining loop."""

import hashlib
import itertools
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from marl_traffic.algorithms.training.validation import is_validation_due
from marl_traffic.config import Config
from marl_traffic.envs.errors import InputError
from marl_traffic.envs.signal_control.config import EnvConfig
from marl_traffic.envs.signal_control.controller_registry import create_controller
from marl_traffic.files import convert_write_errors, validate_output_directory
from marl_traffic.plugins import import_plugins
from marl_traffic.policies.policy import FILE_NAME, Policy
from marl_traffic.pretraining.congestion import keep_congested_labels
from marl_traffic.pretraining.learner import GrowingLearner, create_padding_spec
from marl_traffic.pretraining.level import Level, compute_delay_ratio, compute_regret
from marl_traffic.pretraining.level_replay import LevelSampler, is_new_town_due
from marl_traffic.pretraining.level_source import generate_levels
from marl_traffic.pretraining.progress import CpuTimer, EpisodeRecord, append_csv_row, summarise_episodes
from marl_traffic.pretraining.selection import SelectionSet
from marl_traffic.pretraining.settings import CurriculumSettings, check_config
from marl_traffic.pretraining.town_sets import list_training_towns

LATEST_FILE_NAME = "latest.safetensors"
_logger = logging.getLogger(__name__)


def pretrain(config: Config, curriculum: CurriculumSettings, out: str | Path) -> Policy:
    """Train one policy on generated towns with prioritised level replay, in this process.

    Args:
        config: `scenario` names the towns, each of which is played once. The remaining `episodes` are replays.
            `validation_episodes` is the number of selection towns.
        curriculum: How episodes are drawn and scored.
        out: A new directory for the best policy so far, the latest one, `episodes.csv` and `selection.csv`.

    Returns:
        The checkpoint with the best score on the selection towns, or the last one if there are none.

    Raises:
        InputError: A setting is invalid, the `init` policy does not fit, or `out` is not empty.
    """
    check_config(config, curriculum)
    import_plugins(config)
    for name in curriculum.baselines:
        create_controller(name, config.extract(EnvConfig))
    directory = validate_output_directory(out)
    _PretrainingRun(config, curriculum, directory).train()
    return Policy.load(directory / FILE_NAME)


class _PretrainingRun:
    def __init__(self, config: Config, curriculum: CurriculumSettings, directory: Path) -> None:
        self._config = config
        self._curriculum = curriculum
        self._directory = directory
        self._timer = CpuTimer()
        self._generator = np.random.default_rng(config.seed)
        self._sampler = LevelSampler()
        self._selection_set = SelectionSet(config, curriculum)
        self._best_score = math.inf
        self._levels: list[Level] = []

        names = list_training_towns(config)
        initial_policy = Policy.load(config.init) if config.init else None
        initial_digest = initial_policy.get_identity()["digest"] if initial_policy else ""
        self._origin = hashlib.sha256(" ".join([*names, initial_digest]).encode()).hexdigest()[:16]
        self._town_count = len(names)
        levels = generate_levels(names, config, curriculum)
        first_level = next(levels, None)
        if first_level is None:
            raise InputError("scenario: every town was skipped. Correct the logged cause, or name other towns.")
        self._new_levels = itertools.chain([first_level], levels)
        if initial_policy:
            name = str(config.init)
            initial_policy.build_network(name, first_level.spec, config)  # raises if the weights do not fit
        padding_spec = create_padding_spec(first_level.spec, curriculum.max_movements, curriculum.max_stages)
        self._learner = GrowingLearner(padding_spec, config, initial_policy.weights if initial_policy else None)

    def train(self) -> None:
        config = self._config
        with convert_write_errors(self._directory):
            self._directory.mkdir(parents=True, exist_ok=True)
        if config.init:  # the initial weights compete too, so continuing cannot give a worse policy
            self._save_checkpoint(episode_count=0, is_validated=True)
        for episodes in itertools.batched(range(config.episodes), self._curriculum.round_episodes, strict=False):
            records, episode_count = self._run_round(episodes), episodes[-1] + 1
            _logger.info(
                "Episode %d of %d, %d towns: %s. CPU seconds: %s.",
                *(episode_count, config.episodes, len(self._levels)),
                *(summarise_episodes(records), self._timer.format_totals()),
            )
            is_validated = config.validation_episodes > 0 and is_validation_due(config, episodes[0], episode_count)
            self._save_checkpoint(episode_count, is_validated)

    def _run_round(self, episodes: Sequence[int]) -> list[EpisodeRecord]:
        with self._timer.measure("generation"):
            new_level_indices = self._add_levels(episodes)
        records = []
        for episode in episodes:
            is_replay = episode not in new_level_indices
            index = self._sampler.sample_level(self._generator) if is_replay else new_level_indices[episode]
            with self._timer.measure("episodes"):
                fragments = self._learner.collect_episode(self._levels[index], index, episode)
            if self._curriculum.imitates_only_congestion:
                fragments = list(map(keep_congested_labels, fragments))
            with self._timer.measure("baselines"):
                records.append(self._score_episode(index, episode, is_replay))
            self._levels[index].release_env()
            append_csv_row(self._directory / "episodes.csv", records[-1]._asdict())
            with self._timer.measure("learning"):
                self._learner.learn(fragments, (episode + 1) / self._config.episodes)
        return records

    def _add_levels(self, episodes: Sequence[int]) -> dict[int, int]:
        """Generate the towns of those `episodes` that take a new one, and return their level indices by episode."""
        due_episodes = [
            episode for episode in episodes if is_new_town_due(episode, self._config.episodes, self._town_count)
        ]
        levels = list(itertools.islice(self._new_levels, len(due_episodes)))
        if levels:
            self._learner.add_tasks([level.spec for level in levels])
        first_index = len(self._levels)
        self._levels += levels
        return dict(zip(due_episodes, range(first_index, len(self._levels)), strict=False))

    def _score_episode(self, level_index: int, episode: int, is_replay: bool) -> EpisodeRecord:
        """Set the priority of a level from the episode that has just ended on it."""
        level, curriculum = self._levels[level_index], self._curriculum
        metrics = level.get_env().metrics()
        delay_s, has_deadlock, delay_ratio = metrics[level.spec.objective_name], level.has_deadlock(metrics), None
        if not self._config.follows_teacher(episode) and (
            is_replay or self._generator.random() < curriculum.scored_fraction
        ):
            # Once one baseline beats the policy, the level is known to need replay, and the others are not run.
            best_delay_s = level.measure_best_delay_s(curriculum.baselines, stop_below_s=delay_s)
            delay_ratio = compute_delay_ratio(delay_s, best_delay_s)
        self._sampler.record_episode(level_index, compute_regret(delay_ratio or 1, has_deadlock))
        return EpisodeRecord(
            episode + 1, level.name, level.config.timing, is_replay, delay_s, delay_ratio, has_deadlock
        )

    def _save_checkpoint(self, episode_count: int, is_validated: bool) -> None:
        """Save the latest policy. It also replaces the best one if it scores better, or if none has a score yet."""
        policy = Policy(self._learner.get_weights(), self._config, stages={}, origin=self._origin)
        policy.save(self._directory / LATEST_FILE_NAME)
        score = math.inf
        if is_validated:
            with self._timer.measure("selection"):
                result = self._selection_set.evaluate_policy(policy)
            score = result.score
            append_csv_row(self._directory / "selection.csv", {"episodes": episode_count, **result._asdict()})
            _logger.info("Selection: score %.3f, win fraction %.2f, worst ratio %.2f, %d with a deadlock.", *result)
        if score <= self._best_score:
            self._best_score = score
            policy.save(self._directory / FILE_NAME)
