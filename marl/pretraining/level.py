"""A level: one town under one set of environment settings and one seed, with the delays of the baselines there."""

import math
from collections.abc import Iterable, Mapping

from marl_traffic.algorithms.spec import EnvSpec
from marl_traffic.algorithms.training.validation import count_failures
from marl_traffic.envs.signal_control.config import EnvConfig
from marl_traffic.envs.signal_control.controller_registry import create_controller
from marl_traffic.envs.signal_control.env import TrafficEnv
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario

DEADLOCK_FACTOR = 2
"""The factor on the delay ratio of an episode with a deadlock, whose delay would keep growing in a longer episode."""
_MIN_DELAY_S = 1  # keeps the ratio finite in an almost empty town


class Level:
    """Generates the town `name`. Every episode has the same `seed`, so each baseline has to run only once.

    Raises:
        InputError: The town has no traffic or no controllable signal under `config`.
    """

    def __init__(self, name: str, config: EnvConfig, seed: int) -> None:
        self.name = name
        self.config = config
        self.seed = seed
        self._scenario = load_scenario(name, config.seconds)
        self._env: TrafficEnv | None = None
        self._baseline_delays_s: dict[str, float] = {}
        self.spec = EnvSpec(**self.get_env().get_spec())

    def get_env(self) -> TrafficEnv:
        """Return the environment, which is created again after `release_env`."""
        if self._env is None:
            self._env = TrafficEnv(self._scenario, self.config)
        return self._env

    def release_env(self) -> None:
        """Free the memory of the environment."""
        if self._env is not None:
            self._env.close()
        self._env = None

    def measure_best_delay_s(self, baselines: Iterable[str], stop_below_s: float = 0) -> float:
        """Return the lowest delay of `baselines`, which run in order until one has less delay than `stop_below_s`."""
        delays_s = self._baseline_delays_s
        for name in baselines:
            if name not in delays_s and min(delays_s.values(), default=math.inf) >= stop_below_s:
                controller = create_controller(name, self.config)
                # A controller may change the settings, and with them the topology.
                topology = self.get_env().layout if controller.config == self.config else None
                delays_s[name] = controller.run(self._scenario, self.seed, topology=topology).trip_metrics.delay_s
        return min(delays_s.values())

    def has_deadlock(self, metrics: Mapping[str, float]) -> bool:
        """Return whether the episode with these `metrics` had a deadlock."""
        return count_failures(self.spec, [metrics]) > 0


def compute_delay_ratio(delay_s: float, baseline_delay_s: float) -> float:
    """Return the policy's delay over a baseline's. Above 1, the policy trails the baseline."""
    return max(delay_s, _MIN_DELAY_S) / max(baseline_delay_s, _MIN_DELAY_S)


def compute_regret(delay_ratio: float, has_deadlock: bool) -> float:
    """Return the logarithm of `delay_ratio`, with `DEADLOCK_FACTOR` applied if the episode had a deadlock."""
    return math.log(delay_ratio * DEADLOCK_FACTOR if has_deadlock else delay_ratio)
