"""The movement priority heuristic, on networks that exercise each of its terms."""

import numpy as np
import pytest
from scenarios import TWO_STAGES, format_program, format_two_way_edges, write_crossroads, write_scenario
from signal_pairs import DETERMINISTIC_TYPE, add_draining_stages, format_flow, format_nodes, write_signal_pair

from marl_traffic import evaluate, make_env
from marl_traffic.envs.signal_control.controllers.heuristic.controller import SCORE_SCALE, HeuristicController
from marl_traffic.envs.signal_control.observations import Arrivals

PRIORITY_SCORE_COLUMN = Arrivals.FEATURES.index("worth with priority")
INTERLOCK_COLUMN = Arrivals.FEATURES.index("may lock")
SHORT_SPACING_M, LONG_SPACING_M = 35, 150


def format_breakdown(edge, target, depart_m, stop_m):
    """Return a vehicle that stops for good in each of the two lanes of `edge`."""
    return "".join(
        f'<trip id="{lane}" depart="0" from="{edge}" to="{target}" departLane="{lane}" departPos="{depart_m}">'
        f'<stop lane="{edge}_{lane}" endPos="{stop_m}" duration="999"/></trip>'
        for lane in (0, 1)
    )


def find_movements(env, agent, source):
    return [index for index, movement in enumerate(env.layout.signals[agent].movements) if movement.source == source]


def hold_stages(env, stages, step_count):
    """Return the features after keeping `stages` for the first `step_count` decisions."""
    env.reset(1)
    for _ in range(step_count):
        observation, *_ = env.step(np.array(stages))
    return observation.features


def sum_priority_scores(env, features, agent, source):
    return SCORE_SCALE * features[agent, find_movements(env, agent, source), PRIORITY_SCORE_COLUMN].sum()


def measure_longest_wait_s(sumocfg, flow_id):
    controller, waiting_times_s = HeuristicController(), []
    with make_env(sumocfg, timing="resco", seconds=600) as env:
        env.reset(1)
        for _ in range(env.episode_steps):
            env.step(controller(env.traffic))
            vehicles = env.traffic.vehicles
            waiting_times_s += [vehicles.waiting_s[row] for row, id_ in enumerate(vehicles.ids) if flow_id in id_]
    return max(waiting_times_s)


@pytest.mark.parametrize(
    ("has_fork", "spill_weight", "expected_score"), [(True, 5, 12 + 5 * 8), (True, 0, 12), (False, 5, 12)]
)
def test_long_queue_scores_higher_where_it_would_block_other_routes(tmp_path, has_fork, spill_weight, expected_score):
    positions = {"C": (0, 0), "N": (0, 200), "E": (200, 0), "S": (0, -200), "W": (-200, 0), "V": (-300, 0)}
    edges = "".join(format_two_way_edges(arm, "C") for arm in "NESW") + format_two_way_edges("V", "W")
    if has_fork:
        positions["X"] = (-200, 100)
        edges += format_two_way_edges("W", "X")
    routes = DETERMINISTIC_TYPE + format_flow("VW", "CE", 20)  # 12 of the 20 vehicles queue within 90 m
    sumocfg = write_scenario(
        tmp_path, format_nodes("C", positions), edges, routes, additional=format_program(TWO_STAGES)
    )
    with make_env(sumocfg, timing="resco", observation="arrivals", spill_weight=spill_weight) as env:
        assert sum_priority_scores(env, hold_stages(env, [0], 12), 0, "WC") == pytest.approx(expected_score)


def test_saturated_green_scores_higher_the_more_vehicles_are_delayed(tmp_path):
    def measure_score(directory, cross_flows):
        routes = DETERMINISTIC_TYPE + format_flow("WC", "CE", 30) + cross_flows
        plan = format_program([(30, "GrrrrrrrrGGG"), (3, "yrrrrrrrryyy"), (30, "rGGGGGGGGrrr"), (3, "ryyyyyyyyrrr")])
        with make_env(
            write_crossroads(directory, routes, additional=plan), timing="resco", observation="arrivals"
        ) as env:
            return sum_priority_scores(env, hold_stages(env, [0], 6), 0, "WC")

    congested_score = measure_score(tmp_path / "congested", format_flow("NC", "CS", 25) + format_flow("SC", "CN", 25))
    assert congested_score > 1.15 * measure_score(tmp_path / "free", "") > 0


@pytest.mark.parametrize(
    ("spacing_m", "can_drain", "turn_count", "expects_restriction"),
    [
        (SHORT_SPACING_M, True, 40, True),
        (SHORT_SPACING_M, True, 0, False),
        (SHORT_SPACING_M, False, 10, False),
        (LONG_SPACING_M, True, 40, False),
    ],
)
def test_interlocking_turn_yields_only_while_the_other_is_protected(
    tmp_path, spacing_m, can_drain, turn_count, expects_restriction
):
    routes = format_flow("WA", "BE", 30, 300) + format_flow("EB", "AW", 30, 300)
    if turn_count:
        routes = format_flow("WA", "BM", turn_count, 300) + format_flow("EB", "AS", turn_count, 300) + routes
    sumocfg = write_signal_pair(tmp_path, spacing_m, routes)
    if can_drain:
        add_draining_stages(sumocfg)
    controller, restriction_count = HeuristicController(), 0
    with make_env(sumocfg, timing="resco", observation="arrivals", deadlock_guard=False) as env:
        observation = env.reset(1)
        for _ in range(env.episode_steps):
            may_interlock, actions = observation.features[..., INTERLOCK_COLUMN] > 0, controller(env.traffic)
            assert not (env.layout.served_movements[[0, 1], actions, 1] & may_interlock).any()
            is_restricted = may_interlock.any(axis=1)
            if can_drain and is_restricted.sum() == 1:  # one signal may let its turn yield, so the other drains
                assert actions[is_restricted].tolist() == [1]
            restriction_count += may_interlock.sum()
            observation, *_ = env.step(actions)
    assert restriction_count > 15 if expects_restriction else restriction_count < 3
    assert env.result.trip_metrics.finished > 45


def test_turn_that_never_clears_does_not_starve_oncoming_traffic(tmp_path):
    routes = format_breakdown("AS", "AS", 5, 6) + format_flow("EB", "AS", 1, 1) + format_flow("WA", "BE", 50, 300)
    evaluation = evaluate(
        write_signal_pair(tmp_path, SHORT_SPACING_M, routes), "prior", timing="resco", seeds=1, workers=0
    )
    assert evaluation["prior"].episodes[0].trip_metrics.finished > 12


@pytest.mark.parametrize("spacing_m", [SHORT_SPACING_M, LONG_SPACING_M])
def test_queue_also_counts_downstream_across_a_short_link(tmp_path, spacing_m):
    sumocfg = write_signal_pair(tmp_path, spacing_m, format_flow("WA", "BE", 8, 20))
    with make_env(sumocfg, timing="resco", observation="arrivals") as env:
        red_stages = [
            env.layout.levels[agent][:, find_movements(env, agent, source)].sum(axis=1).argmin()
            for agent, source in enumerate(["WA", "AB"])
        ]
        features = hold_stages(env, red_stages, 6)
    assert sum_priority_scores(env, features, 0, "WA") == pytest.approx(8, abs=0.01)
    downstream_score = sum_priority_scores(env, features, 1, "AB")
    assert 1 < downstream_score <= 4 if spacing_m == SHORT_SPACING_M else downstream_score == 0


def test_busy_signal_pair_serves_its_side_street(tmp_path):
    counts = {("WA", "BM"): 80, ("WA", "BE"): 160, ("EB", "AS"): 40, ("EB", "AW"): 160, ("MB", "BR"): 20}
    routes = "".join(format_flow(*edges, count, 600) for edges, count in counts.items())
    sumocfg = add_draining_stages(write_signal_pair(tmp_path, SHORT_SPACING_M, routes))
    assert measure_longest_wait_s(sumocfg, "MBBR") < 150


def test_queue_behind_a_breakdown_holds_no_green_downstream(tmp_path):
    routes = format_breakdown("WA", "BE", 120, 135) + format_flow("WA", "BE", 100, 600)
    routes += format_flow("MB", "BR", 14, 600)
    assert measure_longest_wait_s(write_signal_pair(tmp_path, SHORT_SPACING_M, routes), "MBBR") < 50
