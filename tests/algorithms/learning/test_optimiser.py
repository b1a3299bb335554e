"""The optimiser against torch's optimiser class."""

import copy

import torch

from marl_traffic.algorithms.learning.optimiser import MAX_GRADIENT_NORM, Optimiser
from marl_traffic.algorithms.networks.determinism import seed_torch


def test_steps_equal_those_of_clipped_adam():
    with seed_torch(0):
        module, inputs = torch.nn.Linear(3, 2), 5 * torch.randn(4, 3)
    reference = copy.deepcopy(module)
    optimiser, reference_optimiser = Optimiser(module), torch.optim.Adam(reference.parameters(), lr=0.1)
    for _ in range(5):
        optimiser.minimise(module(inputs).square().mean(), learning_rate=0.1)
        reference_optimiser.zero_grad()
        reference(inputs).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), MAX_GRADIENT_NORM)
        reference_optimiser.step()
    assert torch.allclose(module.weight, reference.weight, atol=1e-6)


def test_parameter_without_a_gradient_takes_no_step():
    module = torch.nn.Linear(3, 2)
    optimiser, initial_bias = Optimiser(module), module.bias.detach().clone()
    optimiser.minimise(module.weight.sum(), learning_rate=0.1)
    assert torch.equal(module.bias, initial_bias)
    assert [state["step"] for state in optimiser.get_state().values()] == [1, 0]


def test_denormal_moments_become_zero_and_the_caller_keeps_its_denormals():
    module = torch.nn.Linear(3, 2, bias=False)
    optimiser = Optimiser(module)
    optimiser.set_state({"0": {"exp_avg": torch.full((2, 3), 1e-40).numpy()}})
    optimiser.minimise(0 * module.weight.sum(), learning_rate=0.1)
    assert not optimiser.get_state()["0"]["exp_avg"].any()
    assert torch.tensor(1e-37) / 100 > 0
