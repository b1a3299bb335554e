"""The training towns in random order, each under randomly drawn environment settings."""

import logging
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

from marl_traffic.algorithms.seeds import get_training_seed
from marl_traffic.config import Config
from marl_traffic.envs.errors import InputError, TemporaryStorageError
from marl_traffic.envs.signal_control.config import EnvConfig
from marl_traffic.pretraining.level import Level
from marl_traffic.pretraining.settings import CurriculumSettings

DEAD_DETECTORS = 0.1
"""The fraction of dead detectors in a town that has any."""
_logger = logging.getLogger(__name__)


def generate_levels(names: Sequence[str], config: Config, curriculum: CurriculumSettings) -> Iterator[Level]:
    """Yield one level per town in `names`, except for towns that cannot be run or exceed the padded shapes."""
    rng, base_config = Random(config.seed), config.extract(EnvConfig)
    timings = list(dict.fromkeys([config.timing, *config.also_timings]))
    timing_weights = [curriculum.timing_weights.get(timing, 1) for timing in timings]
    for index, name in enumerate(rng.sample(names, len(names))):
        settings: dict[str, Any] = {"timing": rng.choices(timings, timing_weights)[0]}
        if rng.random() < curriculum.connected_fraction:
            settings["sensing"] = "connected"
        if rng.random() < curriculum.dead_detector_fraction:
            settings["dead_detectors"] = DEAD_DETECTORS
        try:
            level = Level(name, base_config.model_copy(update=settings), get_training_seed(config.seed, index))
        except TemporaryStorageError:
            raise
        except InputError as error:
            _logger.warning("Skipped %s: %s", name, error)
            continue
        if level.spec.entity_count > curriculum.max_movements or level.spec.stage_count > curriculum.max_stages:
            _logger.info("Skipped %s: a signal exceeds max_movements or max_stages.", name)
        else:
            yield level
