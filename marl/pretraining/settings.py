"""The settings of pretraining that an ordinary run does not have, and the checks of those that it does."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from marl_traffic.config import Config
from marl_traffic.config.presets import ENTITY_OBSERVATIONS
from marl_traffic.envs.errors import InputError
from marl_traffic.envs.signal_control.config import Fraction, Timing
from marl_traffic.envs.sumo.limits import MAX_EPISODE_SECONDS


class CurriculumSettings(BaseModel):
    """How episodes are drawn, scored and grouped. `Config` holds the towns, the environment and the learner."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    baselines: tuple[str, ...] = Field(("longest-queue", "max-pressure"), min_length=1)
    """The controllers that the policy is compared with, in training and in selection."""
    scored_fraction: Fraction = 0.35
    """The fraction of new towns on which baselines run. Each costs about half a training episode."""
    timing_weights: dict[Timing, Annotated[float, Field(gt=0)]] = {"resco-5s": 0.25}
    """The relative frequency of each of `timing` and `also_timings`. One that is not listed has the weight 1."""
    connected_fraction: Fraction = 0.05
    """The fraction of towns with `connected` sensing."""
    dead_detector_fraction: Fraction = 0.05
    """The fraction of towns with dead detectors."""
    imitates_only_congestion: bool = True
    """Whether the teacher's actions are imitated only at congested signals."""
    round_episodes: int = Field(100, ge=1)
    """The number of episodes whose towns are generated together. Each round logs a line and saves the weights."""
    max_movements: int = Field(26, ge=1)
    """Batches are padded to this many movements. A town with a larger signal is skipped."""
    max_stages: int = Field(8, ge=2)
    """Batches are padded to this many stages. A town with a larger signal is skipped."""
    selection_seconds: float = Field(900, ge=1, le=MAX_EPISODE_SECONDS)
    """The length of an episode on a selection town."""


def check_config(config: Config, curriculum: CurriculumSettings) -> None:
    """Raise `InputError` unless `config` gives one network that acts at any signal of any town."""
    if config.weights != "shared" or config.credit != "local" or config.needs_joint_steps or config.agent_inputs:
        raise InputError(
            "Pretraining mixes the signals of many towns in one batch. "
            "Set algo to shared-dqn or ippo, with shared weights, local credit, no communication and no agent_inputs."
        )
    if config.observation not in ENTITY_OBSERVATIONS or config.actions != "stage":
        raise InputError(
            "Pretraining needs weights that fit any junction. "
            f"Set actions to stage, and observation to one of {', '.join(ENTITY_OBSERVATIONS)}."
        )
    is_limitable = config.observation == "approaches" and not config.algorithm.is_on_policy
    if config.imitates_teacher and curriculum.imitates_only_congestion and not is_limitable:
        raise InputError(
            "imitates_only_congestion needs an off-policy algorithm on the approaches observation. "
            "Set it to false, or set guided_episodes to 0."
        )
