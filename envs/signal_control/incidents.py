"""An incident: a stalled vehicle that blocks a lane."""

from collections import Counter
from xml.etree.ElementTree import Element

from marl_traffic.envs.errors import InputError
from marl_traffic.envs.plugins import suggest_close_match
from marl_traffic.envs.signal_control.config import EnvConfig
from marl_traffic.envs.signal_control.topology import Topology
from marl_traffic.envs.sumo.data_types import LaneKind
from marl_traffic.envs.sumo.scenarios.scenario import Scenario
from marl_traffic.envs.sumo.tools import create_element
from marl_traffic.envs.sumo.trip_metrics import INCIDENT_VEHICLE_ID

DISTANCE_TO_LANE_END_M = 25  # near enough to the stop line to remove the lane's capacity


def create_incident_elements(scenario: Scenario, topology: Topology, config: EnvConfig) -> list[Element]:
    """Return the SUMO elements of the configured incident, or none if `config.blocked_s` is 0.

    The vehicle is inserted at its stopping position as soon as there is room, and is removed there.

    Raises:
        InputError: `config.blocked_lane` is not a vehicle lane between junctions.
    """
    if not config.blocked_s:
        return []
    lanes = scenario.network.lanes
    lane_id = config.blocked_lane or _find_busiest_stop_lane(scenario, topology)
    lane = lanes.get(lane_id)
    if lane is None or lane.kind is not LaneKind.ROAD or not lane.for_vehicles:
        raise InputError(
            f"blocked_lane: {scenario.name} has no vehicle lane '{lane_id}'.{suggest_close_match(lane_id, lanes)}"
        )
    begin_s = (scenario.begin_ms + (scenario.end_ms - scenario.begin_ms) // 4) // 1000
    position_m = max(lane.length_m - DISTANCE_TO_LANE_END_M, lane.length_m / 2)
    # The type's scale cancels the scaling of the demand, so that there is exactly one such vehicle.
    type_scale = 1 / config.demand_scale / float(scenario.options.get("scale", 1))
    vehicle_type = create_element("vType", id=INCIDENT_VEHICLE_ID, vClass="ignoring", scale=type_scale)
    route = create_element("route", edges=lane.edge)
    stop = create_element("stop", lane=lane_id, endPos=position_m, until=begin_s + config.blocked_s, friendlyPos=True)
    vehicle = create_element(
        "vehicle",
        [route, stop],
        id=INCIDENT_VEHICLE_ID,
        type=INCIDENT_VEHICLE_ID,
        depart=begin_s,
        departLane=lane.lane_index,
        departPos="stop",
        departSpeed=0,
        arrivalPos=position_m,
    )
    return [vehicle_type, vehicle]


def _find_busiest_stop_lane(scenario: Scenario, topology: Topology) -> str:
    """Return the outer lane of the busiest approach, preferring approaches with a second lane for passing."""
    lanes = scenario.network.lanes
    if not topology.stop_lines:
        raise InputError(f"blocked_s: {scenario.name} has no controlled approach. Name the lane with blocked_lane.")
    lane_counts = Counter(lanes[lane_id].edge for lane_id in topology.stop_lines)

    def get_priority(lane_id: str) -> tuple[bool, int]:
        edge = lanes[lane_id].edge
        return lane_counts[edge] > 1, scenario.demand.by_edge[edge]

    return max(sorted(topology.stop_lines), key=get_priority)
