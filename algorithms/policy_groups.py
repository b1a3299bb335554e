"""Policy groups: sets of agents that share one set of weights.

A grouped network has stacked weights, one set per agent, so it runs as one batched matrix product and is stored,
evaluated and exported like any independent policy. Training keeps the sets of a group equal.
"""

import fnmatch
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from marl_traffic.algorithms.settings import CommonSettings

if TYPE_CHECKING:
    from torch import Tensor, nn


def _convert_number_to_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _wrap_single_name(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


_Name = Annotated[str, BeforeValidator(_convert_number_to_text)]
_Names = Annotated[tuple[_Name, ...], Field(min_length=1), BeforeValidator(_wrap_single_name)]


class PolicyGroupSettings(CommonSettings):
    """The settings that divide the agents into groups."""

    policies: Annotated[dict[_Name, _Names], Field(min_length=1)] | None = None
    """Named groups of agents, by id or wildcard, that each share one set of weights: `{main: [A, B], side: "*"}`."""
    policies_to_train: _Names | None = None
    """The `policies` that learn. The others keep their initial weights. Unset: all."""


class PolicyGroups(NamedTuple):
    """The policy of each agent."""

    agent_policies: Sequence[str]
    """[agent] The name of each agent's policy."""
    trainable_policies: Collection[str]

    @property
    def group_indices(self) -> np.ndarray:
        """[agent] The index of each agent's policy among the sorted names."""
        return np.unique(self.agent_policies, return_inverse=True)[1]


def match_policies(patterns_by_policy: Mapping[str, Sequence[str]], agent_ids: Sequence[str]) -> list[str]:
    """Return the name of each agent's policy. An exact id precedes a wildcard, and a longer wildcard a shorter one.

    Raises:
        ValueError: An agent matches no policy or two equally, a pattern matches no agent, or a policy gets no agent.
    """
    matches: dict[str, list[tuple[float, str]]] = {agent_id: [] for agent_id in agent_ids}
    known_ids = ", ".join(agent_ids[:8]) + (", ..." if len(agent_ids) > 8 else "")
    for name, patterns in patterns_by_policy.items():
        for pattern in patterns:
            is_exact = pattern in matches
            matched_ids = [pattern] if is_exact else [key for key in matches if fnmatch.fnmatchcase(key, pattern)]
            if not matched_ids:
                raise ValueError(f"policies: '{pattern}' in '{name}' matches no agent. Use the ids {known_ids}.")
            for agent_id in matched_ids:
                matches[agent_id].append((np.inf if is_exact else len(pattern), name))
    agent_policies = [_select_policy(agent_id, matches[agent_id]) for agent_id in agent_ids]
    if unused_names := patterns_by_policy.keys() - agent_policies:
        raise ValueError(f"policies: no agent is left for '{min(unused_names)}'. Remove it, or list agents in it.")
    return agent_policies


def _select_policy(agent_id: str, matches: Sequence[tuple[float, str]]) -> str:
    if not matches:
        raise ValueError(f"policies: the agent '{agent_id}' has no policy. List it in one, or add '*' to one.")
    best_rank, _ = max(matches)
    first_name, *other_names = sorted({name for rank, name in matches if rank == best_rank})
    if other_names:
        raise ValueError(
            f"policies: the agent '{agent_id}' matches both '{first_name}' and '{other_names[0]}'. "
            "List its id in exactly one of them."
        )
    return first_name


def tie_gradients(networks: "nn.Module", groups: PolicyGroups) -> None:
    """Give each agent's stacked weights the mean gradient of its group, or zero if its policy is not trainable.

    Equal weights with equal gradients stay equal under any optimiser, up to rounding.
    """
    import torch

    from marl_traffic.algorithms.networks.layers import list_stacked_parameters

    parameters = [parameter for parameter in list_stacked_parameters(networks) if parameter.requires_grad]
    if not parameters:
        return
    indices, device = groups.group_indices, parameters[0].device
    is_trainable = np.isin(groups.agent_policies, list(groups.trainable_policies))
    is_member = np.arange(indices.max() + 1)[:, None] == indices  # [group, agent]
    mean_weights = is_member * is_trainable / is_member.sum(axis=1, keepdims=True)
    averaging_matrix = torch.tensor(mean_weights, dtype=torch.float32, device=device)
    group_indices = torch.tensor(indices, device=device)

    def average_gradient(gradient: "Tensor") -> "Tensor":
        return (averaging_matrix @ gradient.flatten(1))[group_indices].view(gradient.shape)

    for parameter in parameters:
        parameter.register_hook(average_gradient)
