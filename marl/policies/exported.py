"""An ONNX export as a signal controller. This needs neither Ray nor torch."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict

import numpy as np
from pydantic import BaseModel

from marl_traffic.config import Config, validate_settings
from marl_traffic.envs.errors import InputError
from marl_traffic.envs.paths import expand_user_path
from marl_traffic.envs.signal_control.controller_registry import Controller
from marl_traffic.envs.signal_control.env import TrafficEnv
from marl_traffic.envs.signal_control.sensing.traffic import Traffic
from marl_traffic.envs.sumo.scenarios.scenario import Scenario
from marl_traffic.files import create_damaged_file_error, parse_record
from marl_traffic.policies.compatibility import (
    build_env_config,
    check_heuristic_version,
    check_signals,
    find_legacy_selection,
)
from marl_traffic.policies.integrity import verify_weights
from marl_traffic.policies.policy import HEADER_KEY, PolicyIdentity

if TYPE_CHECKING:
    import onnx

FORMAT = 1


class _SignalRecord(TypedDict):
    id: str
    phases: list[str]
    movements: list[str]
    neighbours: list[str]
    switch_s: list[list[float]]


class _Header(BaseModel):
    """The fields that loading needs. The defaults apply to files from release 0.3.0 and earlier."""

    config: dict[str, Any]
    policy: PolicyIdentity
    signals: list[_SignalRecord]
    checksum: str | None = None
    heuristic_version: int = 1


@dataclass(frozen=True)
class ExportedPolicy:
    """A verified file from `marl export`."""

    content: bytes
    config: Config
    header: _Header
    label: str
    """As `Policy.label`."""

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Load the ONNX file at `path`, or raise `InputError` if it is missing or damaged."""
        import onnx

        try:
            content = expand_user_path(path).read_bytes()
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Pass a file that `marl export` wrote.") from None
        try:
            model = onnx.load_from_string(content)
            weights = get_onnx_weights(model)
            metadata = _create_session(content).get_modelmeta().custom_metadata_map
        except Exception as error:  # the errors of protobuf and onnxruntime have no common base class
            raise create_damaged_file_error(path, error) from None
        header = parse_record(metadata.get(HEADER_KEY, "null"), path, FORMAT, _Header)
        verify_weights(path, weights, header.checksum)
        return cls(content, validate_settings(Config, header.config, path), header, header.policy.format_label(path))

    @property
    def is_unfinished(self) -> bool:
        """Whether it was exported from a run that had not finished training."""
        return self.header.policy.unfinished

    @property
    def is_legacy(self) -> bool:
        """Whether release 0.3.0 or an earlier one exported it."""
        return self.header.checksum is None

    def find_legacy_selection(self, scenario: Scenario) -> tuple[str, ...] | None:
        """Return the signals to select so that an export of release 0.3.0 runs on `scenario`, if it needs any."""
        signal_ids = [signal["id"] for signal in self.header.signals]
        return find_legacy_selection(signal_ids, self.config, scenario) if self.is_legacy else None

    def get_identity(self) -> dict[str, Any]:
        """Return the identity of the policy that was exported. See `Policy.get_identity`."""
        return self.header.policy.model_dump()

    def create_controller(self, name: str, scenario: Scenario, requested: Config) -> Controller:
        """Return a signal controller, or raise `InputError` if `scenario` has another network than the export."""
        config = build_env_config(name, self.config, requested, plugin_keys=["observation"])
        if config.actions != self.config.actions:
            raise InputError(
                f"{name} was exported with actions={self.config.actions}, not {config.actions}. Export it again."
            )
        check_heuristic_version(name, self.config, self.header.heuristic_version)
        self._check_network(name, TrafficEnv(scenario, config))
        return Controller(name, config, functools.partial(_OnnxController, self.content))

    def _check_network(self, name: str, env: TrafficEnv) -> None:
        exported_signals: dict[str, Any] = {signal["id"]: signal for signal in self.header.signals}
        exported_stages = {signal_id: signal["phases"] for signal_id, signal in exported_signals.items()}
        check_signals(name, exported_stages, env, compare_stages=True)
        compared_fields = {"movements": "movements", "neighbours": "neighbours"}
        # Release 0.3.0 derived other switch times from the same plans. They are only an input of the network, and the
        # signal state machine enforces the current ones.
        if not self.is_legacy or env.config.timing != self.config.timing:
            compared_fields["switch_s"] = "switch times"
        for signal in env.layout.describe():
            for field, description in compared_fields.items():
                if signal[field] != exported_signals[signal["id"]][field]:
                    raise InputError(
                        f"{name} was created for other {description} at '{signal['id']}'. "
                        "Export it for this network and timing."
                    )


def get_onnx_weights(model: "onnx.ModelProto") -> dict[str, np.ndarray]:
    """Return the initializers of `model` by name."""
    from onnx import external_data_helper, numpy_helper

    if any(map(external_data_helper.uses_external_data, model.graph.initializer)):
        raise ValueError("it refers to weights in other files")
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def _create_session(content: bytes) -> Any:
    """Create it from bytes, so that a model cannot refer to other files."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # errors only
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


class _OnnxController:
    """Runs the model for one episode, feeding its actions and memory back as inputs."""

    def __init__(self, content: bytes) -> None:
        self._session = _create_session(content)
        # The export omits the inputs that the network does not use.
        self._input_shapes = {node.name: node.shape for node in self._session.get_inputs()}
        self._recurrent_inputs = {
            "last_action": np.zeros(self._input_shapes["mask"][0], np.int64),
            "memory": np.zeros(self._input_shapes.get("memory", 0), np.float32),
        }
        self._all_heard = np.ones(self._input_shapes.get("heard", 0), bool)

    def __call__(self, traffic: Traffic) -> np.ndarray:
        observed = {name: field for name, field in traffic.observation._asdict().items() if field is not None}
        inputs = {"heard": self._all_heard, "late": observed["features"], **observed, **self._recurrent_inputs}
        actions, _, sent, *memory = self._session.run(None, {name: inputs[name] for name in self._input_shapes})
        self._recurrent_inputs["last_action"] = actions
        if memory:
            self._recurrent_inputs["memory"] = memory[0]
        traffic.record_transmissions(*sent.tolist())
        return np.asarray(actions)
