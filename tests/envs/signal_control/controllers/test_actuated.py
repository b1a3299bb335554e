"""SUMO's actuated control on the scenario's plans."""

import itertools

from scenarios import TWO_STAGES, format_program, write_crossroads

from marl_traffic import evaluate
from marl_traffic.envs.signal_control.timing.audit import read_signal_log


def record_log(sumocfg, controller, output_directory):
    evaluation = evaluate(sumocfg, controller, seeds=1, keep=output_directory, workers=0)
    assert not evaluation[controller].violations
    return read_signal_log(evaluation[controller].episodes[0].signal_log)["C"]


def collect_durations_s(log, colour):
    """Return the durations of the states that contain `colour`, except for the first and the last state."""
    intervals = itertools.pairwise(log[1:])
    return {(end_ms - start_ms) / 1000 for (start_ms, state), (end_ms, _) in intervals if colour in state}


def test_greens_vary_within_their_range(tmp_path):
    sumocfg = write_crossroads(tmp_path)
    fixed_greens_s = collect_durations_s(record_log(sumocfg, "fixed", tmp_path / "fixed"), "G")
    actuated_greens_s = collect_durations_s(record_log(sumocfg, "actuated", tmp_path / "actuated"), "G")
    assert len(fixed_greens_s) == 1
    assert len(actuated_greens_s) > 4
    assert 5 <= min(actuated_greens_s) <= max(actuated_greens_s) <= 50


def test_placeholder_yellows_are_replaced(tmp_path):
    phases = [(100 if "y" in state else duration_s, state) for duration_s, state in TWO_STAGES]
    log = record_log(write_crossroads(tmp_path, additional=format_program(phases)), "actuated", tmp_path / "output")
    assert 3 <= max(collect_durations_s(log, "y")) <= 6


def test_off_periods_of_the_schedule_are_kept(tmp_path):
    schedule = (
        '<WAUT id="night" refTime="0" startProg="off"><wautSwitch time="60" to="day"/><wautSwitch time="200" to="off"/>'
        '</WAUT><wautJunction wautID="night" junctionID="C"/>'
    )
    sumocfg = write_crossroads(tmp_path, additional=format_program(TWO_STAGES, name="day") + schedule)
    log = record_log(sumocfg, "actuated", tmp_path / "output")
    assert [time_ms for time_ms, state in log if set(state) <= set("oO")] == [0, 200_000]
    assert log[1][0] == 60_000
    assert len(collect_durations_s(log, "G")) > 2
