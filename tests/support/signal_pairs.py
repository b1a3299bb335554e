"""Two signals on one road, whose left turns can interlock if the road is short."""

from scenarios import format_program, format_two_way_edges, write_scenario

from marl_traffic import make_env

DETERMINISTIC_TYPE = '<vType id="t" sigma="0" speedDev="0"/>'


def format_flow(source, target, vehicle_count, end_s=60):
    attributes = f'from="{source}" to="{target}" end="{end_s}" number="{vehicle_count}"'
    return f'<flow id="{source}{target}" type="t" {attributes}/>'


def format_nodes(signal_ids, positions):
    types = dict.fromkeys(signal_ids, 'type="traffic_light"')
    return "".join(f'<node id="{id_}" x="{x}" y="{y}" {types.get(id_, "")}/>' for id_, (x, y) in positions.items())


def write_signal_pair(directory, spacing_m, routes):
    """Write the signals A and B, with a left-turn lane in each direction between them."""
    positions = {"A": (0, 0), "B": (spacing_m, 0), "W": (-150, 0), "E": (spacing_m + 150, 0)}
    positions |= {"N": (0, 150), "S": (0, -150), "M": (spacing_m, 150), "R": (spacing_m, -150)}
    edges = "".join(format_two_way_edges(*pair, 'numLanes="2"') for pair in ["WA", "AB", "BE", "NA", "SA", "MB", "RB"])
    connections = "".join(
        f'<connection from="{source}" to="{target}" fromLane="{lane}" toLane="{lane}"/>'
        for source, target, lane in [("AB", "BE", 0), ("AB", "BM", 1), ("BA", "AW", 0), ("BA", "AS", 1)]
    )
    return write_scenario(
        directory, format_nodes("AB", positions), edges, DETERMINISTIC_TYPE + routes, connections=connections
    )


def add_draining_stages(sumocfg):
    """Give each signal of the pair a stage 1 that serves all traffic from the other signal, and nothing else."""
    programs = ""
    for signal, edge in zip(make_env(sumocfg).layout.signals, ["BA", "AB"], strict=True):
        links = {link for movement in signal.movements if movement.source == edge for link in movement.links}
        main = next(state for state in signal.rules.states if all(state[link] != "r" for link in links))
        side = next(state for state in signal.rules.states if all(state[link] == "r" for link in links))
        draining = "".join("G" if link in links else "r" for link in range(len(main)))
        programs += format_program([(20, main), (10, draining), (20, side)], signal.id)
    sumocfg.with_name("town.add.xml").write_text(f"<additional>{programs}</additional>")
    return sumocfg
