"""Limiting imitation to congested signals, where short episodes say little about the long-term cost of an action."""

import numpy as np

from marl_traffic.algorithms.learning.rows import NO_TEACHER_ACTION
from marl_traffic.algorithms.spec import Fragment
from marl_traffic.envs.signal_control.observations import Approaches

_DELAY, _LANES, _EXIT_BLOCKED = (Approaches.FEATURES.index(name) for name in ("delay", "own lanes", "exit blocked"))
# In units of these features: an average of four standing vehicles per lane, or two directly after the junction.
_MIN_DELAY_PER_LANE = (4 / 5) / (1 / 2)
_MIN_EXIT_BLOCKED = 1


def keep_congested_labels(fragment: Fragment) -> Fragment:
    """Return `fragment`, recorded on `approaches`, with the teacher's actions only where a signal is congested."""
    if fragment.teacher_actions is None:
        return fragment
    features = fragment.observations.features  # [time, agent, movement, feature]
    has_queues = features[..., _DELAY].sum(axis=-1) >= _MIN_DELAY_PER_LANE * features[..., _LANES].sum(axis=-1)
    is_congested = has_queues | (features[..., _EXIT_BLOCKED].max(axis=-1) >= _MIN_EXIT_BLOCKED)
    return fragment._replace(teacher_actions=np.where(is_congested, fragment.teacher_actions, NO_TEACHER_ACTION))
