"""The heuristic's two interfaces: three features per movement, and the controller that acts on them."""

import numpy as np

from marl_traffic.envs.signal_control.controllers.heuristic.movement_priority import MovementPriorityHeuristic
from marl_traffic.envs.signal_control.controllers.stage_selection import select_best_actions
from marl_traffic.envs.signal_control.sensing.traffic import Traffic

HEURISTIC_FEATURES = ("may lock", "worth with priority", "worth yielding")
SCORE_SCALE = 20  # vehicles; keeps the scores in oversaturation near the magnitude of the other features
INTERLOCK_PENALTY = 1000  # vehicles; more than the score of any queue
STAGE_SCORE_WEIGHTS = np.array([[0.0, SCORE_SCALE, 0.0], [-INTERLOCK_PENALTY, 0.0, SCORE_SCALE]])
"""[2, feature] From a movement's features to the score, in vehicles, of serving it with and without priority."""
_TIE_BREAK = 1e-3


class HeuristicFeatures:
    """Computes `HEURISTIC_FEATURES`, [agent, movement, 3] as float32. Call it once per decision of one episode."""

    def __init__(self) -> None:
        self._heuristic: MovementPriorityHeuristic | None = None

    def __call__(self, traffic: Traffic) -> np.ndarray:
        if self._heuristic is None:
            self._heuristic = MovementPriorityHeuristic(traffic)
        scores, may_interlock = self._heuristic.score_movements(traffic)
        return np.concatenate([may_interlock[..., None], scores / SCORE_SCALE], axis=-1, dtype=np.float32)


class HeuristicController:
    """The `prior` controller: serves the stage whose movements have the highest total score."""

    def __init__(self) -> None:
        self._compute_features = HeuristicFeatures()

    def __call__(self, traffic: Traffic) -> np.ndarray:
        # Going through the features gives the same rounding as a learner that adds the scores to its Q-values.
        movement_scores = self._compute_features(traffic) @ STAGE_SCORE_WEIGHTS.T
        stage_scores = np.einsum("aslm,aml->as", traffic.layout.served_movements, movement_scores)
        stage_scores[np.arange(len(stage_scores)), traffic.stage] += _TIE_BREAK
        return select_best_actions(traffic, stage_scores)
