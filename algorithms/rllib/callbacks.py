"""RLlib's episode and sample callbacks, on array environments."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.utils import force_list
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from marl_traffic.algorithms.spec import convert_observation

EPISODE_CALLBACKS = ("on_episode_created", "on_episode_start", "on_episode_step", "on_episode_end", "on_sample_end")
_INITIAL_EVENT_COUNT = 2  # on_episode_created and on_episode_start


def has_callback(config: Any, name: str) -> bool:
    """Return whether the RLlib `config` has a callable for the event `name`, or a class that overrides it."""
    default_method = getattr(RLlibCallback, name)
    is_overridden = any(
        getattr(callback_class, name, None) is not default_method
        for callback_class in force_list(config.callbacks_class)
    )
    return is_overridden or bool(getattr(config, f"callbacks_{name}", None))


class CallbackOutput(NamedTuple):
    """What the callbacks of one request have produced."""

    metrics: dict[str, Any]
    """The reduced statistics of their `metrics_logger`."""
    custom_data: dict[str, Any]
    """`episode.custom_data`, which a replay on another runner starts from."""


class RunnerCallbacks:
    """Calls the user's callbacks for one runner. Without episode callbacks, no per-agent data is built."""

    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self._objects = [callback_class() for callback_class in force_list(runner.config.callbacks_class)]
        self._needs_episodes = any(has_callback(runner.config, name) for name in EPISODE_CALLBACKS)
        self._recorder: _EpisodeRecorder | None = None

    def call(self, name: str, metrics_logger: MetricsLogger, **kwargs: Any) -> None:
        """Call the callbacks of the event `name`."""
        functions = getattr(self._runner.config, f"callbacks_{name}")
        kwargs |= {"env_runner": self._runner, "metrics_logger": metrics_logger}
        make_callback(name, self._objects, functions, kwargs=kwargs)

    def wrap_env(
        self,
        task_index: int,
        key: Hashable,
        metrics_logger: MetricsLogger,
        replayed_step_count: int = 0,
        custom_data: dict[str, Any] | None = None,
    ) -> Any:
        """Return the environment for one episode, wrapped so that its `reset` and `step` call the callbacks.

        Args:
            task_index: The index of the environment in the runner.
            key: Identifies the episode. A retry with the same key skips the events of the failed request.
            metrics_logger: Passed to the callbacks.
            replayed_step_count: The initial steps whose events an earlier request has reported.
            custom_data: `episode.custom_data` after these steps.
        """
        runner = self._runner
        if not self._needs_episodes:
            return runner.envs[task_index]
        handled_event_count = replayed_step_count and _INITIAL_EVENT_COUNT + replayed_step_count
        previous = self._recorder
        if previous is not None and previous.key == key and previous.has_unreported_events:
            metrics_logger, handled_event_count = previous.metrics_logger, previous.handled_event_count
            custom_data = previous.episode.custom_data
        agent_ids = runner.specs.tasks[task_index].agent_ids
        agent_policies = dict(zip(agent_ids, runner.config.list_agent_policies(agent_ids), strict=True))
        episode = MultiAgentEpisode(str(key), agent_module_ids=agent_policies)
        episode.custom_data.update(custom_data or {})
        self._recorder = _EpisodeRecorder(
            self, runner.envs[task_index], runner.module, key, agent_ids, episode, metrics_logger, handled_event_count
        )
        return self._recorder

    def finish_sample(self, step_count: int) -> CallbackOutput | None:
        """Call `on_sample_end` with the last `step_count` steps. Return None if there are no episode callbacks."""
        recorder = self._recorder
        if recorder is None:
            return None
        episode = recorder.episode
        if has_callback(self._runner.config, "on_sample_end"):
            self.call("on_sample_end", recorder.metrics_logger, samples=[episode[len(episode) - step_count :]])
        recorder.has_unreported_events = False
        return CallbackOutput(recorder.metrics_logger.reduce(), episode.custom_data)


class _EpisodeRecorder:
    """An `ArrayEnv` that copies each step into `episode`, and calls the callbacks of the events that are new."""

    def __init__(
        self,
        callbacks: RunnerCallbacks,
        env: Any,
        module: Any,
        key: Hashable,
        agent_ids: Sequence[str],
        episode: MultiAgentEpisode,
        metrics_logger: MetricsLogger,
        handled_event_count: int,
    ) -> None:
        self._callbacks = callbacks
        self._env = env
        self._module = module
        self._agent_ids = agent_ids
        self._event_count = 0
        self.key = key
        self.episode = episode
        self.metrics_logger = metrics_logger
        self.handled_event_count = handled_event_count
        self.has_unreported_events = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        self._handle_event("on_episode_created")
        observation = self._env.reset(*args, **kwargs)
        self.episode.add_env_reset(**self._split_observation(observation))
        self._handle_event("on_episode_start")
        return observation

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, bool, bool]:
        observation, rewards, terminated, truncated = self._env.step(actions)
        self.episode.add_env_step(
            **self._split_observation(observation),
            actions=dict(zip(self._agent_ids, actions.tolist(), strict=True)),
            rewards=dict(zip(self._agent_ids, rewards.tolist(), strict=True)),
            terminateds={"__all__": bool(terminated)},
            truncateds={"__all__": bool(truncated and not terminated)},
        )
        self._handle_event("on_episode_step")
        if terminated or truncated:
            self._handle_event("on_episode_end", prev_episode_chunks=[])
        return observation, rewards, terminated, truncated

    def _split_observation(self, observation: Any) -> dict[str, dict[str, Any]]:
        """Return `observations` and `infos` by agent id, as copies, because an environment may reuse its arrays."""
        fields = convert_observation(observation)
        active = np.ones(len(self._agent_ids), bool) if fields.active is None else fields.active
        infos = [
            {"action_mask": mask, "active": is_active}
            for mask, is_active in zip(fields.mask.copy(), active.tolist(), strict=True)
        ]
        return {
            "observations": dict(zip(self._agent_ids, fields.features.copy(), strict=True)),
            "infos": dict(zip(self._agent_ids, infos, strict=True)),
        }

    def _handle_event(self, name: str, **kwargs: Any) -> None:
        self._event_count += 1
        if self._event_count <= self.handled_event_count:
            return
        self.has_unreported_events = True
        kwargs |= {"episode": self.episode, "env": self._env, "rl_module": self._module, "env_index": 0}
        self._callbacks.call(name, self.metrics_logger, **kwargs)
        # Counted afterwards, so that a retry does not hide a callback's exception.
        self.handled_event_count = self._event_count
