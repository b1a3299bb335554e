"""Reading the XML files that SUMO takes as input: plain or gzipped, in any encoding, and with `<include>`."""

import contextlib
import gzip
import zlib
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path

from lxml import etree

from marl_traffic.envs.errors import InputError

READ_ERRORS = (etree.XMLSyntaxError, OSError, EOFError, zlib.error)
"""What reading a missing, malformed or damaged file raises."""

_GZIP_MAGIC = b"\x1f\x8b"


def open_input_file(path: Path) -> BufferedIOBase:
    """Open a file for reading. Like SUMO, recognise gzip by the content and not by the suffix."""
    with path.open("rb") as file:
        is_compressed = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    return gzip.open(path) if is_compressed else path.open("rb")


def exceeds_size(path: Path, max_bytes: int) -> bool:
    """Return whether the decompressed content is longer than `max_bytes`, or False if the file is unreadable."""
    try:
        with open_input_file(path) as file:
            file.seek(max_bytes)
            return bool(file.read(1))
    except READ_ERRORS:
        return False


def parse_document(path: Path) -> etree._Element:
    """Return the root element of a file, with its internal entities expanded.

    Raises:
        InputError: The expansion would be many times larger than the file.
    """
    with _open_xml_file(path) as file:
        return etree.parse(file, etree.XMLParser(resolve_entities="internal"), base_url=path.name).getroot()


def iterate_elements(path: Path) -> Iterator[tuple[str, etree._Element]]:
    """Yield the tag and element of each start tag, in constant memory.

    The attributes of an element and of its ancestors are valid until the iteration continues.

    Raises:
        InputError: Expanding the file's entities would give many times its size.
    """
    with _open_xml_file(path) as file:
        for event, element in etree.iterparse(file, ("start", "end"), resolve_entities=False, remove_comments=True):
            if event == "start":
                yield get_tag(element), element
                continue
            element.clear()
            parent = element.getparent()
            if parent is not None and element.getprevious() is not None:
                del parent[0]


def read_root_tag(path: Path) -> str | None:
    """Return the tag of a file's root element, or None if the file is not XML."""
    try:
        return next(iterate_elements(path))[0]
    except READ_ERRORS:
        return None


def get_tag(element: etree._Element) -> str:
    """Return the tag without its namespace, which SUMO ignores."""
    return str(element.tag.rpartition("}")[2])


@contextlib.contextmanager
def _open_xml_file(path: Path) -> Iterator[BufferedIOBase]:
    """Open a file for lxml, which limits the expansion of entities."""
    try:
        with open_input_file(path) as file:
            yield file
    except etree.XMLSyntaxError as error:
        if error.code not in (etree.ErrorTypes.ERR_RESOURCE_LIMIT, etree.ErrorTypes.ERR_ENTITY_LOOP):
            raise
        raise InputError(
            f"{path}: its XML entities or nesting exceed the parser's limits. Replace any entities by their values."
        ) from None
