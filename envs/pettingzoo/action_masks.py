"""PettingZoo's two conventions for action masks: a key of the observation, or a key of the info dictionary."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

MASK_KEY = "action_mask"


def remove_mask_space(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """Return an observation space without its action mask."""
    if not isinstance(space, spaces.Dict):
        return space
    return spaces.Dict({key: subspace for key, subspace in space.items() if key != MASK_KEY})


def get_action_mask(observation: Any, info: Mapping[str, Any]) -> np.ndarray | None:
    """Return one agent's allowed actions [action], or None if it has no mask or the mask allows nothing."""
    source = observation if isinstance(observation, Mapping) and MASK_KEY in observation else info
    mask = source.get(MASK_KEY)
    return np.asarray(mask, bool) if mask is not None and np.any(mask) else None
