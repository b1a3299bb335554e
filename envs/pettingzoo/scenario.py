"""The scenario `pettingzoo:MODULE:CALLABLE`: import it, validate it, and measure it under random actions."""

import hashlib
import importlib
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from marl_traffic.envs import plugins
from marl_traffic.envs.errors import InputError

if TYPE_CHECKING:
    from gymnasium import spaces

PREFIX = "pettingzoo:"
MAX_AGENTS = 4096
MAX_EPISODE_STEPS = 100_000
"""Longer episodes are truncated."""
PROBE_STEPS = 500
"""Random episodes are run until they total this many steps."""


@dataclass(frozen=True)
class PettingZooScenario:
    """A validated environment factory, as data that can be sent to workers. Tuples are indexed by agent."""

    name: str
    """`pettingzoo:MODULE:CALLABLE`"""
    agents: tuple[Hashable, ...]
    observation_spaces: tuple[spaces.Space[Any], ...]
    """Without action masks."""
    action_spaces: tuple[spaces.Discrete, ...]
    state_size: int
    """The length of the flattened `state()`, or 0 if there is none."""
    episode_steps: int
    """The mean episode length under random actions."""
    reward_magnitude: float
    """The mean absolute value of the non-zero rewards under random actions, or 0 if there were none."""
    hashes: dict[str, str]
    """The SHA-256 of the source file of MODULE, by scenario name."""
    problems: tuple[str, ...] = ()
    seconds: None = None
    """These environments have no simulated time."""

    @property
    def digest(self) -> str:
        """Equal for the same callable in the same source file."""
        return hashlib.sha256(f"{self.name} {self.hashes[self.name]}".encode()).hexdigest()[:16]


def is_pettingzoo_scenario(name: object) -> bool:
    """Return whether `name` has the form `pettingzoo:...`. Such a name imports code when it is loaded."""
    return isinstance(name, str) and name.startswith(PREFIX)


def create_parallel_env(name: str) -> Any:
    """Import the callable that `name` refers to, and return the `ParallelEnv` that it creates."""
    from pettingzoo import AECEnv

    import_path = name.removeprefix(PREFIX)
    if import_path.count(":") != 1:
        raise InputError(
            f"{name}: expected {PREFIX}MODULE:CALLABLE, such as {PREFIX}mpe2.simple_spread_v4:parallel_env."
        )
    factory = plugins.resolve_plugin("environment", import_path, {})
    try:
        env = factory()
    except Exception as error:
        raise InputError(
            f"{name}: calling it without arguments raised {type(error).__name__}: {error}. "
            "To pass arguments, define a function that creates the environment, and name that."
        ) from error
    if isinstance(env, AECEnv) or not hasattr(env, "possible_agents"):
        raise InputError(
            f"{name}: expected a PettingZoo ParallelEnv with possible_agents, got {type(env).__name__}. "
            "Most modules provide one as `parallel_env`."
        )
    return env


def load_pettingzoo_scenario(name: str) -> PettingZooScenario:
    """Validate the environment `name`, and measure it over a few seeded episodes of random actions.

    Raises:
        InputError: If it cannot be imported, is not a `ParallelEnv` with discrete actions, or fails in an episode.
    """
    from marl_traffic.envs.pettingzoo.action_masks import remove_mask_space

    env = create_parallel_env(name)
    try:
        agents = tuple(env.possible_agents)
        observation_spaces = tuple(remove_mask_space(env.observation_space(agent)) for agent in agents)
        action_spaces = tuple(env.action_space(agent) for agent in agents)
        _validate_spaces(name, agents, observation_spaces, action_spaces)
        episode_steps, reward_magnitude = _run_random_episodes(name, env)
        state_size = _measure_state_size(env)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name}: a trial episode raised {type(error).__name__}: {error}") from error
    finally:
        env.close()
    source_file = getattr(importlib.import_module(name.split(":")[1]), "__file__", None)
    hashes = {name: hashlib.sha256(Path(source_file).read_bytes() if source_file else b"").hexdigest()}
    return PettingZooScenario(
        name, agents, observation_spaces, action_spaces, state_size, episode_steps, reward_magnitude, hashes
    )


def _validate_spaces(
    name: str, agents: tuple[Hashable, ...], observation_spaces: tuple[Any, ...], action_spaces: tuple[Any, ...]
) -> None:
    from gymnasium import spaces

    if not 1 <= len(agents) <= MAX_AGENTS:
        raise InputError(f"{name}: possible_agents must hold 1 to {MAX_AGENTS:,} agents, not {len(agents):,}.")
    for agent, observation_space, action_space in zip(agents, observation_spaces, action_spaces, strict=True):
        if not isinstance(action_space, spaces.Discrete):
            raise InputError(
                f"{name}: agent '{agent}' has the action space {action_space}. Only Discrete spaces are supported."
            )
        if not observation_space.is_np_flattenable:
            raise InputError(
                f"{name}: agent '{agent}' has the observation space {observation_space}, which has no fixed size."
            )


def _run_random_episodes(name: str, env: Any) -> tuple[int, float]:
    """Return the mean episode length, and the mean magnitude of the non-zero rewards."""
    from marl_traffic.envs.pettingzoo.action_masks import get_action_mask

    generator = np.random.default_rng(0)

    def sample_action(agent: Hashable) -> int:
        space, mask = env.action_space(agent), get_action_mask(observations[agent], infos.get(agent, {}))
        return int(space.start + generator.choice(space.n if mask is None else np.flatnonzero(mask)))

    episode_lengths: list[int] = []
    magnitudes: list[float] = []
    while sum(episode_lengths) < PROBE_STEPS:
        observations, infos = env.reset(seed=len(episode_lengths))
        step_count = 0
        while env.agents and step_count < MAX_EPISODE_STEPS:
            observations, rewards, _, _, infos = env.step({agent: sample_action(agent) for agent in env.agents})
            magnitudes += [abs(float(reward)) for reward in rewards.values() if reward]
            step_count += 1
        if env.agents:
            raise InputError(f"{name}: an episode did not end within {MAX_EPISODE_STEPS:,} steps. Add a time limit.")
        if not step_count:
            raise InputError(f"{name}: `agents` is empty after reset(). Set it to the agents that act first.")
        episode_lengths.append(step_count)
    if not np.isfinite(magnitudes).all():
        raise InputError(f"{name}: a reward in a trial episode is NaN or infinite.")
    return round(fmean(episode_lengths)), fmean(magnitudes or [0])


def _measure_state_size(env: Any) -> int:
    env.reset(seed=0)
    try:
        return int(np.size(env.state()))
    except NotImplementedError:
        return 0
