"""The sequence of states between two stages."""

import numpy as np

from marl_traffic.envs.signal_control.timing.link_timings import LinkTimings
from marl_traffic.envs.signal_control.timing.plan import (
    PRIORITY,
    RED,
    RED_AMBER_COLOUR,
    STOP_FIRST,
    YIELDING,
    Plan,
    set_links_red,
)
from marl_traffic.envs.signal_control.timing.rules import NEVER, Transition, round_up_to_step
from marl_traffic.envs.signal_control.timing.stages import Stage


def build_transition(timings: LinkTimings, source: Stage, target: Stage, step_ms: int) -> Transition:
    """Build the shortest safe transition from `source` to `target`.

    Walks on recall end first. Vehicles get yellow as late as the clearance of those walks allows. New greens start
    once all conflicting links have cleared. A crossing on call does not lengthen the transition: after a walk, it
    delays the transition's start through `required_green_ms`.

    Args:
        timings: The times of the signal's links.
        source: The stage that ends.
        target: The stage that begins.
        step_ms: The simulation step, to which all times are rounded up.
    """
    plan, is_on_call = timings.plan, timings.is_on_call
    source_levels, target_levels = np.where(is_on_call, RED, [source.levels, target.levels])
    source_state, target_state = set_links_red(source.state, is_on_call), set_links_red(target.state, is_on_call)
    yellow_ms = round_up_to_step(timings.yellow_ms, step_ms) * (source_levels >= YIELDING)
    clearance_ms = round_up_to_step(timings.clearance_ms, step_ms)
    min_green_ms = round_up_to_step(timings.min_green_ms, step_ms)

    ends = _find_ending_links(plan, source_levels, target_levels)
    rises = (target_levels > source_levels) | (ends & (target_levels > RED))
    starts = rises & (ends | (source_levels < YIELDING))
    # A green that starts again must show red first, or drivers could ignore its yellow.
    restarts = ends & (target_levels >= np.maximum(source_levels, YIELDING))
    is_conflict = ~plan.compute_compatibility(np.where(is_on_call, PRIORITY, source_levels), target.levels)
    blocks_green = is_conflict[:, rises].any(axis=1)
    blocks_walk = is_conflict[:, is_on_call & (target.levels > RED)].any(axis=1)

    ending_duration_ms = yellow_ms + np.maximum(clearance_ms * (blocks_green | rises), restarts * step_ms)
    vehicle_duration_ms = int(ending_duration_ms[ends & ~plan.is_crossing].max(initial=0))
    crossing_duration_ms = int(ending_duration_ms[ends & plan.is_crossing].max(initial=0))
    vehicle_lag_ms = max(0, crossing_duration_ms - vehicle_duration_ms)
    green_end_ms = np.where(plan.is_crossing, 0, vehicle_lag_ms)
    red_start_ms = np.where(ends, green_end_ms + yellow_ms, 0)
    cleared_ms = red_start_ms + clearance_ms
    red_amber_ms = round_up_to_step(timings.red_amber_ms, step_ms) * (starts & (target_levels >= YIELDING))
    green_start_ms = max(vehicle_lag_ms + vehicle_duration_ms, int((red_start_ms + red_amber_ms).max()))
    red_amber_start_ms = green_start_ms - red_amber_ms

    def get_colour(link: int, time_ms: int) -> str:
        if time_ms >= green_start_ms:
            return target_state[link]
        if time_ms >= red_amber_start_ms[link]:
            return RED_AMBER_COLOUR
        if not ends[link] or time_ms < green_end_ms[link]:
            return source_state[link]
        return "y" if time_ms < red_start_ms[link] else "r"

    change_times_ms = np.concatenate([[0, green_start_ms], green_end_ms[ends], red_start_ms, red_amber_start_ms])
    steps = tuple(
        (time_ms, "".join(get_colour(link, time_ms) for link in range(plan.link_count)))
        for time_ms in sorted(set(change_times_ms.tolist()))
    )

    # A link with the level STOP_FIRST has no minimum green, as drivers must stop there anyway.
    required_green_ms = np.where(ends & (source_levels > STOP_FIRST), min_green_ms - green_end_ms, -NEVER)
    # This covers crossings outside `source` too, which may still be clearing from an earlier stage.
    remaining_clearance_ms = np.maximum(clearance_ms * (blocks_green | blocks_walk) - green_start_ms, 0)
    walk_must_end = is_on_call & (target.levels == RED)
    # A walk starts at least one step into the transition, which separates it from a walk that has just ended.
    return Transition(
        steps=steps,
        done_ms=int(cleared_ms[ends].max(initial=green_start_ms + step_ms)),
        walk_start_ms=int(cleared_ms[ends & blocks_walk].max(initial=max(green_start_ms, step_ms))),
        required_green_ms=np.where(walk_must_end, min_green_ms + remaining_clearance_ms, required_green_ms),
        starting_links=starts,
    )


def _find_ending_links(plan: Plan, source_levels: np.ndarray, target_levels: np.ndarray) -> np.ndarray:
    """Return [link] whether it loses right of way, or must stop with an oncoming turn to avoid a yellow trap."""
    ends = target_levels < source_levels
    while True:
        causes_trap = plan.yellow_traps[ends & (source_levels == YIELDING)].any(axis=0)
        must_end_too = causes_trap & ~ends & (source_levels >= YIELDING)
        if not must_end_too.any():
            return ends
        ends = ends | must_end_too
