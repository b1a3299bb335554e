"""The link between a simulation and a controller: traffic states out, signal states in."""

import numpy as np

from marl_traffic.envs.errors import InputError
from marl_traffic.envs.signal_control.observations import Observer
from marl_traffic.envs.signal_control.sensing.faults.injector import FaultInjector
from marl_traffic.envs.signal_control.sensing.lane_mapping import OFF_ROAD
from marl_traffic.envs.signal_control.sensing.traffic import SensingContext, SignalState, Traffic
from marl_traffic.envs.signal_control.task import SignalControlTask
from marl_traffic.envs.sumo.simulator import Simulator


class ControlLoop:
    """The sensing and signal state of one episode. The caller owns the simulator, and advances it.

    A decision consists of `sense_traffic`, `request_actions`, and showing the result of `pop_signal_changes` while
    the simulation runs to the next decision. The constructor senses the first state.

    Args:
        task: The scenario and settings.
        simulator: A simulation of the scenario that has not been stepped.
        seed: The seed of the sensing faults.

    Attributes:
        traffic: The latest state, as the agents sense it.
        true_traffic: The same state without sensing faults. Rewards and the maximum red use this one.
        transmissions: The totals of vehicle reports and of messages between agents.
        report_lead_ms: If not 0, call `send_vehicle_reports` this long before each decision.
    """

    def __init__(self, task: SignalControlTask, simulator: Simulator, seed: int) -> None:
        scenario, config, topology, lane_mapping = task.scenario, task.config, task.topology, task.lane_mapping
        self._agents = np.arange(len(topology.ids))
        self._state_machine = task.create_state_machine()
        self._action_scheme = task.create_action_scheme(self._state_machine)
        self._state_machine.reset(scenario.begin_ms)
        self._action_scheme.reset(scenario.begin_ms)
        self._deadlock_guard = task.create_deadlock_guard()
        self._faults = None
        if config.has_sensing_faults:
            self._faults = FaultInjector(scenario, config, topology, lane_mapping, seed)
        self.report_lead_ms = self._faults.report_lead_ms if self._faults else 0
        self._context = SensingContext(
            scenario,
            config,
            topology,
            lane_mapping,
            seed,
            blind=self._faults.blind if self._faults else np.zeros(lane_mapping.shape),
            compute_observation=Observer(config.observation, task.observation_plugin, self._faults).compute_observation,
            simulator=simulator,
            time_ms=scenario.begin_ms,
        )
        self.transmissions = self._context.transmissions
        self.traffic = self.true_traffic = Traffic(self._context, self._get_signal_state())
        self.sense_traffic(scenario.begin_ms)

    @property
    def time_ms(self) -> int:
        """The simulation time at which the traffic was last read."""
        return self._context.time_ms

    def sense_traffic(self, time_ms: int) -> Traffic:
        """Begin the decision at `time_ms`, which the simulator has reached, and return the new `traffic`."""
        true_traffic = self.read_true_traffic(time_ms)
        calls = true_traffic.detect_calls() if self._state_machine.is_constrained else None
        self._state_machine.update_allowed_stages(time_ms, calls)
        true_traffic.signal_state = self._get_signal_state()  # the action mask depends on the calls
        if self._faults:
            self.traffic = self._faults.degrade_traffic(true_traffic)
        else:
            self.traffic = true_traffic
            if self._context.config.sensing == "connected":
                true_traffic.record_vehicle_reports(true_traffic.vehicles.lane != OFF_ROAD)
        if self._deadlock_guard:
            mask = self._deadlock_guard.restrict_mask(self.traffic)
            self.traffic.signal_state = true_traffic.signal_state = true_traffic.signal_state._replace(mask=mask)
        return self.traffic

    def read_true_traffic(self, time_ms: int) -> Traffic:
        """Update `true_traffic` to `time_ms`, which the simulator has reached, without beginning a decision."""
        self._context.time_ms = time_ms
        self.true_traffic = Traffic(self._context, self.true_traffic.signal_state)
        return self.true_traffic

    def send_vehicle_reports(self, time_ms: int) -> None:
        """Send the reports that are due at `time_ms`, `report_lead_ms` before a decision."""
        if self._faults:
            self._faults.send_reports(self.read_true_traffic(time_ms))

    def request_actions(self, actions: np.ndarray) -> None:
        """Schedule the signal changes for `actions` [agent], after `replace_masked_actions`."""
        self._action_scheme.apply_actions(self.time_ms, self.replace_masked_actions(actions))

    def replace_masked_actions(self, actions: np.ndarray) -> np.ndarray:
        """Replace each masked action by one that keeps the stage or, if that is masked too, by another allowed action.

        Raises:
            InputError: `actions` has the wrong shape or type, or a value outside the action space.
        """
        actions, mask = np.asarray(actions), self.traffic.mask
        _validate_actions(actions, *mask.shape)
        is_allowed = mask[self._agents, actions]
        if not all(is_allowed.tolist()):
            actions = np.where(is_allowed, actions, self._action_scheme.get_default_actions(mask))
        return actions.astype(int)

    def pop_signal_changes(self, before_ms: int) -> list[tuple[int, str, str]]:
        """Remove and return the scheduled (time in ms, signal id, state) changes before `before_ms`, in order."""
        return self._state_machine.pop_changes_before(before_ms)

    def detach(self) -> None:
        """Mark the simulation as ended, so that no `Traffic` reads from it or from a later one."""
        self._context.simulator = None

    def _get_signal_state(self) -> SignalState:
        machine, scheme = self._state_machine, self._action_scheme
        return SignalState(machine.stage, machine.stage_since_ms, scheme.held_until_ms, scheme.get_mask(self.time_ms))


def _validate_actions(actions: np.ndarray, agent_count: int, action_count: int) -> None:
    if actions.shape != (agent_count,) or actions.dtype.kind not in "iu":
        raise InputError(
            f"Actions must be {agent_count} integers, one per signal; got {actions.dtype} {actions.shape}."
        )
    values = actions.tolist()  # on short arrays, Python's min and max are faster than numpy's
    if min(values) < 0 or max(values) >= action_count:
        raise InputError(f"Actions must lie between 0 and {action_count - 1}; got {min(values)} to {max(values)}.")
