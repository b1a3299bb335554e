"""Building a policy network and selecting actions with it, in training and in evaluation. This needs no Ray."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.networks.determinism import seed_torch, use_one_thread
from marl_traffic.algorithms.spec import EnvSpec, ObservationBatch, convert_observation


def build_network(spec: EnvSpec, config: LearningConfig) -> nn.Module:
    """Return the acting network of the configured algorithm, with initial weights determined by `config.seed`."""
    with seed_torch(config.seed):
        return config.algorithm(spec, config).build_network()


class Exploration(NamedTuple):
    """How a training step departs from the greedy policy."""

    generator: np.random.Generator
    epsilon: float
    """The probability that an agent takes a uniformly random allowed action."""
    teacher_actions: np.ndarray | None = None
    """[agent] If set, these replace the network's actions."""


class Decision(NamedTuple):
    """The actions of one step, and the network input that produced them."""

    actions: np.ndarray
    """[agent]"""
    observation: ObservationBatch[np.ndarray]
    log_probabilities: np.ndarray | None = None
    """[agent] Of `actions`, exploration included. Set while an on-policy algorithm explores."""


class ActionSelector:
    """Selects the actions of one episode, and carries the last action and the recurrent state between steps.

    Args:
        network: The result of `build_network`. It is switched to evaluation mode.
        spec: The environment.
        config: The settings with which `network` was built.
        agent_indices: [agent] The indices of the environment's agents, if `network` was built for several tasks.
    """

    def __init__(
        self, network: nn.Module, spec: EnvSpec, config: LearningConfig, agent_indices: np.ndarray | None = None
    ) -> None:
        self._network = network.eval()
        self._algorithm = config.algorithm
        self._agent_indices = agent_indices
        self.last_action = np.zeros(spec.agent_count, int)
        self.memory = np.zeros((spec.agent_count, config.hidden), np.float32) if config.recurrent else None

    def select_actions(self, observation: Any, exploration: Exploration | None = None) -> Decision:
        """Select an allowed action for each agent: the one with the highest score, unless `exploration` is set."""
        inputs = convert_observation(observation, self.last_action, self.memory, self._agent_indices)
        with use_one_thread(), torch.inference_mode():
            scores, _, memory = self._network(inputs.map(lambda field: torch.from_numpy(field[None, None])))
        self.memory = None if memory is None else memory[0].numpy()
        if exploration is None:
            decision = Decision(_select_best_allowed(scores[0].numpy(), inputs.mask), inputs)
        else:
            decision = self._explore(scores[0].numpy(), inputs, exploration)
        self.last_action = decision.actions
        return decision

    def _explore(self, scores: np.ndarray, inputs: ObservationBatch[np.ndarray], exploration: Exploration) -> Decision:
        generator, epsilon, teacher_actions = exploration
        # The argmax of Gumbel noise is a uniform sample, and that of logits plus the noise is a softmax sample.
        noise = generator.gumbel(size=scores.shape)
        is_random = generator.random((len(scores), 1)) < epsilon
        if teacher_actions is not None:
            scores = np.eye(scores.shape[1])[teacher_actions]
        is_stochastic = self._algorithm.samples_actions and teacher_actions is None
        policy_scores = scores + noise if is_stochastic else scores
        actions = _select_best_allowed(np.where(is_random, noise, policy_scores), inputs.mask)
        if not self._algorithm.is_on_policy:
            return Decision(actions, inputs)

        if is_stochastic:
            log_normalisers = np.logaddexp.reduce(np.where(inputs.mask, scores, -np.inf), axis=1)
            probabilities = np.exp(scores[np.arange(len(actions)), actions] - log_normalisers)
        else:
            probabilities = actions == _select_best_allowed(scores, inputs.mask)
        log_probabilities = np.log((1 - epsilon) * probabilities + epsilon / inputs.mask.sum(axis=1))
        return Decision(actions, inputs, log_probabilities.astype(np.float32))


def _select_best_allowed(scores: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.where(mask, scores, -np.inf).argmax(axis=1)
