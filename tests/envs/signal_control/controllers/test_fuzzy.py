"""The rule base of the fuzzy controller."""

import numpy as np

from marl_traffic.envs.signal_control.controllers.fuzzy import compute_extension_s


def test_extension_rises_with_flow_and_falls_with_the_queue():
    flow, queue = np.meshgrid(np.arange(12), np.arange(20), indexing="ij")
    extension_s = compute_extension_s(flow.ravel(), queue.ravel()).reshape(flow.shape)
    assert (extension_s[0] == 0).all()
    assert (extension_s[5, 3], extension_s[9, 0]) == (7, 12)
    assert (np.diff(extension_s, axis=0) >= -1e-9).all()
    assert (np.diff(extension_s, axis=1) <= 1e-9).all()
