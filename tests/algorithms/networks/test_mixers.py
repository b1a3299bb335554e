"""Properties of the built-in mixers."""

import pytest
import torch
from games import build_chain, build_spec
from hypothesis import given
from hypothesis import strategies as st

from marl_traffic.algorithms.config import LearningConfig
from marl_traffic.algorithms.networks.determinism import seed_torch
from marl_traffic.algorithms.networks.mixers import MIXERS, MixerInputs, build_mixer

CONFIG = LearningConfig(hidden=8)
SPEC = build_spec(build_chain(5), state_shape=(3,))


def draw_inputs():
    utilities, state = torch.randn(20, 5, requires_grad=True), torch.randn(20, 3, requires_grad=True)
    return MixerInputs(utilities, None, None, None, torch.randn(20, 5, 8), None, state)


@given(seed=st.integers(0, 999), name=st.sampled_from(list(MIXERS)))
def test_mixer_is_monotonic_for_any_weights(seed, name):
    with seed_torch(seed):
        mixer, inputs = build_mixer(name, SPEC, CONFIG), draw_inputs()
        for parameter in mixer.parameters():
            parameter.data.normal_()
    mixer(inputs).sum().backward()
    assert (inputs.utilities.grad >= 0).all()


@pytest.mark.parametrize("name", ["qmix", "qmix-plain"])
def test_qmix_depends_on_global_state(name):
    with seed_torch(0):
        mixer, inputs = build_mixer(name, SPEC, CONFIG), draw_inputs()
    mixer(inputs).sum().backward()
    assert inputs.state.grad.any()


def test_qmix_size_is_at_most_linear_in_agent_count():
    mixers = [build_mixer("qmix", build_spec(build_chain(agent_count)), CONFIG) for agent_count in (10, 1000)]
    small_size, large_size = (sum(parameter.numel() for parameter in mixer.parameters()) for mixer in mixers)
    assert large_size <= 100 * small_size
