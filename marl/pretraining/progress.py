"""The records of a pretraining run: its CSV files, its log lines and its CPU time."""

import contextlib
import csv
import os
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from marl_traffic.files import convert_write_errors


class EpisodeRecord(NamedTuple):
    """One row of `episodes.csv`."""

    episode: int
    """1-based."""
    town: str
    timing: str
    is_replay: bool
    delay_s: float
    """With exploration."""
    delay_ratio: float | None
    """Over the best baseline that has run on the level. None if the episode was not scored."""
    has_deadlock: bool


class CpuTimer:
    """Sums the CPU time of this process and its finished children, by part of the work."""

    def __init__(self) -> None:
        self._totals_s: defaultdict[str, float] = defaultdict(float)

    @contextlib.contextmanager
    def measure(self, part: str) -> Iterator[None]:
        """Add the CPU time of the block to `part`."""
        start_s = _read_cpu_time_s()
        yield
        self._totals_s[part] += _read_cpu_time_s() - start_s

    def format_totals(self) -> str:
        """Return a text such as `generation 12, learning 30`, in seconds."""
        return ", ".join(f"{part} {total_s:.0f}" for part, total_s in self._totals_s.items())


def _read_cpu_time_s() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def append_csv_row(path: Path, row: Mapping[str, object]) -> None:
    """Append `row` to a CSV file, after a header if the file is new."""
    with convert_write_errors(path), path.open("a", newline="") as file:
        writer = csv.DictWriter(file, list(row))
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)


def summarise_episodes(records: Sequence[EpisodeRecord]) -> str:
    """Describe some episodes. The ratio is that of new towns, because replay selects towns with a high one."""
    ratios = [record.delay_ratio for record in records if record.delay_ratio and not record.is_replay]
    ratio_text = f"{statistics.geometric_mean(ratios):.3f}" if ratios else "not measured"
    return f"delay ratio {ratio_text}, {sum(record.has_deadlock for record in records)} with a deadlock"
