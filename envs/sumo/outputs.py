"""Reading SUMO's output files.

SUMO writes one element per line and does not escape the ids of signals, lanes and edges. An XML parser therefore
rejects the output of a network with `<`, `&` or `"` in an id.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from marl_traffic.envs.temporary_files import create_storage_error

# A value ends at the first quote that is followed by another attribute or by the end of the tag.
_ATTRIBUTE = re.compile(r' (\w+)="(.*?)"(?= [\w:.]+="| ?/?>$)')


def read_records(path: Path, *tags: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the tag and attributes of each element whose tag is in `tags`.

    Raises:
        TemporaryStorageError: The file is truncated.
    """
    prefixes = tuple(f"<{tag} " for tag in tags)
    line = ""
    with path.open(encoding="utf-8", errors="replace", newline="\n") as file:
        for line in file:
            element = line.strip()
            if element.startswith(prefixes) and line.endswith(">\n"):
                yield element[1 : element.index(" ")], dict(_ATTRIBUTE.findall(element))
    if not re.fullmatch(r"(</.*|<.*/)>\s*", line):  # only the root's tags are not indented
        raise create_storage_error(f"SUMO's output {path.name} is incomplete")
