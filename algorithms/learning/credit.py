"""Credit assignment: the combination of all agents' rewards that each agent learns from."""

import numpy as np

from marl_traffic.algorithms.settings import CommonSettings
from marl_traffic.algorithms.spec import EnvSpec


class CreditAssignment:
    """Maps rewards to credits. A credit is a weighted mean of rewards, so it has the scale of one agent's reward."""

    def __init__(self, spec: EnvSpec, config: CommonSettings) -> None:
        self._mode = config.credit
        self._hop_weights = _compute_hop_weights(spec, config) if config.credit == "hops" else None

    def assign(self, rewards: np.ndarray) -> np.ndarray:
        """Return the credits [..., agent] for `rewards` [..., agent]."""
        if self._hop_weights is not None:
            sources, weights = self._hop_weights
            return (rewards[..., sources] * weights).sum(axis=-1)
        if self._mode == "team":
            return np.broadcast_to(rewards.mean(axis=-1, keepdims=True), rewards.shape)
        return rewards


def _compute_hop_weights(spec: EnvSpec, config: CommonSettings) -> tuple[np.ndarray, np.ndarray]:
    """Return the agents within `config.hops` of each agent and their weights, both [agent, source], zero-padded."""
    import networkx  # slow to import, and every command imports this module

    graph = networkx.from_dict_of_lists({agent: row[row >= 0].tolist() for agent, row in enumerate(spec.neighbours)})
    distances_by_agent = dict(networkx.all_pairs_shortest_path_length(graph, cutoff=config.hops))
    sources = np.zeros((spec.agent_count, max(map(len, distances_by_agent.values()))), int)
    weights = np.zeros(sources.shape, np.float32)
    for agent, distances in distances_by_agent.items():
        # A fixed order fixes the rounding of the weighted sum.
        for column, (distance, source) in enumerate(sorted((hops, other) for other, hops in distances.items())):
            sources[agent, column] = source
            weights[agent, column] = config.hop_discount**distance
    return sources, weights / weights.sum(axis=1, keepdims=True)
