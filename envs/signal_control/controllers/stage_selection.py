"""The step from stage scores to actions, which all greedy controllers share."""

import numpy as np

from marl_traffic.envs.signal_control.sensing.traffic import Traffic


def select_best_actions(traffic: Traffic, scores: np.ndarray) -> np.ndarray:
    """Return the actions [agent] that lead to the stage with the highest of `scores` [agent, stage].

    Under the `stage` scheme that is the best allowed stage. Under `advance`, an agent advances unless it is already in
    its best stage.
    """
    if traffic.config.actions == "advance":
        stage_exists = np.arange(scores.shape[1]) < traffic.layout.stage_counts[:, None]
        return (np.where(stage_exists, scores, -np.inf).argmax(axis=1) != traffic.stage).astype(int)
    return np.where(traffic.mask, scores, -np.inf).argmax(axis=1)
