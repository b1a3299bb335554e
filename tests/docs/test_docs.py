import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_generated_pages_match_code():
    for path, text in runpy.run_path(ROOT / "docs/generate_reference.py")["generate_pages"]().items():
        assert path.read_text() == text, "Run `make docs`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_every_benchmark_table_names_its_commit():
    text = (ROOT / "README.md").read_text() + (ROOT / "docs/benchmarks.md").read_text()
    tables = re.findall(r"<!-- table: [\w-]+ -->(.*?)<!-- end table -->", text, re.DOTALL)
    assert tables
    for table in tables:
        assert re.search(r"commit `[0-9a-f]{7,}`", table) or table == "\nNot measured yet.\n", table
