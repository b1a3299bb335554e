"""Network weights as NumPy arrays, the form in which they are stored and sent between processes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import nn

type Weights = Mapping[str, np.ndarray]


def get_weights(network: "nn.Module") -> dict[str, np.ndarray]:
    """Return a copy of the state dict of `network`."""
    return {key: values.detach().cpu().numpy().copy() for key, values in network.state_dict().items()}


def load_weights(network: "nn.Module", weights: Weights) -> None:
    """Copy `weights` into `network`. Raises `RuntimeError` if the keys or shapes differ."""
    import torch

    network.load_state_dict({key: torch.tensor(values) for key, values in weights.items()})


def stack_shared_weights(weights: Weights, stacked_weights: Weights) -> dict[str, np.ndarray]:
    """Return shared `weights` with a copy per agent for each `Dense` layer that is stacked in `stacked_weights`."""
    converted = dict(weights)
    for key, values in weights.items():
        if key in stacked_weights and stacked_weights[key].ndim == 3 > values.ndim:
            # A shared weight is [output, input], and a stacked one [agent, input, output].
            converted[key] = np.tile(values.T, (len(stacked_weights[key]), 1, 1))
    return converted


def has_entity_encoder(weights: Weights) -> bool:
    """Return whether `weights` belong to a network for entity observations, which fits any number of entities."""
    return "backbone.stage.weight" in weights
