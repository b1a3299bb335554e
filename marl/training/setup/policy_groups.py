"""The check that a run's policy groups fit its agents and its initial policy."""

from collections.abc import Sequence

import numpy as np

from marl_traffic.algorithms.policy_groups import match_policies
from marl_traffic.algorithms.spec import EnvSpec
from marl_traffic.config import Config
from marl_traffic.envs.errors import InputError
from marl_traffic.policies.policy import Policy


def check_policy_groups(config: Config, specs: Sequence[EnvSpec], initial_policy: Policy | None) -> None:
    """Raise `InputError` unless `policies` gives each agent one policy, whose agents start from the same weights."""
    if config.policies is None:
        return
    if len(specs) > 1 and len(config.policies) > 1:
        raise InputError("policies: several policies need one scenario under one timing. Remove policies.")
    agent_ids = [agent_id for spec in specs for agent_id in spec.agent_ids]
    agent_policies = _match_policies(config, agent_ids)
    if initial_policy is None or initial_policy.config.weights == "shared":
        return
    trained = initial_policy.config
    initial_policies = _match_policies(trained, agent_ids) if trained.policies else agent_ids
    for name in config.policies:
        if len(set(np.asarray(initial_policies)[np.asarray(agent_policies) == name])) > 1:
            raise InputError(
                f"policies: the agents of '{name}' have different weights in {config.init}. "
                "Start from a policy with shared weights, or split the groups of that policy without joining any."
            )


def _match_policies(config: Config, agent_ids: Sequence[str]) -> list[str]:
    assert config.policies is not None
    try:
        return match_policies(config.policies, agent_ids)
    except ValueError as error:
        raise InputError(str(error)) from None
