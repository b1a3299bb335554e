"""Helpers for generators that describe a network in SUMO's plain XML and build it with netconvert."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from marl_traffic.envs.sumo import tools
from marl_traffic.envs.sumo.scenarios.sumocfg import NETWORK_FILE_NAME

type GridPoint = tuple[int, int]
"""A node's column and row. The first and last column and row are the boundary of the network."""

# By root tag, the name of the source file and the netconvert option that reads it.
_SOURCE_FILES = {
    "nodes": ("scenario.nod.xml", "node-files"),
    "edges": ("scenario.edg.xml", "edge-files"),
    "connections": ("scenario.con.xml", "connection-files"),
    "tlLogics": ("scenario.tll.xml", "tllogic-files"),
}


class NetworkBuilder:
    """Collects plain XML source files in `directory` and runs netconvert on them with `options`."""

    def __init__(self, scenario_name: str, directory: Path, options: Mapping[str, object]) -> None:
        self._scenario_name = scenario_name
        self._directory = directory
        self._options = {**options, **tools.NO_VALIDATION, "output-file": NETWORK_FILE_NAME}

    def add_source(self, root_tag: str, elements: Iterable[Element]) -> None:
        """Write the source file whose root is `root_tag`: nodes, edges, connections or tlLogics."""
        file_name, option = _SOURCE_FILES[root_tag]
        tools.write_xml(self._directory / file_name, tools.create_element(root_tag, elements))
        self._options[option] = file_name

    def build_network(self) -> Path:
        """Build the network from the sources added so far, and return its path."""
        tools.run_program("netconvert", self._options, self._scenario_name, cwd=self._directory)
        return self._directory / NETWORK_FILE_NAME


def format_node_id(point: GridPoint) -> str:
    """Return an id such as `c1r2`."""
    column, row = point
    return f"c{column}r{row}"


def format_edge_id(start: GridPoint, end: GridPoint) -> str:
    """Return an id such as `c1r2-c2r2`."""
    return f"{format_node_id(start)}-{format_node_id(end)}"
