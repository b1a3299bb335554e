import numpy as np
import pytest
from episodes import CROSSING_OPTIONS, PEDESTRIAN_FLOW, run_episode
from scenarios import FLOWS, format_program, read_trip_delays, run_plain_sumo, write_crossroads

import marl_traffic
from marl_traffic import make_env
from marl_traffic.envs.sumo.outputs import read_records
from marl_traffic.envs.sumo.trip_metrics import INCIDENT_VEHICLE_ID

ONE_TRIP = '<trip id="car" from="NC" to="CS" depart="0"/>'
QUEUE = '<flow id="f" from="NC" to="CS" begin="0" end="20" number="10"/>'
NORTH_ALWAYS_RED = [(900, "rrrGGgrrrGGg"), (3, "rrryyyrrryyy"), (30, "GGgrrrGGgrrr"), (3, "yyyrrryyyrrr")]


def test_delay_is_reported_by_class_and_a_bus_at_its_stop_is_not_queued(tmp_path):
    routes = (
        '<vType id="bus" vClass="bus"/><vType id="bike" vClass="bicycle"/>'
        '<trip id="bus" type="bus" depart="0" from="NC" to="CS"><stop lane="NC_0" endPos="150" duration="100"/></trip>'
        '<trip id="bike" type="bike" depart="150" from="WC" to="CE"/><trip id="car" depart="160" from="EC" to="CW"/>'
    )
    sumocfg = write_crossroads(tmp_path, routes)
    assert set(run_episode(sumocfg).trip_metrics.delay_by_class_s) == {"bus", "bicycle", "passenger"}
    with make_env(sumocfg) as env:
        env.reset(1)
        for _ in range(12):
            env.step(np.array([1]))
        traffic = env.traffic
        assert traffic.vehicles.speed.tolist() == [0]
        assert not traffic.per_movement(traffic.vehicles.queued).any()
        assert not traffic.per_agent(traffic.vehicles.slowness).any()


@pytest.mark.parametrize("max_depart_delay_s", [0, 20])
@pytest.mark.parametrize(("scale", "due_count"), [(1, 290), (2, 580)])
def test_discarded_vehicles_are_counted_and_add_delay(tmp_path, max_depart_delay_s, scale, due_count):
    flow = '<flow id="f" from="NC" to="CS" begin="0" end="290" period="1"/>'
    config = f'<max-depart-delay value="{max_depart_delay_s}"/><scale value="{scale}"/>'
    result = run_episode(write_crossroads(tmp_path, flow, config=config), "fixed", keep=tmp_path / "outputs")
    listed_trips, listed_delay_s = read_trip_delays(result.tripinfo)
    assert result.trip_metrics.vehicles == due_count == len(listed_trips) + result.trip_metrics.discarded
    assert result.trip_metrics.discarded > 50
    assert result.trip_metrics.delay_s > listed_delay_s


def test_removing_stuck_vehicles_does_not_reduce_the_delay(tmp_path):
    red = format_program(NORTH_ALWAYS_RED)
    expected = run_episode(write_crossroads(tmp_path / "stays", QUEUE, additional=red), "fixed").trip_metrics
    config = '<time-to-teleport value="30"/><time-to-teleport.remove value="On"/>'
    sumocfg = write_crossroads(tmp_path, QUEUE, additional=red, config=config)
    actual = run_episode(sumocfg, "fixed").trip_metrics
    assert run_plain_sumo(sumocfg, tmp_path, 1)[1] < 0.9 * expected.delay_s
    assert actual.finished == 0
    assert actual.travel_time_s == pytest.approx(expected.travel_time_s)
    assert actual.delay_s == pytest.approx(expected.delay_s, rel=0.01)  # the queue moves up after each removal


def test_vaporizer_ends_a_trip_without_adding_delay(tmp_path):
    sumocfg = write_crossroads(tmp_path, ONE_TRIP, additional='<vaporizer id="CS" begin="0" end="300"/>')
    result = run_episode(sumocfg, "fixed", keep=tmp_path / "outputs")
    assert 'vaporized="vaporizer"' in result.tripinfo.read_text()
    assert result.trip_metrics.delay_s == pytest.approx(run_plain_sumo(sumocfg, tmp_path, 1)[1])


def test_co2_excludes_the_incident_vehicle(tmp_path):
    result = run_episode(write_crossroads(tmp_path), "fixed", blocked_s=60, keep=tmp_path / "outputs")
    vehicle_ids = [trip["id"] for _, trip in read_records(result.tripinfo, "tripinfo") if trip["depart"] != "-1"]
    emissions_g = [float(record["CO2_abs"]) / 1000 for _, record in read_records(result.tripinfo, "emissions")]
    co2_by_vehicle_g = dict(zip(vehicle_ids, emissions_g, strict=False))
    assert co2_by_vehicle_g.pop(INCIDENT_VEHICLE_ID) > 10
    assert result.trip_metrics.co2_g == pytest.approx(sum(co2_by_vehicle_g.values()) / result.trip_metrics.vehicles)


def test_vehicle_that_waits_for_its_driver_is_not_counted(tmp_path):
    routes = (
        '<trip id="parked" from="NC" to="CS" depart="triggered"/><trip id="t" from="WC" to="CE" depart="0"/>'
        '<person id="p" depart="350"><ride from="NC" to="CS" lines="parked"/></person>'
    )
    assert run_episode(write_crossroads(tmp_path, routes)).trip_metrics.vehicles == 1


def test_pedestrians_are_sensed_and_their_delay_is_reported(tmp_path):
    sumocfg = write_crossroads(tmp_path, FLOWS + PEDESTRIAN_FLOW, netconvert=CROSSING_OPTIONS)
    metrics = run_episode(sumocfg).trip_metrics
    assert metrics.pedestrians == 20
    assert metrics.pedestrian_delay_s > 0
    person_counts = []
    with make_env(sumocfg, reward="queue") as env:
        assert env.layout.describe()[0]["crossings"] == 4
        env.reset(1)
        for _ in range(20):
            _, rewards, _, _ = env.step(np.array([0]))
            person_counts.append(env.traffic.persons[0].sum())
            assert -rewards[0] >= person_counts[-1]
    assert max(person_counts) >= 5
    # The maximum red serves pedestrians even if the controller never changes the stage.
    assert run_episode(sumocfg, lambda traffic: traffic.stage).trip_metrics.pedestrian_delay_s < 120


def test_unfinished_walks_count_towards_pedestrian_delay(tmp_path):
    sumocfg = write_crossroads(tmp_path, FLOWS + PEDESTRIAN_FLOW, netconvert=CROSSING_OPTIONS)
    constant_controllers = [lambda traffic, stage=stage: np.array([stage]) for stage in (0, 2)]
    results = marl_traffic.evaluate(sumocfg, constant_controllers, timing="resco", seeds=1, workers=0).controllers
    assert max(result.compute_mean("pedestrian_delay_s") for result in results) > 100
