"""Prioritised level replay (Jiang et al., 2021), with the regret against the best baseline as a level's score."""

import math

import numpy as np

BASE_PRIORITY = 0.01
"""The priority of a level without regret, which equals that of trailing by 1%."""
MAX_REGRET = 0.7
"""About twice the baseline's delay. Beyond this, gridlocked levels would displace all others."""
REPLAY_DECAY = 0.5
"""The factor on a level's priority per replay, so that a level that cannot be learned is not drawn forever."""


class LevelSampler:
    """Draws the index of a level that has been played, in proportion to its priority."""

    def __init__(self) -> None:
        self._priorities: dict[int, float] = {}
        self._replay_counts: dict[int, int] = {}

    def record_episode(self, level_index: int, regret: float) -> None:
        """Set a level's priority from the `regret` of its latest episode."""
        replay_count = self._replay_counts[level_index] = self._replay_counts.get(level_index, -1) + 1
        self._priorities[level_index] = BASE_PRIORITY + REPLAY_DECAY**replay_count * min(max(regret, 0), MAX_REGRET)

    def sample_level(self, generator: np.random.Generator) -> int:
        """Return the index of a recorded level."""
        priorities = np.array(list(self._priorities.values()))
        return int(generator.choice(list(self._priorities), p=priorities / priorities.sum()))


def is_new_town_due(episode: int, episode_count: int, town_count: int) -> bool:
    """Return whether the 0-based `episode` takes a new town. New towns are spread evenly, from the first episode."""
    return math.ceil((episode + 1) * town_count / episode_count) > math.ceil(episode * town_count / episode_count)
