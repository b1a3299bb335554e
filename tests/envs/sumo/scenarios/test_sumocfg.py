import gzip
import os
import shlex
import shutil
import subprocess

import pytest
from episodes import run_episode
from scenarios import write_crossroads

from marl_traffic import InputError
from marl_traffic.envs.sumo import tools
from marl_traffic.envs.sumo.limits import MAX_NETWORK_BYTES
from marl_traffic.envs.sumo.scenarios.sumocfg import find_sumocfg, read_options
from marl_traffic.envs.sumo.values import parse_bool


def write_configuration(directory, options, doctype=""):
    sumocfg = directory / "test.sumocfg"
    sumocfg.write_text(f'{doctype}<configuration><net-file value="a.net.xml"/>{options}</configuration>')
    return sumocfg


@pytest.mark.parametrize("value", ["true", "True", "TRUE", "1", "on", "Yes", "x", "t", "false", "0", "Off", "no", "-"])
def test_booleans_are_read_as_sumo_reads_them(tmp_path, value):
    command = [tools.get_program_path("sumo"), "-c", write_configuration(tmp_path, f'<verbose value="{value}"/>')]
    command += ["--save-configuration", tmp_path / "saved.sumocfg"]
    is_verbose = bool(subprocess.run(command, capture_output=True, check=True, env=tools.get_environment()).stdout)
    assert parse_bool(value) == is_verbose


@pytest.mark.parametrize("value", ["true", "True", "1"])
def test_mesosim_is_rejected_in_any_spelling(tmp_path, value):
    with pytest.raises(InputError, match="Remove mesosim"):
        read_options(write_configuration(tmp_path, f'<mesosim value="{value}"/>'))


@pytest.mark.parametrize(
    "value", ["a.xml,b c.xml", " a.xml , b c.xml ", "a.xml, b%20c.xml", "${HOME}/a.xml, ~/b c.xml", "./a.xml,\nb c.xml"]
)
def test_file_lists_are_read_as_sumo_reads_them(tmp_path, monkeypatch, value):
    monkeypatch.setenv("HOME", str(tmp_path))
    options = read_options(write_configuration(tmp_path, f'<a value="{value}"/>'))
    assert options["additional-files"] == f"{tmp_path}/a.xml,{tmp_path}/b c.xml"


def test_paths_compression_and_encodings_do_not_change_the_result(tmp_path, monkeypatch):
    sumocfg = write_crossroads(tmp_path / "plain")
    (sumocfg.parent / "more.rou.xml").write_text('<routes><flow id="x" from="SC" to="CW" period="20"/></routes>')
    sumocfg.write_text(sumocfg.read_text().replace("town.rou.xml", "town.rou.xml,more.rou.xml"))
    variant = shutil.copytree(sumocfg.parent, tmp_path / "Straße, é 100%")
    network = (variant / "town.net.xml").read_text().replace('"UTF-8"?>', '"GBK"?><!-- 交差点 -->')
    (variant / "mön net.xml.gz").write_bytes(gzip.compress(network.encode("gbk")))
    (variant / "town.net.xml").unlink()
    content = sumocfg.read_text().replace("town.net.xml", "mön net.xml.gz").replace(",", ", ").replace("><", ">\r\n<")
    (variant / "town.sumocfg").write_text(content, encoding="utf-8-sig")
    expected = run_episode(sumocfg).trip_metrics
    monkeypatch.chdir(sumocfg.parent)
    assert run_episode(f"../{variant.name}").trip_metrics == expected


def test_seed_and_verbosity_options_are_ignored(tmp_path, capfd):
    expected = run_episode(write_crossroads(tmp_path)).trip_metrics
    config = '<random value="true"/><seed value="7"/><verbose value="true"/><duration-log.statistics value="true"/>'
    assert run_episode(write_crossroads(tmp_path, config=config)).trip_metrics == expected
    assert capfd.readouterr() == ("", "")


def test_small_entities_are_expanded(tmp_path):
    sumocfg = write_configuration(tmp_path, '<end value="&end;"/>', '<!DOCTYPE configuration [<!ENTITY end "60">]>')
    assert read_options(sumocfg)["end"] == "60"


def test_oversized_network_is_rejected_without_being_read(tmp_path):
    (tmp_path / "a.net.xml").touch()
    os.truncate(tmp_path / "a.net.xml", MAX_NETWORK_BYTES + 1)
    with pytest.raises(InputError, match="at most 512 MB"):
        read_options(write_configuration(tmp_path, ""))


@pytest.mark.parametrize("name", ["", "my city.net.xml", "my city.rou.xml"])
def test_error_for_a_missing_sumocfg_names_the_command_that_creates_one(tmp_path, name):
    network_file, route_file = tmp_path / "my city.net.xml", tmp_path / "my city.rou.xml"
    network_file.touch()
    route_file.touch()
    with pytest.raises(InputError) as raised:
        find_sumocfg(str(tmp_path / name))
    command = shlex.split(str(raised.value).partition("with: ")[2])
    assert command == ["marl", "scenario", str(network_file), "--routes", str(route_file), "--out", "DIR"]


@pytest.mark.parametrize(("name", "expected_text"), [("tset.sumocfg", "Did you mean 'test.sumocfg'"), ("city", "Give")])
def test_only_a_similar_file_name_is_suggested(tmp_path, name, expected_text):
    write_configuration(tmp_path, "")
    with pytest.raises(InputError, match=f"no such scenario. {expected_text}"):
        find_sumocfg(str(tmp_path / name))
