"""Limiting imitation to congested signals."""

import numpy as np

from marl_traffic.algorithms.learning.rows import NO_TEACHER_ACTION
from marl_traffic.algorithms.spec import Fragment, ObservationBatch
from marl_traffic.envs.signal_control.observations import Approaches
from marl_traffic.pretraining.congestion import keep_congested_labels


def test_labels_remain_only_at_congested_signals():
    values_by_signal = [{"delay": 1}, {"delay": 4}, {"exit blocked": 1}]
    features = np.zeros((1, len(values_by_signal), 2, len(Approaches.FEATURES)))
    features[..., Approaches.FEATURES.index("own lanes")] = 1
    for signal, values in enumerate(values_by_signal):
        for name, value in values.items():
            features[0, signal, 0, Approaches.FEATURES.index(name)] = value
    labels = np.ones((1, len(values_by_signal)), int)
    fragment = Fragment(ObservationBatch(features, None, None), labels, None, False, 10, teacher_actions=labels)
    assert keep_congested_labels(fragment).teacher_actions.tolist() == [[NO_TEACHER_ACTION, 1, 1]]
