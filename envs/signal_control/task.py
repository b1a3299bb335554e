"""The part of the environment that is the same in every episode."""

from functools import cached_property
from xml.etree.ElementTree import Element

import numpy as np

from marl_traffic.envs.plugins import resolve_plugin
from marl_traffic.envs.signal_control.config import EnvConfig
from marl_traffic.envs.signal_control.deadlocks.conflicts import TurnConflicts
from marl_traffic.envs.signal_control.deadlocks.guard import DeadlockGuard
from marl_traffic.envs.signal_control.incidents import create_incident_elements
from marl_traffic.envs.signal_control.observations import OBSERVATIONS
from marl_traffic.envs.signal_control.sensing.lane_mapping import LaneMapping
from marl_traffic.envs.signal_control.sensing.rewards import REWARDS
from marl_traffic.envs.signal_control.sensing.traffic import get_loop_id
from marl_traffic.envs.signal_control.timing.action_schemes import AdvanceScheme, DurationScheme, StageScheme
from marl_traffic.envs.signal_control.timing.rules import round_up_to_step
from marl_traffic.envs.signal_control.timing.state_machine import SignalStateMachine
from marl_traffic.envs.signal_control.topology import Topology, derive_topology
from marl_traffic.envs.sumo.scenarios.scenario import Scenario
from marl_traffic.envs.sumo.scenarios.switching import remove_signal_schedules
from marl_traffic.envs.sumo.tools import create_element


class SignalControlTask:
    """A scenario and a config, with everything that is derived from them. It holds no simulation.

    Args:
        scenario: The network and demand.
        config: The settings.
        topology: The result of `derive_topology(scenario, config)`, if the caller already has it.
        needs_loops: Add induction loops for `Traffic.passed` even if the observation and the rewards do not read it.

    Attributes:
        episode_steps: The number of decisions in an episode.
        observation_plugin: The function or class of the observation.
        reward_plugins: The function or class of each reward.
        sumo_options: The scenario's options, without the time-of-day schedules of the controlled signals.
        sumo_additions: The induction loops and the incident that each episode adds to the scenario.

    Raises:
        InputError: The scenario has no controllable signal, or a setting does not apply to it.
    """

    def __init__(
        self, scenario: Scenario, config: EnvConfig, *, topology: Topology | None = None, needs_loops: bool = False
    ) -> None:
        self.scenario = scenario
        self.config = config
        self.observation_plugin = resolve_plugin("observation", config.observation, OBSERVATIONS)
        self.reward_plugins = {name: resolve_plugin("reward", name, REWARDS) for name in config.reward}
        self.topology = topology or derive_topology(scenario, config)
        self.topology.require_signals(scenario.name)
        self.lane_mapping = LaneMapping(self.topology)
        self.episode_steps = len(range(scenario.begin_ms, scenario.end_ms, self.topology.interval_ms))
        self.sumo_options = remove_signal_schedules(scenario, set(self.topology.ids))
        # Loops slow SUMO down, so they are added only if something may read them.
        loops = _create_loops(self.topology) if needs_loops or _may_read_loops(config) else []
        self.sumo_additions = [*loops, *create_incident_elements(scenario, self.topology, config)]

    def create_state_machine(self) -> SignalStateMachine:
        """Return a new state machine for the controlled signals."""
        topology = self.topology
        return SignalStateMachine(topology.ids, [signal.rules for signal in topology.signals], topology.interval_ms)

    def create_action_scheme(self, state_machine: SignalStateMachine) -> StageScheme:
        """Return the configured action scheme, which sends its requests to `state_machine`."""
        stage_counts = self.topology.stage_counts
        match self.config.actions:
            case "stage":
                return StageScheme(state_machine, stage_counts)
            case "advance":
                return AdvanceScheme(state_machine, stage_counts)
            case "duration":
                lengths_ms = np.rint(np.array(self.config.green_lengths_s) * 1000).astype(int)
                rounded_ms = round_up_to_step(lengths_ms, self.scenario.step_ms)
                return DurationScheme(state_machine, stage_counts, rounded_ms.tolist())

    def create_deadlock_guard(self) -> DeadlockGuard | None:
        """Return a new guard, or None if it is off, or if the action scheme keeps the plan's order of stages."""
        if not self.config.deadlock_guard or self.config.actions != "stage" or not self._turn_conflicts.crossed.any():
            return None
        return DeadlockGuard(self.topology, self._turn_conflicts)

    @cached_property
    def _turn_conflicts(self) -> TurnConflicts:
        return TurnConflicts(self.topology, self.lane_mapping)


def _may_read_loops(config: EnvConfig) -> bool:
    has_plugins = config.observation not in OBSERVATIONS or not config.reward.keys() <= REWARDS.keys()
    return has_plugins or config.sensing == "loops" or "throughput" in config.reward


def _create_loops(topology: Topology) -> list[Element]:
    period_s = topology.interval_ms / 1000
    return [
        create_element(
            "inductionLoop", id=get_loop_id(lane), lane=lane, pos=-0.1, friendlyPos=True, period=period_s, file="NUL"
        )
        for lane in topology.stop_lines
    ]
