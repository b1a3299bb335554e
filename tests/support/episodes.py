"""Audited episodes on the small scenarios of `scenarios`."""

from scenarios import format_two_way_edges, write_scenario

import marl_traffic
from marl_traffic.envs.signal_control.timing.audit import read_signal_log

SIGNAL_TYPE = 'type="traffic_light"'
CROSSING_OPTIONS = {"sidewalks.guess": True, "crossings.guess": True}
PEDESTRIAN_FLOW = (
    '<personFlow id="p" begin="0" end="200" period="10" departPos="170">'
    '<walk from="NC" to="CE" arrivalPos="20"/></personFlow>'
)


def run_episode(sumocfg, controller="random", **settings):
    """Run one episode. A controller that acts through our signal logic must cause no safety violation."""
    (result,) = marl_traffic.evaluate(sumocfg, controller, seeds=1, workers=0, **settings).controllers[0].episodes
    if controller not in ("fixed", "actuated"):
        assert result.violations == []
    return result


def record_signal_logs(sumocfg, controller="random", **settings):
    """Run one episode and return the `(time_ms, state)` changes of each signal."""
    return read_signal_log(run_episode(sumocfg, controller, keep=sumocfg.parent / "outputs", **settings).signal_log)


def write_corridor(directory, node_attributes, **arguments):
    """Write a west-east road through the junctions A and B, which are 100 m apart and each have a side street."""
    positions = {"W": (-200, 0), "A": (0, 0), "B": (100, 0), "E": (300, 0), "a": (0, 150), "b": (100, 150)}
    edges = "".join(format_two_way_edges(*pair) for pair in ["WA", "AB", "BE", "aA", "bB"])
    flows = "".join(f'<flow id="{edge}" from="{edge}" to="BE" end="300" period="15"/>' for edge in ["WA", "aA", "bB"])
    return write_scenario(directory, format_nodes(positions, node_attributes), edges, flows, **arguments)


def format_nodes(positions, attributes):
    """Return plain XML for nodes at `positions`, with extra `attributes` for some of them."""
    return "".join(f'<node id="{id_}" x="{x}" y="{y}" {attributes.get(id_, "")}/>' for id_, (x, y) in positions.items())
