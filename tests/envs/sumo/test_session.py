"""Isolation of SUMO runs: from the user's files, from each other, and from a full disk."""

import multiprocessing
import os
import shutil
import subprocess
import sys

import psutil
import pytest
from scenarios import write_crossroads

import marl_traffic
from marl_traffic.envs.errors import SimulationError, SumoCrashError
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario
from marl_traffic.envs.sumo.session import SumoSession

FULL_DISK_SCRIPT = """
import shutil, sys, tempfile
from pathlib import Path

import marl_traffic
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario

scenario, filler = load_scenario(sys.argv[1]), Path(tempfile.gettempdir(), "filler")
for source, free_kb in [(scenario, 900), (scenario, 0), (scenario, 8), (scenario, 40), (scenario, 100), ("grid", 100)]:
    filler.write_bytes(b"")
    filler.write_bytes(bytes(shutil.disk_usage(filler).free - free_kb * 1024))
    try:
        print(marl_traffic.evaluate(source, "fixed", seeds=1, workers=0)["fixed"].delay_s)
    except marl_traffic.InputError as error:
        print(error)
"""


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return load_scenario(write_crossroads(tmp_path_factory.mktemp("crossroads")))


def test_nothing_is_written_to_the_scenario_directory(tmp_path, monkeypatch):
    config = (
        '<tripinfo-output value="trips.xml"/><log value="log.txt"/><fcd-output value="fcd.xml"/>'
        '<device.ssm.probability value="0.05"/>'
    )
    detectors = (
        '<inductionLoop id="d" lane="NC_0" pos="9" file="loop.xml"/><edgeData id="e" file="../edges.xml"/>'
        f'<timedEvent type="SaveTLSStates" dest="{tmp_path}/signals.xml"/>'
    )
    sumocfg = write_crossroads(tmp_path / "city", config=config, additional=detectors)
    monkeypatch.chdir(sumocfg.parent)
    expected_files = sorted(tmp_path.rglob("*"))
    assert marl_traffic.evaluate(sumocfg, ["fixed", "random"], seeds=2, workers=2)["random"].delay_s > 0
    assert sorted(tmp_path.rglob("*")) == expected_files


def test_second_session_runs_in_a_child_process_with_the_same_result(scenario):
    with SumoSession(scenario.options) as first, SumoSession(scenario.options) as second:
        for session in first, second:
            session.simulator.run_until([], until_ms=60_000)
        assert first.simulator.capture_frame().xy.tolist() == second.simulator.capture_frame().xy.tolist() != []
        with pytest.raises(SimulationError, match="missing"):
            second.simulator.get_vehicle_values("Speed", ["missing"])
        assert first.simulator.get_time_ms() == 60_000
    assert not first.directory.exists()
    assert not second.directory.exists()


def test_death_of_the_child_process_raises_a_crash_error(scenario):
    previous_children = set(psutil.Process().children())
    with SumoSession(scenario.options, backend="child") as session:
        (child,) = set(psutil.Process().children()) - previous_children
        child.kill()
        with pytest.raises(SumoCrashError, match="exit code -9"):
            session.simulator.get_vehicle_ids()
    assert not child.is_running()


def test_daemonic_worker_can_load_a_scenario(scenario):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(load_scenario, [scenario.name]).demand == scenario.demand


def test_full_temporary_disk_is_reported(scenario, tmp_path):
    mount = 'mount -t tmpfs -o size=2m tmpfs "$TMPDIR" && exec "$@"'
    prefix = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, "-"]
    options = {"env": {**os.environ, "TMPDIR": str(tmp_path)}, "capture_output": True, "text": True}
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], **options).returncode:
        pytest.skip("requires Linux mount namespaces")
    process = subprocess.run([*prefix, sys.executable, "-c", FULL_DISK_SCRIPT, scenario.name], **options)
    assert (process.returncode, process.stderr) == (0, "")
    delay_s, *messages = process.stdout.splitlines()
    assert float(delay_s) > 0
    assert len(messages) == 5
    for message in messages:
        assert message.startswith(f"Cannot write temporary files to {tmp_path}")
        assert "TMPDIR" in message
