"""Write measured tables into the docs, each with the commit and the hardware that it was measured on."""

import platform
import re
import subprocess
from pathlib import Path

import filelock
import loky

ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "README.md", ROOT / "docs" / "benchmarks.md"
SOURCE_PATHS = "algorithms", "envs", "marl", "constraints.txt"
TABLE_PATTERN = re.compile(r"<!-- table: (?P<name>[\w-]+) -->\n(?P<content>.*?)<!-- end table -->", re.DOTALL)


def format_table(headers, rows):
    """Return a Markdown table."""
    lines = [headers, ["---"] * len(headers), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def run_git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()


def get_source_commit():
    """Return the last commit that changed the product's code. Exit if that code has uncommitted changes."""
    if run_git("status", "--porcelain", "--", *SOURCE_PATHS):
        raise SystemExit(f"Commit the changes in {', '.join(SOURCE_PATHS)} first: each table names its commit.")
    return run_git("log", "-1", "--format=%h", "--", *SOURCE_PATHS)


def describe_hardware():
    cpu_info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", cpu_info.read_text()) if cpu_info.exists() else None
    return f"{loky.cpu_count()} cores of {match[1] if match else platform.machine()}"


def publish_table(name, table, commit, lock_file):
    """Replace the content between the markers of the table `name`, in every page that has them."""
    content = f"{table}\nMeasured at commit `{commit}` on {describe_hardware()}.\n"

    def replace_content(match):
        return f"<!-- table: {name} -->\n{content}<!-- end table -->" if match["name"] == name else match[0]

    with filelock.FileLock(lock_file):
        for page in PAGES:
            page.write_text(TABLE_PATTERN.sub(replace_content, page.read_text()))


def format_status():
    """Return a table of the published tables, with the number of commits that have changed the code since each."""
    rows = []
    for page in PAGES:
        for match in TABLE_PATTERN.finditer(page.read_text()):
            if measured := re.search(r"commit `(\w+)`", match["content"]):
                later_count = run_git("rev-list", "--count", f"{measured[1]}..", "--", *SOURCE_PATHS)
                rows.append([match["name"], measured[1], later_count])
            else:
                rows.append([match["name"], "not measured", ""])
    return format_table(["Table", "Commit", "Later commits to the code"], rows)
