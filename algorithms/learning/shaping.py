"""Potential-based reward shaping (Ng et al., 1999) for costs that the observation does not show.

A hidden cost `h` per step, such as the backlog in front of an oversaturated network, adds `-h / (1 - discount)` to the
value of a state. A network cannot predict this part, so its TD errors would be mostly noise. With that part as the
potential, the shaped reward depends only on the change of `h`, and every policy keeps its rank:

    shaped reward = reward + (h(s) - discount * h(s')) / (1 - discount)
"""

import numpy as np

from marl_traffic.algorithms.learning.rows import compute_entity_fractions
from marl_traffic.algorithms.settings import CommonSettings
from marl_traffic.algorithms.spec import EnvSpec, Fragment


def shape_rewards(fragment: Fragment, hidden_costs: np.ndarray, spec: EnvSpec, config: CommonSettings) -> Fragment:
    """Return `fragment` with shaped rewards, and with `entity_rewards` in place of any `entity_costs`.

    Args:
        fragment: The steps as the environment returned them.
        hidden_costs: [time + 1, agent, entity]
        spec: The spec that the fragment's observations are padded to.
        config: Supplies the discount.
    """
    discount = config.compute_step_discount(fragment.step_s)
    potentials = -hidden_costs / max(1 - discount, 1 / spec.episode_steps)
    if fragment.terminated:
        potentials[-1] = 0
    bonuses = (discount * potentials[1:] - potentials[:-1]).astype(np.float32)
    entity_rewards = None
    if fragment.entity_costs is not None:
        fractions = compute_entity_fractions(fragment.entity_costs, spec, fragment)
        entity_rewards = fractions * fragment.rewards[..., None] + bonuses
    rewards = fragment.rewards + bonuses.sum(axis=-1)
    return fragment._replace(rewards=rewards, entity_costs=None, entity_rewards=entity_rewards)
