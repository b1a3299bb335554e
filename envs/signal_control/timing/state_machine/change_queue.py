"""The queue of scheduled state changes."""

import bisect
import operator
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

type StateChange = tuple[int, str, str]
"""(time, signal id, state)"""

_get_time = operator.itemgetter(0)
_UNCHANGED = ""  # the state of a change that only starts or ends a walk


class Walk(NamedTuple):
    """One green of a crossing on call."""

    link: int
    colour: str
    start_ms: int
    end_ms: int


class StateChangeQueue:
    """Merges the states of transitions with the walks of crossings on call, which are scheduled independently."""

    def __init__(self) -> None:
        self._changes: list[StateChange] = []
        self._states_without_walks: dict[str, str] = {}
        self._walks: defaultdict[str, list[Walk]] = defaultdict(list)

    def add_steps(self, signal_id: str, start_ms: int, steps: Iterable[tuple[int, str]]) -> None:
        """Schedule (time, state) pairs whose times are relative to `start_ms`."""
        self._changes += [(start_ms + offset_ms, signal_id, state) for offset_ms, state in steps]

    def add_walk(self, signal_id: str, walk: Walk) -> None:
        """Schedule a walk, which overrides the colour of its link in all states from its start to its end."""
        self._walks[signal_id].append(walk)
        self._changes += [(walk.start_ms, signal_id, _UNCHANGED), (walk.end_ms, signal_id, _UNCHANGED)]

    def pop_changes_before(self, time_ms: int) -> list[StateChange]:
        """Remove and return the changes before `time_ms`, in order of time."""
        self._changes.sort(key=_get_time)
        due_count = bisect.bisect_left(self._changes, time_ms, key=_get_time)
        due_changes, self._changes = self._changes[:due_count], self._changes[due_count:]
        if not self._walks:
            for _, signal_id, state in due_changes:
                self._states_without_walks[signal_id] = state
            return due_changes
        # Simultaneous changes of one signal become one.
        states = {change[:2]: self._apply_change(*change) for change in due_changes}
        return [(change_ms, signal_id, state) for (change_ms, signal_id), state in states.items()]

    def _apply_change(self, time_ms: int, signal_id: str, state: str) -> str:
        """Return the complete state of the signal after the change."""
        if state != _UNCHANGED:
            self._states_without_walks[signal_id] = state
        self._walks[signal_id] = [walk for walk in self._walks[signal_id] if walk.end_ms > time_ms]
        colours = list(self._states_without_walks[signal_id])
        for walk in self._walks[signal_id]:
            if walk.start_ms <= time_ms:
                colours[walk.link] = walk.colour
        return "".join(colours)
