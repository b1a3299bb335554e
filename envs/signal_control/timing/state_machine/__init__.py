"""The execution of timing rules: which stages may be requested, and which states the signals then show."""

from marl_traffic.envs.signal_control.timing.state_machine.machine import SignalStateMachine

__all__ = ["SignalStateMachine"]
