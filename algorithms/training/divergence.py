"""Checks that stop training before a NaN or an infinity reaches a stored policy or a checkpoint."""

import math

import numpy as np

from marl_traffic.algorithms.errors import DivergenceError
from marl_traffic.algorithms.networks.weights import Weights
from marl_traffic.algorithms.settings import CommonSettings
from marl_traffic.algorithms.spec import Fragment


def check_fragment(fragment: Fragment, config: CommonSettings, episode: int) -> None:
    """Raise `DivergenceError` unless the observations and scaled rewards of the 1-based `episode` are finite."""
    arrays = {
        "an observation": fragment.observations.features,
        "a global state": fragment.observations.state,
        "a reward": fragment.rewards,
        "an entity cost": fragment.entity_costs,
    }
    for description, values in arrays.items():
        if values is not None and not np.isfinite(values).all():
            raise DivergenceError(
                f"In episode {episode}, the environment returned {description} that is NaN or infinite. "
                "Correct the function or the weights that compute it."
            )
    with np.errstate(over="ignore", invalid="ignore"):
        scaled_rewards = config.scale_rewards(fragment.rewards, fragment.step_s).astype(np.float32)
    if not np.isfinite(scaled_rewards).all():
        raise DivergenceError(
            f"In episode {episode}, rewards of up to {np.abs(fragment.rewards).max():.3g} with "
            f"reward_scale={config.reward_scale:g} are not finite in float32. Lower reward_scale."
        )


def check_update(loss: float | None, weights: Weights, config: CommonSettings, step_count: int) -> None:
    """Raise `DivergenceError` unless the `loss` and the `weights` after `step_count` environment steps are finite."""
    if loss is not None and not math.isfinite(loss):
        cause = f"the loss is {loss}"
    elif keys := [key for key, values in weights.items() if not np.isfinite(values).all()]:
        cause = f"the weights '{keys[0]}' are NaN or infinite"
    else:
        return
    remedy = f"Lower reward_scale ({config.reward_scale:g}) or lr ({config.lr:g})"
    if config.loss:
        remedy += f", or correct the loss {config.loss}"
    raise DivergenceError(f"Training diverged after {step_count} steps: {cause}. {remedy}.")


def check_objective(name: str, value: float, seed: float) -> None:
    """Raise `DivergenceError` unless the objective of the validation episode with `seed` is finite."""
    if not math.isfinite(value):
        raise DivergenceError(
            f"The validation episode with seed {seed} has {name}={value}, so policies cannot be ranked. "
            "Correct the environment's metrics."
        )
