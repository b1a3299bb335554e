"""Road layouts of real networks, read from SUMO and run under the safety audit."""

from collections import Counter

import numpy as np
import pytest
from episodes import CROSSING_OPTIONS, SIGNAL_TYPE, format_nodes, run_episode, write_corridor
from scenarios import GAMES, TWO_STAGES, format_program, format_two_way_edges, write_crossroads, write_scenario

from marl_traffic import make_env
from marl_traffic.envs.sumo.data_types import LaneKind
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario

YIELDING_LEVEL = 2


def test_lane_kinds_do_not_depend_on_ids(tmp_path):
    sumocfg = write_crossroads(tmp_path, netconvert=CROSSING_OPTIONS)
    network_file = tmp_path / "town.net.xml"
    network_file.write_text(network_file.read_text().replace('"C"', '"x_c"').replace(":C_", ":x_c_"))
    lanes = load_scenario(sumocfg).network.lanes
    kind_counts = Counter(lane.kind for lane in lanes.values())
    assert (kind_counts[LaneKind.ROAD], kind_counts[LaneKind.CROSSING]) == (16, 4)
    assert lanes[":x_c_w0_0"].kind is LaneKind.WALKING_AREA
    assert lanes[":x_c_0_0"].kind is LaneKind.INTERNAL
    assert [(lanes[id_].lane_index, lanes[id_].for_vehicles) for id_ in ("NC_0", "NC_1")] == [(0, False), (1, True)]


def test_short_approaches_are_sensed_upstream(tmp_path):
    positions = {"C": (0, 0), "M": (-18, 0), "W": (-400, 0), "E": (200, 0), "N": (0, 200)}
    edges = "".join(format_two_way_edges(*pair) for pair in ["WM", "MC", "CE", "NC"])
    flow = '<flow id="f" from="WM" to="CE" end="100" number="12"/>'
    with make_env(
        write_scenario(tmp_path, format_nodes(positions, {"C": SIGNAL_TYPE}), edges, flow), timing="resco-5s"
    ) as env:
        is_from_west = [movement.source == "MC" for movement in env.layout.signals[0].movements]
        red_stage = env.layout.levels[0][:, is_from_west].sum(axis=1).argmin()
        env.reset(1)
        for _ in range(28):
            env.step(np.array([red_stage]))
        assert env.scenario.network.lanes["MC_0"].length_m < 15
        assert env.traffic.per_movement(env.traffic.vehicles.queued)[0, is_from_west].sum() == pytest.approx(12)


def test_joined_signals_are_one_agent_with_the_signal_id(tmp_path):
    sumocfg = write_corridor(tmp_path, dict.fromkeys("AB", f'{SIGNAL_TYPE} tl="both"'))
    (signal,) = make_env(sumocfg).layout.signals
    assert signal.id == "both"
    assert {movement.source for movement in signal.movements} == {"WA", "aA", "BA", "AB", "bB", "EB"}
    assert run_episode(sumocfg).trip_metrics.finished > 10


def test_link_indices_may_be_shared(tmp_path):
    sumocfg = write_crossroads(tmp_path, netconvert={"tls.group-signals": True})
    (signal,) = make_env(sumocfg).layout.describe()
    assert len(signal["phases"][0]) < len(signal["movements"]) == 12
    assert run_episode(sumocfg).trip_metrics.finished > 10


def test_unused_link_index_adds_no_stage(tmp_path):
    phases = [(20, "GGgrrrGGgrrrG"), (20, "GGgrrrGGgrrrr")]
    phases += [(duration_s, state + "r") for duration_s, state in TWO_STAGES[1:]]
    assert make_env(write_crossroads(tmp_path, additional=format_program(phases))).layout.stage_counts.tolist() == [2]


def test_rail_signals_and_level_crossings_are_skipped(tmp_path):
    road_positions = {"W": (-200, 0), "C": (0, 0), "N": (0, 200), "X": (150, 0), "E": (300, 0)}
    rail_positions = {"p": (150, -400), "q": (150, -200), "r": (150, 200)}
    node_types = {"C": SIGNAL_TYPE, "X": 'type="rail_crossing"', "q": 'type="rail_signal"'}
    edges = "".join(format_two_way_edges(*pair) for pair in ["WC", "NC", "CX", "XE"])
    for start, end in ["pq", "qX", "Xr"]:
        edges += f'<edge id="{start}{end}" from="{start}" to="{end}" allow="rail"/>'
    flow = '<flow id="f" from="WC" to="XE" end="300" period="9"/>'
    sumocfg = write_scenario(tmp_path, format_nodes(road_positions | rail_positions, node_types), edges, flow)
    assert make_env(sumocfg).layout.skipped == {"X": "it is a level crossing", "q": "it is a rail signal"}
    run_episode(sumocfg)


@pytest.mark.parametrize(("is_left_hand", "expected_target"), [(False, "CE"), (True, "CW")])
def test_yielding_turn_depends_on_the_driving_side(tmp_path, is_left_hand, expected_target):
    sumocfg = write_crossroads(tmp_path, netconvert={"lefthand": is_left_hand})
    layout = make_env(sumocfg).layout
    yielding_targets = [
        movement.target
        for movement, level in zip(layout.signals[0].movements, layout.levels[0].max(axis=0), strict=True)
        if movement.source == "NC" and level == YIELDING_LEVEL
    ]
    assert yielding_targets == [expected_target]
    run_episode(sumocfg)


@pytest.mark.parametrize("name", ["A10KW", "corridor", "cross", "fkk_in", "fokr_bs_demo", "grid6", "square"])
def test_road_scenarios_of_the_sumo_wheel_run_without_violations(name):
    assert run_episode(GAMES / f"{name}.sumocfg", seconds=150).trip_metrics.vehicles > 20
