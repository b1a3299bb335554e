"""The built-in `town`, `downtown`, `suburb` and `district` families: small random networks, used for pretraining.

A scenario's number seeds one random generator, which determines its roads, programs and mean demand. Adding, removing
or reordering a call to that generator changes every scenario. SUMO's seed determines the arrival times.
"""

from pathlib import Path
from random import Random

import sumolib

from marl_traffic.envs.sumo.scenarios.plain_xml import NetworkBuilder
from marl_traffic.envs.sumo.scenarios.sumocfg import ROUTE_FILE_NAME, write_sumocfg
from marl_traffic.envs.sumo.scenarios.towns import demand, district_roads, roads, signal_programs
from marl_traffic.envs.sumo.tools import create_element, write_xml

FAMILIES = ("town", "downtown", "suburb", "district")
_PEDESTRIANS_PER_S = 0.05
_PROGRAM_FILE_NAME = "scenario.add.xml"
_TRANSIT_FILE_NAME = "transit.rou.xml"


def write_scenario(family: str, number: int, directory: Path, seconds: float, demand_scale: float = 1) -> Path:
    """Write the scenario `family:number` and return the path of its .sumocfg.

    Compared with `town`, `downtown` has many one-way streets and banned turns. `suburb` has light traffic, U-turns,
    more unsignalised junctions, and trips that begin and end inside the network. `district` is not a grid, but an
    irregular main road with its side streets.
    """
    name = f"{family}:{number}"
    if family == "district":
        return _write_district(name, directory, seconds, demand_scale)
    is_downtown, is_suburb = family == "downtown", family == "suburb"
    rng = Random(number if family == "town" else name)
    has_pedestrians = rng.random() < 0.25
    nodes, edges = roads.sample_roads(
        rng,
        allows_large_junctions=not has_pedestrians,
        one_way_fraction=rng.choice([0.2, 0.6, 1]) if is_downtown else 0,
        signal_fraction=0.5 if is_suburb else 0.8,
    )
    builder = NetworkBuilder(name, directory, _sample_netconvert_options(rng, has_pedestrians, is_suburb))
    builder.add_source("nodes", nodes)
    builder.add_source("edges", edges)
    network = sumolib.net.readNet(str(builder.build_network()))
    if is_downtown:
        builder.add_source("connections", roads.sample_turn_bans(network, rng))
        network = sumolib.net.readNet(str(builder.build_network()))
        demand_scale *= rng.choice([0.4, 1, 1])  # a third of the scenarios are off-peak
    if is_suburb:
        demand_scale *= rng.choice([0.3, 0.45, 0.6])
    if not has_pedestrians and rng.random() < 0.4:
        builder.add_source("tlLogics", signal_programs.create_protected_programs(network, rng))
        builder.build_network()  # only the programs change, so `network` stays valid
    local_fraction = rng.choice([0, 0.3, 0.6]) if is_suburb else 0
    options = demand.DemandOptions(demand_scale, _PEDESTRIANS_PER_S if has_pedestrians else 0, local_fraction)
    elements = demand.sample_demand(network, rng, seconds, options)
    write_xml(directory / ROUTE_FILE_NAME, create_element("routes", elements))
    return write_sumocfg(directory, seconds)


def _write_district(name: str, directory: Path, seconds: float, demand_scale: float) -> Path:
    """Starting netconvert is most of the cost, so it runs once, and further programs go into an additional file."""
    rng = Random(name)
    has_pedestrians = rng.random() < 0.2
    transit_class = rng.choice([None, None, None, None, None, "bus", "tram", "tram"])
    reserved_class = transit_class if rng.random() < 0.5 else None
    district = district_roads.sample_district(rng, has_pedestrians, reserved_class)
    netconvert_options = _sample_netconvert_options(rng, has_pedestrians, allows_u_turns=rng.random() < 0.5)
    netconvert_options |= {
        "no-turnarounds.fringe": True,
        "no-turnarounds.geometry": True,
        "tls.cycle.time": rng.choice([60, 72, 90, 90]),
        "tls.minor-left.max-speed": 20,  # permissive left turns at every speed limit
    }
    builder = NetworkBuilder(name, directory, netconvert_options)
    builder.add_source("nodes", district.nodes)
    builder.add_source("edges", district.edges)
    network = sumolib.net.readNet(str(builder.build_network()), withPrograms=True)

    file_options = {}
    if not has_pedestrians and not reserved_class:
        programs = signal_programs.sample_mixed_programs(network, rng)
        write_xml(directory / _PROGRAM_FILE_NAME, create_element("additional", programs))
        file_options["additional-files"] = _PROGRAM_FILE_NAME
    if transit_class:
        line = demand.sample_transit_line(network, rng, seconds, transit_class, district.terminal_ids)
        write_xml(directory / _TRANSIT_FILE_NAME, create_element("routes", line))
        file_options["route-files"] = f"{ROUTE_FILE_NAME},{_TRANSIT_FILE_NAME}"
    options = demand.DemandOptions(
        scale=demand_scale * rng.choice([0.6, 0.8, 1, 1, 1.2]),
        pedestrians_per_s=rng.choice([0.01, 0.03, 0.08]) if has_pedestrians else 0,
        local_fraction=rng.choice([0, 0, 0.3]),
        route_sigma=rng.choice([0, 0.5, 1]),
        truck_fraction=rng.choice([0, 0, 0.05, 0.1]),
        depart_speed=rng.choice(["max", "max", "0"]),
    )
    elements = demand.sample_demand(network, rng, seconds, options)
    write_xml(directory / ROUTE_FILE_NAME, create_element("routes", elements))
    return write_sumocfg(directory, seconds, file_options)


def _sample_netconvert_options(rng: Random, has_pedestrians: bool, allows_u_turns: bool) -> dict[str, object]:
    return {
        "no-turnarounds": not allows_u_turns or rng.random() < 0.3,
        "sidewalks.guess": has_pedestrians,
        "sidewalks.guess.max-speed": 30,
        "crossings.guess": has_pedestrians,
        "crossings.guess.speed-threshold": 30,
        "tls.layout": "incoming" if rng.random() < 0.12 else "opposites",
        "tls.left-green.time": rng.choice([0, 6, 6, 10]),
        "tls.yellow.time": rng.choice([3, 3, 3, 4, 5]),
        "tls.allred.time": rng.choice([0, 0, 1, 2, 3]),
    }
