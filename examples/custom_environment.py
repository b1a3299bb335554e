"""A PettingZoo environment to train on. From this directory:

marl train pettingzoo:custom_environment:RendezvousEnv --algo qmix
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

CELL_COUNT = 7
EPISODE_STEPS = 10


class RendezvousEnv(ParallelEnv):
    """Two agents on a line move left, stay or move right. Each step costs the distance between them."""

    def __init__(self):
        self.metadata = {"name": "rendezvous_v0"}
        self.possible_agents = ["first", "second"]
        self.agents = []
        self._positions = np.zeros(2, int)
        self._step_count = 0

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self._positions = np.random.default_rng(seed).choice(CELL_COUNT, 2, replace=False)
        self._step_count = 0
        return self._observe()

    def step(self, actions):
        self._positions += [actions[agent] - 1 for agent in self.agents]
        self._step_count += 1
        rewards = dict.fromkeys(self.agents, -float(np.ptp(self._positions)))
        terminations = dict.fromkeys(self.agents, False)
        truncations = dict.fromkeys(self.agents, self._step_count == EPISODE_STEPS)
        observations, infos = self._observe()
        if self._step_count == EPISODE_STEPS:
            self.agents = []
        return observations, rewards, terminations, truncations, infos

    def _observe(self):
        """Return each agent's offset to the other, and its action mask, which keeps it on the line."""
        observations, infos = {}, {}
        for agent, position, other in zip(self.agents, self._positions, self._positions[::-1], strict=True):
            observations[agent] = np.array([(other - position) / CELL_COUNT], np.float32)
            infos[agent] = {"action_mask": np.array([position > 0, True, position < CELL_COUNT - 1], np.int8)}
        return observations, infos
