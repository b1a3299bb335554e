"""Validation of the arrays that users' observations and rewards return."""

from typing import Literal

import numpy as np

from marl_traffic.envs.errors import InputError
from marl_traffic.envs.signal_control.sensing.traffic import Traffic


def validate_plugin_output(
    kind: Literal["observation", "reward"], name: str, values: np.ndarray, traffic: Traffic
) -> np.ndarray:
    """Return a copy of `values`, since a plug-in may reuse its buffer.

    Raises:
        InputError: `values` has the wrong shape, or is not finite.
    """
    agent_count = len(traffic.stage)
    if kind == "reward":
        expected_shape, has_valid_rank = f"({agent_count},)", values.ndim == 1
    else:
        expected_shape, has_valid_rank = f"({agent_count}, features)", values.ndim > 1
    if not has_valid_rank or len(values) != agent_count:
        raise InputError(
            f"The {kind} '{name}' must return the shape {expected_shape}, one row per signal; got {values.shape}."
        )
    if not np.isfinite(values).all():
        raise InputError(f"The {kind} '{name}' returned NaN or infinity at {traffic.time_s:g} s.")
    return values.copy()
