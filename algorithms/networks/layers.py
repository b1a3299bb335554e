"""Layers whose weights are either shared by all agents or stacked, with one set per agent.

Every constructor takes `stack_size`: the agent count for stacked weights, or None for shared weights.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from marl_traffic.algorithms.settings import CommonSettings
from marl_traffic.algorithms.spec import EnvSpec


def get_stack_size(spec: EnvSpec, config: CommonSettings) -> int | None:
    """Return the `stack_size` that `config.weights` implies."""
    return spec.agent_count if config.weights == "independent" else None


class Dense(nn.Module):
    """A linear layer on [batch, agent, ..., feature]. Stacked weights run as one batched matrix product.

    Args:
        input_size: The length of the last input axis.
        output_size: The length of the last output axis.
        stack_size: The agent count for one set of weights per agent, or None for shared weights.
        gain: Scales the initial weights.
    """

    def __init__(self, input_size: int, output_size: int, stack_size: int | None, gain: float = 1) -> None:
        super().__init__()
        self.is_stacked = stack_size is not None
        bound = gain * input_size**-0.5
        # All agents start from the same weights, which federated averaging requires.
        weight = torch.empty(input_size, output_size).uniform_(-bound, bound)
        bias = torch.empty(output_size).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight.T.contiguous() if stack_size is None else weight.repeat(stack_size, 1, 1))
        self.bias = nn.Parameter(bias if stack_size is None else bias.repeat(stack_size, 1, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.is_stacked:
            return functional.linear(inputs, self.weight, self.bias)
        agent_major = inputs.transpose(0, 1)
        if inputs.ndim == 3:
            return torch.baddbmm(self.bias, agent_major, self.weight).transpose(0, 1)
        outputs = torch.baddbmm(self.bias, agent_major.flatten(1, -2), self.weight)
        return outputs.unflatten(1, agent_major.shape[1:-1]).transpose(0, 1)


def list_stacked_parameters(module: nn.Module) -> list[Tensor]:
    """Return the parameters of `module` whose first axis is the agent."""
    layers = [layer for layer in module.modules() if isinstance(layer, Dense) and layer.is_stacked]
    return [parameter for layer in layers for parameter in layer.parameters()]


def build_mlp(input_size: int, hidden: int, output_size: int, stack_size: int | None, gain: float = 1) -> nn.Sequential:
    """Return two `Dense` layers with a ReLU between them. `gain` scales the initial weights of the second."""
    return nn.Sequential(
        Dense(input_size, hidden, stack_size), nn.ReLU(inplace=True), Dense(hidden, output_size, stack_size, gain)
    )


class GRU(nn.Module):
    """A gated recurrent unit built from `Dense` layers, because `nn.GRUCell` cannot be stacked per agent."""

    def __init__(self, size: int, stack_size: int | None) -> None:
        super().__init__()
        self.from_input = Dense(size, 3 * size, stack_size)
        self.from_memory = Dense(size, 3 * size, stack_size)

    def forward(self, inputs: Tensor, memory: Tensor) -> Tensor:
        """Return the next memory. All tensors are [batch, agent, size]."""
        input_reset, input_update, input_candidate = self.from_input(inputs).chunk(3, dim=-1)
        memory_reset, memory_update, memory_candidate = self.from_memory(memory).chunk(3, dim=-1)
        candidate = torch.tanh(input_candidate + torch.sigmoid(input_reset + memory_reset) * memory_candidate)
        return torch.lerp(candidate, memory, torch.sigmoid(input_update + memory_update))


def select_agent_rows(table: Tensor, agent_indices: Tensor | None) -> Tensor:
    """Return the rows of `table` [agent, ...] for an observation's `agent_indices`, or all rows for None."""
    return table if agent_indices is None else table[agent_indices]


def create_constant(values: object, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return a buffer that moves between devices with its module, but is not stored with the weights."""
    return nn.Buffer(torch.tensor(values, dtype=dtype), persistent=False)
