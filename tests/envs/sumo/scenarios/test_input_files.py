import gzip
import hashlib
import pickle
import shutil

import pytest
from episodes import run_episode
from scenarios import FLOWS, write_crossroads

from marl_traffic import InputError, make_scenario
from marl_traffic.envs.sumo.scenarios.archive import ScenarioArchive
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario

MAIN_FILE_NAMES = ["town.sumocfg", "town.net.xml", "town.rou.xml", "town.add.xml"]
NESTED_ENTITIES = '<!ENTITY e0 "aaaaaaaaaa">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


def compute_format_1_digest(directory):
    hashes = sorted(hashlib.sha256((directory / name).read_bytes()).hexdigest() for name in MAIN_FILE_NAMES)
    return hashlib.sha256("".join(hashes).encode()).hexdigest()[:16]


def write_scenario_with_references(root):
    """Write a scenario with relative, absolute, gzipped and nested includes, two of which have the same name."""
    additional = f'<edgeData id="e" file="edges.xml" edgesFile="{root}/city/selection.txt"/>'
    sumocfg = write_crossroads(root / "city", '<include href="../demand/all.xml"/>', additional=additional)
    (root / "city" / "selection.txt").write_text("edge:NC\n")
    (root / "demand" / "flows").mkdir(parents=True)
    (root / "demand" / "flows" / "all.xml").write_text(f"<routes>{FLOWS}</routes>")
    include = f'<routes><include href="{root}/demand/flows/all.xml"/></routes>'
    (root / "demand" / "all.xml").write_bytes(gzip.compress(include.encode("utf-16")))
    return sumocfg


def test_digest_without_references_equals_that_of_format_1(tmp_path):
    scenario = load_scenario(write_crossroads(tmp_path))
    assert scenario.digest == scenario.legacy_digest == compute_format_1_digest(tmp_path)


def test_digest_covers_referenced_files(tmp_path):
    sumocfg = write_scenario_with_references(tmp_path)
    original = load_scenario(sumocfg)
    assert len(original.input_files) == 6
    (tmp_path / "demand" / "flows" / "all.xml").write_text(f"<routes>{FLOWS.replace('0.1', '0.2')}</routes>")
    edited = load_scenario(sumocfg)
    assert edited.digest != original.digest
    assert edited.legacy_digest == original.legacy_digest == compute_format_1_digest(sumocfg.parent)


def test_archive_runs_without_the_original_files(tmp_path):
    scenario = load_scenario(write_scenario_with_references(tmp_path / "original"))
    expected = run_episode(scenario).trip_metrics
    payload = pickle.dumps(ScenarioArchive.from_scenario(scenario))
    shutil.rmtree(tmp_path / "original")
    extracted = pickle.loads(payload).extract()
    assert extracted.digest == scenario.digest
    assert run_episode(extracted).trip_metrics == expected


def test_truncated_include_is_rejected_instead_of_reducing_the_demand(tmp_path):
    sumocfg = write_crossroads(tmp_path, '<include href="flows.xml"/>')
    (tmp_path / "flows.xml").write_text(f"<routes>{FLOWS}"[:-30])
    with pytest.raises(InputError, match=r"flows\.xml: cannot read this included file"):
        load_scenario(sumocfg)


def test_include_cycle_is_rejected(tmp_path):
    sumocfg = write_crossroads(tmp_path, '<include href="other.xml"/>')
    (tmp_path / "other.xml").write_text(f'<routes><include href="../{tmp_path.name}/town.rou.xml"/></routes>')
    with pytest.raises(InputError, match=r"town\.rou\.xml: this file includes itself"):
        load_scenario(sumocfg)


@pytest.mark.parametrize("encode", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("file_name", ["town.sumocfg", "town.net.xml", "included.xml", "town.osm"])
def test_nested_entities_are_rejected(tmp_path, file_name, encode):
    sumocfg = write_crossroads(tmp_path, '<include href="included.xml"/>')
    content = f'<!DOCTYPE root [{NESTED_ENTITIES}]><root><begin value="&e9;"/></root>'
    (tmp_path / file_name).write_bytes(encode(content.encode()))
    with pytest.raises(InputError, match=f"{file_name}: .*XML entities"):
        make_scenario(tmp_path / file_name, tmp_path / "out") if file_name == "town.osm" else load_scenario(sumocfg)
