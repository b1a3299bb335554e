"""One episode of an array environment under a policy network."""

from typing import Any, NamedTuple

import numpy as np
from torch import nn

from marl_traffic.algorithms.action_selection import ActionSelector, Decision, Exploration
from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.learning.credit import CreditAssignment
from marl_traffic.algorithms.learning.multi_task import MultiTaskSpec
from marl_traffic.algorithms.learning.shaping import shape_rewards
from marl_traffic.algorithms.spec import Fragment, stack_observations


class EpisodeHistory(NamedTuple):
    """The completed part of a training episode, from which any process can continue it exactly."""

    episode: int
    """The 0-based index of the episode."""
    actions: list[np.ndarray]
    """The executed actions [time, agent] of each fragment."""
    memory: np.ndarray | None
    """[agent, hidden] The recurrent state after these actions."""

    @property
    def step_count(self) -> int:
        """The number of executed steps."""
        return sum(map(len, self.actions))

    def append_steps(self, actions: np.ndarray, memory: np.ndarray | None) -> EpisodeHistory:
        """Return the history after a fragment with `actions` [time, agent], which leaves the recurrent `memory`."""
        # Copies, because a view would keep its buffer in Ray's object store.
        return EpisodeHistory(self.episode, [*self.actions, actions.copy()], None if memory is None else memory.copy())


class Rollout:
    """Resets an environment and steps it with the actions of a network.

    Args:
        env: An `ArrayEnv`.
        seed: The seed of the episode.
        network: The acting network, built for `specs.combined`. Its weights may change between fragments.
        specs: The specs of all tasks.
        task_index: The index of `env` in `specs.tasks`.
        config: The settings.
        episode: The 0-based index of a training episode, or None for an evaluation.

    Attributes:
        has_ended: Whether the episode has terminated or was truncated.
    """

    def __init__(
        self,
        env: Any,
        seed: int,
        network: nn.Module,
        specs: MultiTaskSpec,
        task_index: int,
        config: LearningConfig,
        episode: int | None = None,
    ) -> None:
        self._env = env
        self._specs = specs
        self._spec = specs.tasks[task_index]
        self._config = config
        self._selector = ActionSelector(network, self._spec, config, specs.get_agent_indices(task_index))
        self._observation = env.reset(seed)
        self._is_guided = (
            episode is not None and episode < config.guided_episodes and hasattr(env, "get_teacher_actions")
        )
        self._follows_teacher = episode is not None and config.follows_teacher(episode)
        if episode is not None and hasattr(env, "enable_recovery"):
            env.enable_recovery()
        self._rewards: list[np.ndarray] = []
        self._terminated = False
        self.has_ended = False

    def replay(self, history: EpisodeHistory) -> None:
        """Execute the actions of `history`, which returns a deterministic environment to the same state."""
        for fragment_actions in history.actions:
            for actions in fragment_actions:
                self._get_teacher_actions()  # a teacher may have state
                self._step(actions)
        if history.actions:
            self._selector.last_action, self._selector.memory = history.actions[-1][-1], history.memory

    def collect_fragment(self, generator: np.random.Generator, epsilon: float) -> Fragment:
        """Take `config.fragment` steps with exploration, or fewer if the episode ends.

        Args:
            generator: The source of exploration noise.
            epsilon: The probability of a random action.
        """
        records_costs = self._config.by_movement and self._spec.has_entity_costs
        is_shaped = self._config.shaping and self._spec.has_entity_costs and hasattr(self._env, "get_hidden_costs")
        labels, hidden_costs = [], []

        def explore() -> Decision:
            teacher_actions = self._get_teacher_actions()
            if teacher_actions is not None and self._config.imitates_teacher:
                labels.append(teacher_actions)
            if is_shaped:
                hidden_costs.append(self._specs.pad_entity_costs(self._env.get_hidden_costs()))
            return self._select_actions(
                Exploration(generator, epsilon, teacher_actions if self._follows_teacher else None)
            )

        first_step, decisions, entity_costs = len(self._rewards), [explore()], []
        while len(decisions) <= self._config.fragment and not self.has_ended:
            self._step(decisions[-1].actions)
            decisions.append(explore())
            if records_costs:
                entity_costs.append(self._specs.pad_entity_costs(self._env.get_entity_costs()))
        # The last decision is not executed: the next fragment repeats it with newer weights.
        last_inputs = decisions[-1].observation
        assert last_inputs.last_action is not None
        self._selector.last_action, self._selector.memory = last_inputs.last_action, last_inputs.memory

        actions, observations, log_probabilities = zip(*decisions, strict=True)
        fragment = Fragment(
            observations=stack_observations(observations),
            actions=np.stack(actions),
            rewards=np.stack(self._rewards[first_step:]),
            terminated=self._terminated,
            step_s=self._spec.step_s,
            entity_costs=np.stack(entity_costs) if records_costs else None,
            log_probabilities=None if log_probabilities[0] is None else np.stack(log_probabilities),
            teacher_actions=np.stack(labels) if labels else None,
        )
        if is_shaped:
            return shape_rewards(fragment, np.stack(hidden_costs), self._specs.combined, self._config)
        return fragment

    def run_greedy_episode(self) -> None:
        """Run to the end of the episode without exploration."""
        while not self.has_ended:
            self._step(self._select_actions().actions)

    @property
    def step_count(self) -> int:
        """The number of steps so far, replayed ones included."""
        return len(self._rewards)

    def compute_returns(self) -> np.ndarray:
        """Return [agent] the sum of each agent's rewards so far."""
        return np.sum(self._rewards, axis=0, dtype=float)

    def compute_mean_credits(self) -> dict[str, float]:
        """Return each agent's unscaled credit per step so far, by agent id."""
        credits = CreditAssignment(self._spec, self._config).assign(np.mean(self._rewards, axis=0, dtype=float))
        return dict(zip(self._spec.agent_ids, credits.tolist(), strict=True))

    def _get_teacher_actions(self) -> np.ndarray | None:
        return self._env.get_teacher_actions() if self._is_guided else None

    def _select_actions(self, exploration: Exploration | None = None) -> Decision:
        return self._selector.select_actions(self._specs.pad_observation(self._observation), exploration)

    def _step(self, actions: np.ndarray) -> None:
        self._observation, rewards, terminated, truncated = self._env.step(actions)
        self._rewards.append(rewards)
        self._terminated, self.has_ended = bool(terminated), bool(terminated or truncated)
