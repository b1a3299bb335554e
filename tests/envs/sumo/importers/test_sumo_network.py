import shutil

import pytest
from episodes import run_episode
from scenarios import FLOWS, write_crossroads

from marl_traffic import InputError, make_scenario
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario


@pytest.fixture
def source(tmp_path):
    return write_crossroads(tmp_path / "source").parent


def test_network_and_routes_give_a_self_contained_scenario(source, tmp_path):
    expected = run_episode(source).trip_metrics
    (source / "flows.xml").write_text(f"<routes>{FLOWS}</routes>")
    (source / "a, b.rou.xml").write_text('<routes><include href="flows.xml"/></routes>')
    sumocfg = make_scenario(source / "town.net.xml", tmp_path / "out", routes=source / "a, b.rou.xml", seconds=300)
    shutil.rmtree(source)
    assert run_episode(sumocfg.parent.rename(tmp_path / "moved")).trip_metrics == expected


def test_scenario_begins_with_the_demand_and_scales_it(source, tmp_path):
    route_file = source / "town.rou.xml"
    route_file.write_text('<routes><flow id="f" from="NC" to="CS" begin="7:00:05" end="7:01:00" number="5"/></routes>')
    sumocfg = make_scenario(source / "town.net.xml", tmp_path / "out", routes=[route_file], seconds=120, demand=2)
    scenario = load_scenario(sumocfg)
    assert (scenario.begin_ms, scenario.seconds, scenario.demand.vehicles) == (25_200_000, 120, 10)


@pytest.mark.parametrize(
    ("source_name", "route_name", "expected_message"),
    [
        ("town.net.xml", None, "Add --routes"),
        ("town.net.xml", "missing.xml", r"missing\.xml: no such file"),
        ("town.net.xml", "invalid.rou.xml", r"town\.net\.xml with .*invalid\.rou\.xml.*'XY'"),
        ("town.rou.xml", "town.net.xml", "requires a SUMO network"),
        ("town.rou.xml", None, "root element is <routes>"),
    ],
)
def test_invalid_input_is_rejected_and_nothing_is_written(source, tmp_path, source_name, route_name, expected_message):
    (source / "invalid.rou.xml").write_text('<routes><trip id="t" from="XY" to="CS" depart="0"/></routes>')
    with pytest.raises(InputError, match=expected_message):
        make_scenario(source / source_name, tmp_path / "out", routes=route_name and source / route_name)
    assert list(tmp_path.iterdir()) == [source]
