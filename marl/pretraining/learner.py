"""A network and its updater, over a list of tasks that grows during training."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from marl_traffic.algorithms.action_selection import build_network
from marl_traffic.algorithms.base import Updater
from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.learning.multi_task import MultiTaskSpec
from marl_traffic.algorithms.networks.determinism import seed_torch, use_one_thread
from marl_traffic.algorithms.networks.weights import Weights, get_weights, load_weights
from marl_traffic.algorithms.seeds import EXPLORATION_STREAM, UPDATER_INITIALISATION_STREAM
from marl_traffic.algorithms.spec import EnvSpec, Fragment
from marl_traffic.algorithms.training import divergence
from marl_traffic.algorithms.training.rollout import Rollout
from marl_traffic.pretraining.level import Level


class GrowingLearner:
    """Trains one network on tasks that are added over time.

    A network holds tables of all agents, so adding tasks builds a new one and copies the updater's state into it.
    Stored transitions stay valid, because earlier agents keep their indices and the padded shapes are fixed.

    Args:
        padding_spec: The result of `create_padding_spec`, which sets the padded shapes.
        config: The settings.
        initial_weights: Replaces the random initial weights.
    """

    def __init__(self, padding_spec: EnvSpec, config: LearningConfig, initial_weights: Weights | None) -> None:
        self._config = config
        self._specs = MultiTaskSpec([padding_spec])
        self._network = build_network(padding_spec, config)
        if initial_weights is not None:
            load_weights(self._network, initial_weights)
        self._updater = self._build_updater()
        self._step_count = 0

    def add_tasks(self, specs: Sequence[EnvSpec]) -> None:
        """Append tasks, whose indices continue those of the earlier calls."""
        state = self._updater.get_state()
        self._specs = MultiTaskSpec([*self._specs.tasks, *specs])
        self._network = build_network(self._specs.combined, self._config)
        self._updater = self._build_updater()
        self._updater.set_state(state)

    def collect_episode(self, level: Level, task_index: int, episode: int) -> list[Fragment]:
        """Run the 0-based training `episode` on `level`, whose environment then has its metrics."""
        config = self._config
        # The padding spec precedes the tasks.
        rollout = Rollout(level.get_env(), level.seed, self._network, self._specs, task_index + 1, config, episode)
        generator = np.random.default_rng([config.seed, EXPLORATION_STREAM, episode])
        epsilon, fragments = config.compute_epsilon(episode / config.episodes), []
        with seed_torch():
            while not rollout.has_ended:
                fragments.append(rollout.collect_fragment(generator, epsilon))
                divergence.check_fragment(fragments[-1], config, episode + 1)
        return fragments

    def learn(self, fragments: Sequence[Fragment], progress: float) -> None:
        """Update the network from `fragments`, at the completed fraction `progress` of training."""
        self._step_count += sum(len(fragment.rewards) for fragment in fragments)
        with use_one_thread():
            results = self._updater.learn(fragments, progress)
        divergence.check_update(results.get("loss"), self.get_weights(), self._config, self._step_count)

    def get_weights(self) -> dict[str, np.ndarray]:
        """Return a copy of the acting network's weights."""
        return get_weights(self._network)

    def _build_updater(self) -> Updater:
        algorithm = self._config.algorithm(self._specs.combined, self._config)
        with seed_torch(self._config.seed, UPDATER_INITIALISATION_STREAM):
            return algorithm.build_updater(self._network, torch.device("cpu"))


def create_padding_spec(example: EnvSpec, entity_count: int, stage_count: int) -> EnvSpec:
    """Return `example` padded to `entity_count` and `stage_count`. It is never run, and only fixes the shapes."""
    spec, agent_count = copy.copy(example), example.agent_count
    spec.entity_mask = np.ones((agent_count, entity_count), bool)
    spec.served_entities = np.zeros((agent_count, stage_count, 2, entity_count), bool)
    spec.target_stages = np.tile(np.arange(stage_count), (agent_count, stage_count, 1))
    spec.switch_costs = np.zeros((agent_count, stage_count, stage_count))
    spec.action_sizes = np.zeros(stage_count)
    return MultiTaskSpec([spec, spec]).combined  # combining derives the remaining shapes
