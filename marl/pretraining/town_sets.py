"""The towns for training, for policy selection and for the final test. Their ranges of numbers are disjoint."""

import itertools
from typing import NamedTuple

from marl_traffic.config import Config
from marl_traffic.envs.errors import InputError
from marl_traffic.envs.signal_control.config import Timing
from marl_traffic.envs.sumo.scenarios.towns import FAMILIES

FIRST_SELECTION_NUMBER = 1_000_000
FIRST_TEST_NUMBER = 2_000_000

# The lengths of these cycles are coprime, so every family meets every timing.
_FAMILY_CYCLE = (
    *("district", "district", "town", "district", "district"),
    *("suburb", "district", "district", "downtown", "district"),
)
_TIMING_CYCLE: tuple[Timing, ...] = ("safe", "resco", "safe", "resco", "safe", "resco", "resco-5s")


class HeldOutTown(NamedTuple):
    """A town that is never trained on, and the timing under which it is run."""

    name: str
    timing: Timing


def list_training_towns(config: Config) -> list[str]:
    """Return the scenario names of `config`, or raise `InputError` if one is not a generated town for training."""
    names = config.list_scenarios()
    for name in names:
        family, _, number = name.partition(":")
        if family not in FAMILIES or not number.isdecimal() or int(number) >= FIRST_SELECTION_NUMBER:
            raise InputError(
                f"scenario: pretraining takes only generated towns with numbers below {FIRST_SELECTION_NUMBER}, "
                f"as the others are held out. Replace '{name}' with a range such as district:1-500."
            )
    return names


def list_selection_towns(count: int) -> list[HeldOutTown]:
    """Return the first `count` towns on which checkpoints are compared."""
    return _list_held_out_towns(FIRST_SELECTION_NUMBER, count)


def list_test_towns(count: int) -> list[HeldOutTown]:
    """Return the first `count` towns of the final test."""
    return _list_held_out_towns(FIRST_TEST_NUMBER, count)


def _list_held_out_towns(first_number: int, count: int) -> list[HeldOutTown]:
    numbers = range(first_number, first_number + count)
    combinations = zip(numbers, itertools.cycle(_FAMILY_CYCLE), itertools.cycle(_TIMING_CYCLE), strict=False)
    return [HeldOutTown(f"{family}:{number}", timing) for number, family, timing in combinations]
