"""`evaluate` and `stress` on SUMO scenarios: names, outputs and worker processes."""

from pathlib import Path

import psutil
import pytest
from commands import start_marl, wait_until

from marl_traffic import evaluate, stress, watch
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario
from marl_traffic.reports.results.loading import load_results

QUICK = {"seeds": 1, "workers": 0}


@pytest.fixture(scope="module")
def scenario():
    return load_scenario("grid:1x1", 100)


def interrupt(traffic):
    raise KeyboardInterrupt


def test_controllers_with_one_name_get_distinct_keys(scenario):
    def fixed(traffic):
        return traffic.stage

    controllers = [lambda traffic: traffic.stage, lambda traffic: traffic.mask.argmin(axis=1), fixed, "fixed"]
    evaluation = evaluate(scenario, controllers, **QUICK)
    assert [result.name for result in evaluation.controllers] == ["<lambda>", "<lambda> (2)", "fixed", "fixed (2)"]
    assert evaluation["<lambda>"].delay_s == evaluation["fixed"].delay_s != evaluation["fixed (2)"].delay_s
    assert evaluation["fixed (2)"].delay_s == evaluate(scenario, "fixed", **QUICK)["fixed"].delay_s


@pytest.mark.parametrize("keep", ["kept/sumo", "new/out/sumo"])
def test_failed_evaluation_leaves_nothing_and_retry_succeeds(tmp_path, scenario, keep):
    outputs = {"out": tmp_path / "new/out", "keep": tmp_path / keep}
    with pytest.raises(KeyboardInterrupt):
        evaluate(scenario, ["fixed", interrupt], **outputs, **QUICK)
    assert not list(tmp_path.iterdir())
    (result,) = evaluate(scenario, "fixed", **outputs, **QUICK).controllers
    assert result.episodes[0].tripinfo.is_file()
    assert (tmp_path / "new/out/evaluation.json").is_file()


def test_results_under_other_controller_settings_get_their_own_report_rows(tmp_path, scenario):
    for pedestrian_recall in False, True:
        evaluate(
            scenario, "random", pedestrian_recall=pedestrian_recall, out=tmp_path / str(pedestrian_recall), **QUICK
        )
    (group,) = load_results([tmp_path]).groups.values()
    assert [entry.label for entry in group.controllers] == ["random", "random (pedestrian_recall=True)"]


def test_failed_stress_test_or_replay_leaves_nothing(tmp_path, monkeypatch, scenario):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        stress("grid:1x1", interrupt, vary={"packet_loss": [0]}, seconds=50, **QUICK)
    with pytest.raises(KeyboardInterrupt):
        watch(scenario, interrupt, workers=0)
    assert not list(tmp_path.iterdir())


def test_killed_evaluation_leaves_no_process(tmp_path):
    (tmp_path / "blocking.py").write_text(
        "import pathlib, time\ndef control(traffic):\n    pathlib.Path('started').touch()\n    time.sleep(600)\n"
    )
    arguments = ["grid:1x1", "--seconds", 50, "--controller", "blocking:control", "--seeds", 1, "--out", "out"]
    with start_marl("evaluate", *arguments, cwd=tmp_path) as process:
        try:
            wait_until(Path(tmp_path, "started").exists)
            descendants = process.children(recursive=True)
        finally:
            process.kill()
    assert descendants

    def is_running(descendant):
        try:
            return descendant.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_until(lambda: not any(map(is_running, descendants)), 30)
    assert not (tmp_path / "out").exists()
