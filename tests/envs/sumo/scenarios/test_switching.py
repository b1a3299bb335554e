"""Time-of-day schedules (WAUTs)."""

import itertools

import pytest
from episodes import record_signal_logs, run_episode
from scenarios import TWO_STAGES, format_program, run_plain_sumo, write_crossroads

from marl_traffic import make_env
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario

ONE_STAGE_PER_ARM = [
    (duration_s, "rrr" * arm + state * 3 + "rrr" * (3 - arm))
    for arm in range(4)
    for duration_s, state in [(10, "G"), (3, "y")]
]


def format_schedule(start_program, switches):
    elements = "".join(f'<wautSwitch time="{time_s}" to="{name}"/>' for time_s, name in switches.items())
    assignment = '<wautJunction wautID="w" junctionID="C"/>'
    return f'<WAUT id="w" refTime="0" startProg="{start_program}">{elements}</WAUT>{assignment}'


@pytest.mark.parametrize("is_included", [False, True])
def test_schedule_applies_to_the_fixed_controller_only(tmp_path, is_included):
    additional = format_program(ONE_STAGE_PER_ARM, name="early") + format_program(TWO_STAGES, name="late")
    additional += format_schedule("early", {100: "late"})
    if is_included:
        (tmp_path / "schedule.xml").write_text(f"<additional>{additional}</additional>")
        additional = '<include href="schedule.xml"/>'
    sumocfg = write_crossroads(tmp_path, additional=additional)
    assert make_env(sumocfg).layout.stage_counts.tolist() == [4]
    assert not any("g" in state for _, state in record_signal_logs(sumocfg)["C"])
    assert run_episode(sumocfg, "fixed").trip_metrics.delay_s == pytest.approx(run_plain_sumo(sumocfg, tmp_path, 1)[1])


@pytest.mark.parametrize("duration_range", ['minDur="5" maxDur="40"', ""])
def test_actuated_controller_adapts_the_first_program_throughout(tmp_path, duration_range):
    day_phases = [(duration_s, state, duration_range if "G" in state else "") for duration_s, state in TWO_STAGES]
    night_phases = [(200, "GGGrrrrrrrrr"), (3, "yyyrrrrrrrrr"), *TWO_STAGES[2:]]
    programs = format_program(day_phases, name="day", kind="actuated") + format_program(night_phases, name="night")
    sumocfg = write_crossroads(tmp_path, additional=programs + format_schedule("day", {150: "night"}))
    log = record_signal_logs(sumocfg, "actuated")["C"]
    assert {state for _, state in log} == {state for _, state in TWO_STAGES}
    assert len({end_ms - begin_ms for (begin_ms, _), (end_ms, _) in itertools.pairwise(log)}) > 3
    assert run_episode(sumocfg, "fixed").violations == []  # the night program is not audited against the day's times


def test_off_periods_and_the_first_active_program_are_recorded(tmp_path):
    programs = format_program(TWO_STAGES, name="day") + format_program([(99, "o" * 12)], name="blinking")
    schedule = format_schedule("off", {60: "day", 200: "blinking", 400: "day"})
    signal_program = load_scenario(write_crossroads(tmp_path, additional=programs + schedule)).network.programs["C"]
    assert signal_program.id == "day"
    assert [period[:2] for period in signal_program.off_periods] == [(0, 60_000), (200_000, 300_000)]
    assert signal_program.off_periods[1].state == "o" * 12
