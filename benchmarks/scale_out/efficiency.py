"""The final delay of 16 workers, against that of one worker with fewer sampled steps."""

import math

from delay import DelayTable, build_columns

from marl_traffic.config import make_config
from scale_out.defaults import ALGOS, get_scaled_config

WORKER_COUNT = 16
MAX_STEP_RATIO = 1.3


def build_table():
    """One worker gets its default episodes, or more where 16 workers would otherwise have over 1.3 times as many."""
    rows = {}
    for algo in ALGOS:
        default_count, scaled_count = make_config(algo=algo).episodes, get_scaled_config(algo, WORKER_COUNT).episodes
        single_count = max(default_count, math.ceil(round(scaled_count / MAX_STEP_RATIO, 6)))
        single_settings = {} if single_count == default_count else {"episodes": single_count}
        rows[f"`{algo}`, 1 worker, {single_count} episodes"] = {"algo": algo, **single_settings}
        rows[f"`{algo}`, {WORKER_COUNT} workers, {scaled_count} episodes"] = {"algo": algo, "workers": WORKER_COUNT}
    return DelayTable(build_columns("cologne8", "grid4x4"), learners=rows)
