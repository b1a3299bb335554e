"""Learning curves, as both dashboards show them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from marl_traffic.evaluation.deadlocks import DEADLOCK_RATE_KEY, compute_deadlock_rate

_NON_METRIC_KEYS = {"episode", "task", "seed", "credit"}

CurvePoints = dict[int, dict[str, float]]
"""By episode number, the value of each curve."""


def compute_curve_points(
    training_rows: Sequence[Mapping[str, Any]],
    validation_rows: Sequence[Mapping[str, Any]],
    diagnostics_rows: Sequence[Mapping[str, Any]],
) -> CurvePoints:
    """Return `training/METRIC`, `validation/METRIC` and `diagnostics/NAME`, averaged over rows of one `episode`."""
    samples: defaultdict[int, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for prefix, rows in ("training", training_rows), ("validation", validation_rows):
        for row in rows:
            for key in sorted(row.keys() - _NON_METRIC_KEYS):
                samples[int(row["episode"])][f"{prefix}/{key}"].append(float(row[key]))
            if (deadlock_rate := compute_deadlock_rate([row])) is not None:
                samples[int(row["episode"])][f"{prefix}/{DEADLOCK_RATE_KEY}"].append(deadlock_rate)
    for row in diagnostics_rows:
        for key in sorted(row.keys() - {"episode"}):
            samples[int(row["episode"])]["training/loss" if key == "loss" else f"diagnostics/{key}"].append(row[key])
    return {episode: {name: fmean(values) for name, values in curves.items()} for episode, curves in samples.items()}
