"""Write small scenarios with netconvert, and run them in plain SUMO."""

import functools
import tempfile
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

from marl_traffic.envs.sumo import tools

PUBLIC_SCENARIOS = Path(__file__).resolve().parents[3] / "shared" / "scenarios"
GAMES = tools.get_sumo_home() / "tools" / "game"
ARMS = {"N": (0, 200), "E": (200, 0), "S": (0, -200), "W": (-200, 0)}
# With one lane each way, the links of `write_crossroads` are right, through and left, from N, E, S and W.
TWO_STAGES = [(30, "GGgrrrGGgrrr"), (3, "yyyrrryyyrrr"), (30, "rrrGGgrrrGGg"), (3, "rrryyyrrryyy")]
FLOWS = "".join(
    f'<flow id="{a}{b}" from="{a}C" to="C{b}" begin="0" end="300" period="exp({rate})"/>'
    for a, b, rate in [("N", "S", 0.1), ("S", "N", 0.08), ("E", "W", 0.08), ("W", "E", 0.1), ("N", "E", 0.02)]
)


def require_public_scenario(name):
    if not (PUBLIC_SCENARIOS / name).is_dir():
        pytest.skip(f"the public scenarios are not in {PUBLIC_SCENARIOS}; their licences keep them out of the project")
    return PUBLIC_SCENARIOS / name


@functools.cache
def build_network_files(nodes, edges, connections, netconvert_items):
    """Run netconvert, and return the content of its input files and of the network, by file name."""
    files = {"node-files": "town.nod.xml", "edge-files": "town.edg.xml", "connection-files": "town.con.xml"}
    options = {**files, **tools.NO_VALIDATION, "no-turnarounds": True, "output-file": "town.net.xml"}
    fragments = {"nodes": nodes, "edges": edges, "connections": connections}
    with tempfile.TemporaryDirectory() as directory:
        for name, (tag, content) in zip(files.values(), fragments.items(), strict=True):
            Path(directory, name).write_text(f"<{tag}>{content}</{tag}>", encoding="utf-8")
        tools.run_program("netconvert", options | dict(netconvert_items), "network", cwd=Path(directory))
        return {file.name: file.read_text(encoding="utf-8") for file in Path(directory).iterdir()}


def write_scenario(
    directory, nodes, edges, routes, *, connections="", additional="", config="", netconvert=None, end=300
):
    """Write a scenario from fragments of plain XML, and return its .sumocfg."""
    directory.mkdir(parents=True, exist_ok=True)
    network_files = build_network_files(nodes, edges, connections, tuple((netconvert or {}).items()))
    demand_files = {
        "town.rou.xml": f"<routes>{routes}</routes>",
        "town.add.xml": f"<additional>{additional}</additional>",
    }
    for name, content in (network_files | demand_files).items():
        (directory / name).write_text(content, encoding="utf-8")
    (directory / "town.sumocfg").write_text(
        '<configuration><net-file value="town.net.xml"/><route-files value="town.rou.xml"/>'
        '<additional-files value="town.add.xml"/>'
        + (f'<end value="{end}"/>' if end else "")
        + f"{config}</configuration>",
        encoding="utf-8",
    )
    return directory / "town.sumocfg"


def write_crossroads(directory, routes=FLOWS, *, centre='type="traffic_light"', road="", **options):
    """One signal, C, with an arm of 200 m to each of N, E, S and W."""
    nodes = f'<node id="C" x="0" y="0" {centre}/>'
    nodes += "".join(f'<node id="{arm}" x="{x}" y="{y}"/>' for arm, (x, y) in ARMS.items())
    edges = "".join(format_two_way_edges(arm, "C", road) for arm in ARMS)
    return write_scenario(directory, nodes, edges, routes, **options)


def format_two_way_edges(a, b, attributes=""):
    return "".join(f'<edge id="{x}{y}" from="{x}" to="{y}" speed="13.89" {attributes}/>' for x, y in [(a, b), (b, a)])


def format_program(phases, signal="C", name="own", kind="static", inside=""):
    """Phases are (duration, state) or (duration, state, more attributes)."""
    body = "".join(f'<phase duration="{p[0]}" state="{p[1]}" {"".join(p[2:])}/>' for p in phases)
    return f'<tlLogic id="{signal}" type="{kind}" programID="{name}" offset="0">{inside}{body}</tlLogic>'


def run_plain_sumo(sumocfg, directory, seed, **options):
    """Run the `sumo` program, and return the delay of each trip and their mean."""
    output = directory / f"plain-{seed}.xml"
    unfinished = {"tripinfo-output.write-unfinished": True, "tripinfo-output.write-undeparted": True}
    tools.run_program(
        "sumo", {"configuration-file": sumocfg, "seed": seed, "tripinfo-output": output, **unfinished, **options}, ""
    )
    return read_trip_delays(output)


def read_trip_delays(tripinfo):
    trips = {
        trip.get("id"): float(trip.get("timeLoss")) + float(trip.get("departDelay"))
        for trip in ET.parse(tripinfo).iter("tripinfo")
    }
    return trips, sum(trips.values()) / len(trips)
