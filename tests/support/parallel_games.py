"""PettingZoo environments with known optimal returns."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class UnequalMatchingEnv(ParallelEnv):
    """Each agent gets a reward of 1 for the action that equals its observed target.

    The agents differ in their spaces, their action masks and their lifetimes:

    - `short` observes a Discrete, has actions 5 and 6, and terminates after 3 steps.
    - `masked` observes a dictionary with an action mask, has 4 actions, and is truncated after 8 steps.
    - `late` observes a Box, has 3 actions and a mask in its info, joins after 2 steps and is truncated with `masked`.

    The optimal mean return is (3 + 8 + 6) / 3. A forbidden action, or one for an absent agent, fails an assertion.
    """

    OPTIMAL_RETURN = 17 / 3
    RANDOM_RETURN = (3 / 2 + 8 / 3 + 6 / 2) / 3

    def __init__(self):
        self.metadata = {"name": "unequal_matching"}
        self.possible_agents = ["short", "masked", "late"]
        self.agents = []
        self.action_spaces = {
            "short": spaces.Discrete(2, start=5),
            "masked": spaces.Discrete(4),
            "late": spaces.Discrete(3),
        }
        self.observation_spaces = {
            "short": spaces.Discrete(2),
            "masked": spaces.Dict(observation=spaces.Box(0, 1, (2, 2)), action_mask=spaces.MultiBinary(4)),
            "late": spaces.Box(0, 1, (3,)),
        }
        self.generator = np.random.default_rng(0)
        self.step_count = 0
        self.targets, self.masks = {}, {}

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]

    def reset(self, seed=None, options=None):
        self.generator, self.step_count, self.agents = np.random.default_rng(seed), 0, ["short", "masked"]
        return self.draw_targets(self.agents)

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        indices = {agent: action - self.action_spaces[agent].start for agent, action in actions.items()}
        assert all(index >= 0 and self.masks[agent][index] for agent, index in indices.items())
        self.step_count += 1
        present = [*self.agents, "late"] if self.step_count == 2 else self.agents
        rewards = {agent: float(indices.get(agent) == self.targets[agent]) for agent in present}
        terminations = {agent: agent == "short" and self.step_count == 3 for agent in present}
        truncations = dict.fromkeys(present, self.step_count == 8)
        self.agents = [agent for agent in present if not (terminations[agent] or truncations[agent])]
        observations, infos = self.draw_targets(present)
        return observations, rewards, terminations, truncations, infos

    def state(self):
        return np.array([[self.step_count / 8, len(self.agents) / 3]])

    def draw_targets(self, agents):
        for agent, space in self.action_spaces.items():
            self.targets[agent], forbidden = self.generator.permutation(space.n)[:2]
            self.masks[agent] = ((np.arange(space.n) != forbidden) | (agent == "short")).astype(np.int8)
        observations = {
            "short": self.targets["short"],
            "masked": {
                "observation": np.eye(4, dtype=np.float32)[self.targets["masked"]].reshape(2, 2),
                "action_mask": self.masks["masked"],
            },
            "late": np.eye(3, dtype=np.float32)[self.targets["late"]],
        }
        infos = {"short": {}, "masked": {}, "late": {"action_mask": self.masks["late"]}}
        return {agent: observations[agent] for agent in agents}, {agent: infos[agent] for agent in agents}


class TerminatingEnv(UnequalMatchingEnv):
    """Every agent terminates at the first step, and there is no state."""

    def step(self, actions):
        observations, rewards, terminations, truncations, infos = super().step(actions)
        self.agents = []
        return observations, rewards, dict.fromkeys(terminations, True), truncations, infos

    def state(self):
        raise NotImplementedError


class NaNRewardEnv(UnequalMatchingEnv):
    def step(self, actions):
        observations, rewards, *flags = super().step(actions)
        return observations, dict.fromkeys(rewards, float("nan")), *flags


def create_continuous_env():
    env = UnequalMatchingEnv()
    env.action_spaces["late"] = spaces.Box(0, 1)
    return env
