"""The deadlock rate: the fraction of episodes in which a deadlock occurred."""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

DEADLOCKS_KEY = "deadlocks"
"""The metric that counts the deadlocks of one episode."""
DEADLOCK_RATE_KEY = "deadlock_rate"


def compute_deadlock_rate(episodes: Iterable[Mapping[str, Any]]) -> float | None:
    """Return the rate over the `episodes` that have a count, which may be text from a log. None if none has one."""
    counts = [episode.get(DEADLOCKS_KEY) for episode in episodes]
    outcomes = [float(count) > 0 for count in counts if count is not None]
    return fmean(outcomes) if outcomes else None


def format_deadlock_rate(rate: float | None) -> str:
    """Return `rate` as a percentage that is "0%" only if it is zero, or "unknown" for None."""
    return "unknown" if rate is None else f"{100 * rate:.3g}%"
