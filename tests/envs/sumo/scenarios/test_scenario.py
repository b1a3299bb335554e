import pytest
from episodes import CROSSING_OPTIONS, PEDESTRIAN_FLOW, record_signal_logs, run_episode
from scenarios import run_plain_sumo, write_crossroads

import marl_traffic
from marl_traffic import InputError
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario


def test_trips_routes_flows_and_persons_are_counted(tmp_path):
    routes = (
        '<route id="r" edges="NC CS"/><vehicle id="v" route="r" depart="0"/><trip id="t" from="EC" to="CW" depart="0"/>'
        '<flow id="f" from="WC" to="CE" begin="0" end="600" period="60"/>'
    )
    demand = load_scenario(write_crossroads(tmp_path, routes + PEDESTRIAN_FLOW, netconvert=CROSSING_OPTIONS)).demand
    assert (demand.vehicles, demand.persons) == (7, 20)


def test_persons_may_depart_inside_the_vehicle_of_a_flow(tmp_path):
    routes = (
        '<flow id="cars" from="NC" to="CS" begin="0" end="300" period="30"/><vType id="coach" vClass="bus"/>'
        '<flow id="shuttle" type="coach" line="shuttle" from="WC" to="CE" begin="0" period="600" number="2">'
        '<stop lane="CE_0" endPos="100" duration="10"/></flow>'
        '<personFlow id="rider" begin="triggered" number="3">'
        '<ride from="WC" to="CE" arrivalPos="100" lines="shuttle"/></personFlow>'
    )
    sumocfg = write_crossroads(tmp_path, routes)
    scenario = load_scenario(sumocfg)
    assert scenario.demand.vehicles == 11
    assert run_episode(scenario, "fixed").trip_metrics.delay_s == pytest.approx(run_plain_sumo(sumocfg, tmp_path, 1)[1])


def test_unsorted_departures_are_all_simulated(tmp_path):
    trips = "".join(f'<trip id="t{time_s}" from="NC" to="CS" depart="{time_s}"/>' for time_s in (200, 10, 250, 20))
    sumocfg = write_crossroads(tmp_path, trips)
    assert len(run_plain_sumo(sumocfg, tmp_path, 1)[0]) == 2
    evaluation = marl_traffic.evaluate(sumocfg, "fixed", seeds=1, workers=0)
    assert evaluation["fixed"].compute_mean("vehicles") == 4
    assert "not sorted" in evaluation.notes[0]


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("town.rou.xml", '<routes><trip id="unroutable" from="CN" to="CS" depart="250"/></routes>', "unroutable"),
        ("town.rou.xml", '<routes><vehicle id="v" depart="250"><route edges="NC XY"/></vehicle></routes>', "'XY'"),
        ("town.rou.xml", '<routes><trip id="late" from="NC" to="CS" depart="999"/></routes>', "no vehicle departs"),
        ("town.rou.xml", '<routes><include href="missing.xml"/></routes>', "missing.xml"),
        ("town.rou.xml", None, "town.rou.xml"),
        ("town.net.xml", "<net><edge", "town.net.xml"),
        ("town.add.xml", "<additional><unclosed></additional>", "town.add.xml"),
        ("town.sumocfg", "<configuration><net-fil value='x'/></configuration>", "net-fil"),
        (
            "town.sumocfg",
            "<configuration><n value='town.net.xml'/><end value='7:00'/></configuration>",
            "end is '7:00'",
        ),
        ("town.sumocfg", "", "town.sumocfg"),
    ],
)
def test_invalid_scenario_is_rejected_with_the_cause(tmp_path, capfd, file_name, content, expected_message):
    sumocfg = write_crossroads(tmp_path)
    if content is None:
        (tmp_path / file_name).unlink()
    else:
        (tmp_path / file_name).write_text(content)
    with pytest.raises(InputError, match=expected_message):
        load_scenario(sumocfg)
    assert capfd.readouterr() == ("", "")


def test_begin_is_kept_and_the_default_length_is_one_hour(tmp_path):
    flow = '<flow id="f" from="NC" to="CS" begin="6:00:00" end="9:00:00" period="600"/>'
    sumocfg = write_crossroads(tmp_path, flow, end=None, config='<begin value="7:00:00"/>')
    scenario = load_scenario(sumocfg)
    assert (scenario.begin_ms, scenario.end_ms) == (25_200_000, 28_800_000)
    first_change_ms, _ = record_signal_logs(sumocfg, seconds=100)["C"][0]
    assert first_change_ms == 25_200_000


def test_saved_state_sets_the_begin_time(tmp_path):
    state_options = {"save-state.times": 100, "save-state.files": tmp_path / "state.xml"}
    run_plain_sumo(write_crossroads(tmp_path), tmp_path, 1, **state_options)
    sumocfg = write_crossroads(tmp_path, config='<load-state value="state.xml"/>')
    first_change_ms, _ = record_signal_logs(sumocfg, seconds=100)["C"][0]
    assert first_change_ms == 100_000
