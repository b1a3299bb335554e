"""Action schemes, which map the agents' actions to stage requests."""

from collections.abc import Sequence

import numpy as np

from marl_traffic.envs.signal_control.timing.state_machine import SignalStateMachine


class StageScheme:
    """Action i requests stage i.

    Args:
        state_machine: Receives the requests.
        stage_counts: [agent] The number of stages.

    Attributes:
        action_counts: [agent] The number of actions.
        target_stages: [agent, current stage, action] The stage that the action requests.
        green_lengths_s: [action] The green time that the action commits to, or 0.
        held_until_ms: [agent] When the committed green time ends.
    """

    def __init__(self, state_machine: SignalStateMachine, stage_counts: np.ndarray) -> None:
        self._state_machine = state_machine
        self._agents = np.arange(len(stage_counts))
        self._stages = np.arange(stage_counts.max(initial=1))
        self.action_counts = stage_counts
        self.target_stages = np.tile(self._stages, (len(stage_counts), len(self._stages), 1))
        self.green_lengths_s = np.zeros(len(self._stages))
        self.held_until_ms = np.zeros_like(self._agents)

    def reset(self, now_ms: int) -> None:
        """Start an episode at `now_ms`."""
        self.held_until_ms = np.full_like(self._agents, now_ms)

    def get_mask(self, now_ms: int) -> np.ndarray:
        """Return [agent, action] whether the action is allowed. At least one action per agent is."""
        return self._state_machine.allowed

    def apply_actions(self, now_ms: int, actions: np.ndarray) -> None:
        """Request the stages for `actions` [agent], all of which must be allowed."""
        self._state_machine.request(actions)

    def get_default_actions(self, mask: np.ndarray) -> np.ndarray:
        """Return [agent] the replacement for a forbidden action: one that keeps the stage, if `mask` allows it."""
        stage = self._state_machine.stage
        keeps_stage = self.target_stages[self._agents, stage] == stage[:, None]
        return (mask * (1 + keeps_stage)).argmax(axis=1)


class AdvanceScheme(StageScheme):
    """Action 0 keeps the stage, and action 1 requests the next stage in the plan's order."""

    def __init__(self, state_machine: SignalStateMachine, stage_counts: np.ndarray) -> None:
        super().__init__(state_machine, stage_counts)
        self.action_counts = np.full_like(stage_counts, 2)
        self.target_stages = (self._stages[:, None] + [0, 1]) % stage_counts[:, None, None]
        self.green_lengths_s = np.zeros(2)

    def get_mask(self, now_ms: int) -> np.ndarray:
        targets = self.target_stages[self._agents, self._state_machine.stage]
        return self._state_machine.allowed[self._agents[:, None], targets]

    def apply_actions(self, now_ms: int, actions: np.ndarray) -> None:
        self._state_machine.request(self.target_stages[self._agents, self._state_machine.stage, actions])


class DurationScheme(StageScheme):
    """When a green ends, action i gives the next stage `lengths_ms[i]`. Until then, only action 0 is allowed."""

    def __init__(self, state_machine: SignalStateMachine, stage_counts: np.ndarray, lengths_ms: Sequence[int]) -> None:
        super().__init__(state_machine, stage_counts)
        self._lengths_ms = np.array(lengths_ms)
        self._next_stages = (self._stages + 1) % stage_counts[:, None]
        self.action_counts = np.full_like(stage_counts, len(lengths_ms))
        self.target_stages = np.repeat(self._next_stages[..., None], len(lengths_ms), axis=2)
        self.green_lengths_s = self._lengths_ms / 1000

    def get_mask(self, now_ms: int) -> np.ndarray:
        return self._find_advancing_agents(now_ms)[:, None] | (np.arange(len(self._lengths_ms)) == 0)

    def apply_actions(self, now_ms: int, actions: np.ndarray) -> None:
        machine, is_advancing = self._state_machine, self._find_advancing_agents(now_ms)
        next_stage = self._next_stages[self._agents, machine.stage]
        machine.request(np.where(is_advancing, next_stage, machine.stage), not_before_ms=self.held_until_ms)
        green_end_ms = machine.stage_since_ms + self._lengths_ms[actions]
        self.held_until_ms = np.where(is_advancing, green_end_ms, self.held_until_ms)

    def _find_advancing_agents(self, now_ms: int) -> np.ndarray:
        """Return [agent] whether the green ends in this interval, as committed or because of a maximum red."""
        machine = self._state_machine
        if not machine.is_constrained:  # RESCO's protocol only switches at decisions
            return self.held_until_ms <= now_ms
        is_expiring = self.held_until_ms < now_ms + machine.interval_ms
        may_keep = machine.allowed[self._agents, machine.stage]
        may_advance = machine.allowed[self._agents, self._next_stages[self._agents, machine.stage]]
        return may_advance & (is_expiring | ~may_keep)
