import itertools

import pytest

from marl_traffic.envs.signal_control.config import EnvConfig
from marl_traffic.envs.signal_control.controller_registry import create_controller
from marl_traffic.envs.signal_control.recording import RecordingOptions
from marl_traffic.envs.signal_control.topology import derive_topology
from marl_traffic.envs.sumo.scenarios import built_in
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario
from marl_traffic.envs.sumo.scenarios.sumocfg import read_generated_options, read_options

NUMBERS = (1, 2, 7, 27, 34)
SECONDS = 150


@pytest.fixture(scope="module")
def scenarios():
    return {number: load_scenario(f"district:{number}", SECONDS) for number in NUMBERS}


@pytest.mark.parametrize("number", NUMBERS)
def test_district_runs_without_violations_under_random_control(scenarios, number):
    scenario = scenarios[number]
    result = create_controller("random", EnvConfig()).run(scenario, number, RecordingOptions(audit=True))
    assert not scenario.problems
    assert result.violations == []
    assert result.trip_metrics.finished > 0


def test_districts_cover_the_documented_variety(scenarios):
    topologies = [derive_topology(scenario, EnvConfig()) for scenario in scenarios.values()]
    stage_counts = set(itertools.chain.from_iterable(topology.stage_counts for topology in topologies))
    assert not any(topology.skipped for topology in topologies)
    assert {2, 8} <= stage_counts
    assert min(len(topology.signals) for topology in topologies) == 1
    assert min(link.length_m for topology in topologies for link in topology.road_links) < 40
    assert any(scenario.demand.persons for scenario in scenarios.values())
    route_files = [file for scenario in scenarios.values() for file in scenario.input_files if ".rou." in file.name]
    assert any('vClass="tram"' in file.read_text() for file in route_files)


def test_district_is_determined_by_its_number(scenarios):
    assert load_scenario("district:27", SECONDS).digest == scenarios[27].digest
    assert len({scenario.digest for scenario in scenarios.values()}) == len(NUMBERS)


def test_generated_options_equal_those_that_sumo_reads(tmp_path):
    sumocfg = built_in.write_scenario("district:7", tmp_path, SECONDS)
    assert read_generated_options(sumocfg) == read_options(sumocfg)
