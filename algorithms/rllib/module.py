"""One RLModule for all agents."""

from typing import Any

import numpy as np
from gymnasium import spaces
from ray.rllib.core.rl_module.torch import TorchRLModule

from marl_traffic.algorithms.action_selection import build_network
from marl_traffic.algorithms.config import load_learning_config
from marl_traffic.algorithms.losses import masked_argmax
from marl_traffic.algorithms.spec import EnvSpec, ObservationBatch


class SpecSpace(spaces.Box):
    """An observation space that carries the `EnvSpec`, because RLlib builds modules from spaces alone."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(-np.inf, np.inf, (spec.agent_count, *spec.feature_shape))
        self.env_spec = spec


class MultiAgentModule(TorchRLModule):
    """Wraps the acting network. A batch holds the fields of `ObservationBatch`, each [batch, time, agent, ...]."""

    def setup(self) -> None:
        self.env_spec = self.observation_space.env_spec
        self.network = build_network(self.env_spec, load_learning_config(self.model_config["learning_settings"]))

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        observations = ObservationBatch(**batch)
        scores, _summary, memory = self.network(observations)
        return {"scores": scores, "actions": masked_argmax(scores, observations.mask[:, -1]), "memory": memory}
