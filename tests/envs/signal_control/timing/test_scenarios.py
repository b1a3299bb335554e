"""Crossings, placeholder times and schedules in real SUMO, on the small scenarios in `cases`."""

import itertools
import shutil
from pathlib import Path

import pytest
from plans import list_green_intervals

from marl_traffic import evaluate, make_env
from marl_traffic.envs.signal_control.timing.audit import read_signal_log

CASES = Path(__file__).parent / "cases"
CROSSING_LINKS = range(12, 16)  # in `empty-crossings`: the north, east, south and west arm


def run_episode(scenario, controller, seconds=300, **settings):
    """Run one episode, assert that it passes the audit, and return its result."""
    evaluation = evaluate(scenario, [controller], seeds=1, seconds=seconds, workers=0, **settings)
    (episode,) = evaluation.controllers[0].episodes
    assert episode.violations == []
    return episode


def measure_delay(scenario, controller, seconds=300, **settings):
    return run_episode(scenario, controller, seconds, **settings).trip_metrics.delay_s


def record_signal_log(scenario, controller, directory, seconds=300, **settings):
    (log,) = read_signal_log(run_episode(scenario, controller, seconds, keep=directory, **settings).signal_log).values()
    return log


def describe_signal(scenario, **settings):
    (description,) = make_env(scenario, seconds=10, **settings).layout.describe()
    return description


def copy_case(name, directory, old_text, new_text):
    """Copy a case, with `old_text` replaced in all its files."""
    copy = shutil.copytree(CASES / name, directory / name)
    assert any(old_text in path.read_text() for path in copy.iterdir())
    for path in copy.iterdir():
        path.write_text(path.read_text().replace(old_text, new_text))
    return copy


def add_pedestrians(directory, period_s):
    """Return `empty-crossings` with persons who cross the north arm."""
    flow = f'<personFlow id="p" begin="0" end="600" period="{period_s}" departPos="170">'
    flow += '<walk from="n_in" to="e_out" arrivalPos="20"/></personFlow></routes>'
    return copy_case("empty-crossings", directory, "</routes>", flow)


def keep_stage(traffic):
    return traffic.stage


def test_unused_crossings_stay_red_and_bind_no_green(tmp_path):
    scenario = CASES / "empty-crossings"
    assert measure_delay(scenario, "fixed", 600) == pytest.approx(17.97, abs=0.01)
    episode = run_episode(scenario, "max-pressure", 600, keep=tmp_path)
    assert episode.trip_metrics.delay_s < 9
    assert {state[12:] for _, state in read_signal_log(episode.signal_log)["C"]} == {"rrrr"}
    assert measure_delay(scenario, "actuated", 600) < 10


def test_recall_shows_full_walk_of_plan(tmp_path):
    log = record_signal_log(CASES / "empty-crossings", "max-pressure", tmp_path, pedestrian_recall=True)
    for link in CROSSING_LINKS:
        assert min(end_ms - start_ms for start_ms, end_ms in list_green_intervals(log, link)) >= 37_000


def test_controllers_gain_over_plan_with_pedestrians(tmp_path):
    scenario = add_pedestrians(tmp_path, period_s=45)
    fixed = run_episode(scenario, "fixed", 600).trip_metrics
    assert measure_delay(scenario, "actuated", 600) < 0.75 * fixed.delay_s
    episode = run_episode(scenario, "prior", 600, keep=tmp_path / "logs")
    assert episode.trip_metrics.delay_s < 0.6 * fixed.delay_s
    assert episode.trip_metrics.pedestrian_delay_s < fixed.pedestrian_delay_s
    log = read_signal_log(episode.signal_log)["C"]
    walks_ms = [end_ms - start_ms for link in CROSSING_LINKS for start_ms, end_ms in list_green_intervals(log, link)]
    assert len(walks_ms) >= 13
    assert set(walks_ms) == {7000}


@pytest.mark.parametrize("actions", ["stage", "advance", "duration"])
def test_pedestrians_are_served_safely_under_random_actions(tmp_path, actions):
    episode = run_episode(add_pedestrians(tmp_path, period_s=8), "random", actions=actions)
    assert 0 < episode.trip_metrics.pedestrian_delay_s < 60


def test_pedestrians_are_served_by_controller_that_never_switches():
    assert run_episode(CASES / "crossing-id", keep_stage, 600).trip_metrics.pedestrian_delay_s < 100


def test_junction_id_does_not_affect_crossings(tmp_path):
    metrics = run_episode(CASES / "crossing-id", "max-pressure", 600).trip_metrics
    assert metrics.pedestrian_delay_s < 25
    assert run_episode(copy_case("crossing-id", tmp_path, "J_c", "J"), "max-pressure", 600).trip_metrics == metrics


def test_endless_green_does_not_set_max_red(tmp_path):
    scenario = CASES / "endless-green"
    description = describe_signal(scenario)
    assert set(description["max_red_s"]) == {120}
    assert "Reds of up to 1,000,000 s" in description["notes"][0]
    log = record_signal_log(scenario, keep_stage, tmp_path)
    assert list_green_intervals(log, 1)[0][0] <= 130_000  # the only side-street vehicle departs at 10 s


@pytest.mark.parametrize(("case", "max_delay_s"), [("placeholder-yellow-4", 45), ("placeholder-yellow", 10)])
def test_placeholder_yellows_are_replaced(case, max_delay_s):
    description = describe_signal(CASES / case)
    assert set(description["yellow_s"]) == {4}
    assert "Yellows of up to 100 s" in description["notes"][0]
    assert measure_delay(CASES / case, "actuated", 600) < max_delay_s


@pytest.mark.parametrize(
    ("case", "max_delay_s"),
    [
        pytest.param("placeholder-yellow-4", 45, marks=pytest.mark.xfail(reason="It has 48 s.", strict=True)),
        ("placeholder-yellow", 10),
    ],
)
def test_pretrained_policy_has_little_delay_with_replaced_yellows(case, max_delay_s):
    assert measure_delay(CASES / case, "pretrained", 600) < max_delay_s


def test_min_dur_outranks_shorter_duration():
    assert set(describe_signal(CASES / "duration-below-mindur")["min_green_s"]) == {5}


@pytest.mark.parametrize("controller", ["fixed", "actuated", "random"])
def test_rounding_to_coarse_step_is_no_violation(controller):
    assert run_episode(CASES / "coarse-step", controller).trip_metrics.vehicles == 118


def test_signal_with_unsignalled_turn_is_controlled():
    scenario = CASES / "one-unsignalled-turn"
    assert describe_signal(scenario)["phases"] == ["OGgrrrGGgrrr", "rrrGGgrrrGGg"]
    assert measure_delay(scenario, "fixed") == pytest.approx(14.68, abs=0.01)
    assert measure_delay(scenario, "max-pressure") < 10


def test_fixed_runs_schedule_that_starts_with_signal_off():
    metrics = run_episode(CASES / "off-at-night", "fixed").trip_metrics
    assert (metrics.delay_s, metrics.vehicles) == (pytest.approx(13.49, abs=0.01), 118)


@pytest.mark.parametrize("controller", ["max-pressure", "random", "actuated"])
def test_signal_is_off_exactly_while_schedule_has_it_off(tmp_path, controller):
    switches = '<wautSwitch time="152" to="off"/><wautSwitch time="203" to="day"/></WAUT>'
    log = record_signal_log(copy_case("off-at-night", tmp_path, "</WAUT>", switches), controller, tmp_path / "logs")
    off_intervals = [(start, end) for (start, state), (end, _) in itertools.pairwise(log) if set(state) <= set("oO")]
    assert off_intervals == [(0, 60_000), (152_000, 203_000)]
    assert len(list_green_intervals(log, 1)) >= 4
