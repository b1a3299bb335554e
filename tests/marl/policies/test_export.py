"""ONNX export, and running an exported file."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from scenarios import (
    TWO_STAGES,
    format_program,
    format_two_way_edges,
    read_trip_delays,
    write_crossroads,
    write_scenario,
)

from marl_traffic import InputError, Policy, evaluate, export, make_scenario
from marl_traffic.algorithms.action_selection import build_network
from marl_traffic.algorithms.networks.weights import get_weights
from marl_traffic.algorithms.spec import EnvSpec
from marl_traffic.config import make_config
from marl_traffic.envs.signal_control.config import EnvConfig
from marl_traffic.envs.signal_control.env import TrafficEnv
from marl_traffic.envs.sumo.scenarios.scenario import load_scenario
from marl_traffic.policies.compatibility import get_stages_by_signal
from marl_traffic.policies.policy import HEADER_KEY, get_stored_settings

PRIOR_RUN = Path(__file__).parents[2] / "compatibility/release-0.3.0/runs/shared-dqn"
POLICY_SETTINGS = [
    *({"algo": algo} for algo in ("idqn", "shared-dqn", "vdn", "qmix", "maddpg")),
    {"prior": 1},
    {"algo": "ippo"},
    {"algo": "mappo", "communication": "commnet", "recurrent": True},
    {"algo": "idqn", "communication": "raw", "recurrent": True},
    {"algo": "vdn", "communication": "commnet", "rounds": 2, "message_bits": 4, "actions": "advance"},
    {"actions": "duration", "green_lengths_s": [5, 10]},
    {"algo": "qmix", "communication": "ic3net", "observation": "compact"},
    {"observation": "sumo-rl", "actions": "advance"},
    {"algo": "maddpg", "communication": "tarmac", "packet_loss": 0.3, "latency_s": 5},
    {"algo": "sarsa", "table_neighbours": "states"},
]


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return load_scenario(make_scenario("grid:2x2", tmp_path_factory.mktemp("grid"), seconds=300))


@pytest.fixture(scope="module")
def junction(tmp_path_factory):
    return load_scenario(write_crossroads(tmp_path_factory.mktemp("junction"), additional=format_program(TWO_STAGES)))


@pytest.fixture(scope="module")
def junction_export(tmp_path_factory, junction):
    return export("pretrained", tmp_path_factory.mktemp("export") / "policy.onnx", scenario=junction.name)


def read_header(model):
    (entry,) = model.metadata_props
    return json.loads(entry.value)


def copy_export(source, destination, has_checksum=True, first_weight=None):
    """Copy an export, optionally as release 0.3.0 wrote it, or with one weight changed."""
    model = onnx.load(source)
    header = read_header(model)
    if not has_checksum:
        del header["checksum"]
    onnx.helper.set_model_props(model, {HEADER_KEY: json.dumps(header)})
    if first_weight is not None:
        tensor = model.graph.initializer[0]
        values = onnx.numpy_helper.to_array(tensor).copy()
        values.flat[0] = first_weight
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    onnx.save(model, destination)
    return destination


@pytest.mark.parametrize("settings", POLICY_SETTINGS, ids=str)
def test_export_matches_policy_over_an_episode(tmp_path, grid, settings):
    config, generator = make_config(settings), np.random.default_rng(0)
    env = TrafficEnv(grid, config.extract(EnvConfig))
    # Large random weights make the actions depend on every input. A random bias per action kind could prevent switches.
    weights = {
        name: generator.normal(0, 0 if ".action_features." in name else 0.3, values.shape).astype(np.float32)
        for name, values in get_weights(build_network(EnvSpec(**env.get_spec()), config)).items()
    }
    Policy(weights, config, get_stages_by_signal(env)).save(tmp_path / "policy.safetensors")
    file = export(tmp_path, tmp_path / "policy.onnx", scenario=grid.name)
    faults = {key: settings[key] for key in settings.keys() & {"packet_loss", "latency_s"}}
    evaluation = evaluate(grid, [tmp_path, file], seeds=1, workers=0, **faults)
    expected, actual = (result.episodes[0] for result in evaluation.controllers)
    for field in "lights", "trip_metrics", "messages", "bits":
        assert getattr(actual, field) == getattr(expected, field)
    assert sum(map(len, expected.lights.values())) > 30
    assert bool(expected.messages) == bool(settings.keys() & {"communication", "table_neighbours"})


def test_header_describes_signals_and_inputs(junction_export):
    model = onnx.load(junction_export)
    header = read_header(model)
    (signal,) = header["signals"]
    assert signal["phases"] == [TWO_STAGES[0][1], TWO_STAGES[2][1]]
    assert (signal["yellow_s"], header["decision_s"]) == ([3] * 12, 5)
    assert {node.name for node in model.graph.input} <= header["inputs"].keys()


@pytest.mark.parametrize("has_checksum", [True, False])
def test_other_network_or_timing_is_rejected_with_the_difference(
    tmp_path, grid, junction, junction_export, has_checksum
):
    file = copy_export(junction_export, tmp_path / "policy.onnx", has_checksum)
    with pytest.raises(InputError, match="only the policy has 'C'"):
        evaluate(grid, file)
    with pytest.raises(InputError, match="other stages at 'C'"):
        evaluate(write_crossroads(tmp_path, additional=format_program(TWO_STAGES[2:] + TWO_STAGES[:2])), file)
    with pytest.raises(InputError, match="other switch times at 'C'"):
        evaluate(junction, file, timing="resco-5s")


def test_changed_switch_times_are_accepted_only_for_export_of_0_3_0(tmp_path, junction_export):
    phases = [(5 if "y" in state else duration_s, state) for duration_s, state in TWO_STAGES]
    scenario = load_scenario(write_crossroads(tmp_path, additional=format_program(phases)))
    with pytest.raises(InputError, match="other switch times at 'C'"):
        evaluate(scenario, junction_export)
    old_export = copy_export(junction_export, tmp_path / "policy.onnx", has_checksum=False)
    exported, fixed = evaluate(scenario, [old_export, "fixed"], seeds=1, workers=0).controllers
    assert exported.delay_s < fixed.delay_s
    assert not exported.violations


@pytest.mark.parametrize(("has_checksum", "value", "message"), [(True, 0.5, "checksum"), (False, np.nan, "NaN")])
def test_corrupted_export_is_rejected(tmp_path, junction, junction_export, has_checksum, value, message):
    file = copy_export(junction_export, tmp_path / "policy.onnx", has_checksum, first_weight=value)
    with pytest.raises(InputError, match=message):
        evaluate(junction, file)
    file.write_bytes(file.read_bytes()[:999])
    with pytest.raises(InputError, match="damaged"):
        evaluate(junction, file)


def create_two_junctions(directory, second_phases):
    """Return a scenario with the four-way signals C and D."""
    positions = {"W": (-200, 0), "C": (0, 0), "D": (200, 0), "E": (400, 0)}
    positions |= {"N": (0, 200), "S": (0, -200), "M": (200, 200), "R": (200, -200)}
    nodes = "".join(
        f'<node id="{name}" x="{x}" y="{y}" type="{"traffic_light" if name in "CD" else "priority"}"/>'
        for name, (x, y) in positions.items()
    )
    edges = "".join(format_two_way_edges(*pair) for pair in ("WC", "CD", "DE", "NC", "SC", "MD", "RD"))
    flow = '<flow id="east" from="WC" to="DE" begin="0" end="100" period="5"/>'
    programs = format_program(TWO_STAGES) + format_program(second_phases, "D")
    return load_scenario(write_scenario(directory, nodes, edges, flow, additional=programs, end=100))


def test_files_of_0_3_0_run_where_more_signals_are_now_controlled(tmp_path):
    # Release 0.3.0 skipped a signal that has an unsignalled link in some phase, so its policies cover C only.
    scenario = create_two_junctions(tmp_path / "same", [(30, "OGgrrrGGgrrr"), *TWO_STAGES[1:]])
    config = make_config(algo="idqn")
    env = TrafficEnv(scenario, config.extract(EnvConfig).model_copy(update={"signals": ("C",)}))
    policy = Policy(get_weights(build_network(EnvSpec(**env.get_spec()), config)), config, get_stages_by_signal(env))
    header = {"format": 1, "config": get_stored_settings(config), "stages": policy.stages, "origin": ""}
    policy_file, notes = tmp_path / "policy.safetensors", []
    safetensors.numpy.save_file(policy.weights, policy_file, {HEADER_KEY: json.dumps(header)})
    model = onnx.load(export(policy_file, tmp_path / "new.onnx", scenario=scenario.name, on_note=notes.append))
    export_header = read_header(model) | {"config": header["config"], "checksum": None}
    onnx.helper.set_model_props(model, {HEADER_KEY: json.dumps(export_header)})
    onnx.save(model, tmp_path / "old.onnx")
    assert notes == ["Using the signals of the run: C."]

    other_network = create_two_junctions(tmp_path / "other", TWO_STAGES)
    for file in policy_file, tmp_path / "old.onnx":
        evaluation = evaluate(scenario, [file, "fixed"], seeds=1, workers=0)
        assert notes[0] in evaluation.notes
        assert evaluation.conditions["signals"] == ["C"]
        with pytest.raises(InputError, match="only this scenario has 'D'"):
            evaluate(other_network, file)


def test_other_heuristic_version_is_rejected(tmp_path, junction):
    model = onnx.load(export(PRIOR_RUN, tmp_path / "current.onnx", scenario=junction.name))
    onnx.helper.set_model_props(model, {HEADER_KEY: json.dumps(read_header(model) | {"heuristic_version": 99})})
    onnx.save(model, tmp_path / "policy.onnx")
    replace(Policy.load(PRIOR_RUN), heuristic_version=99).save(tmp_path / "policy.safetensors")
    for file in "policy.onnx", "policy.safetensors":
        with pytest.raises(InputError, match="version 99 of the heuristic"):
            evaluate(junction, tmp_path / file)


def test_driver_example_matches_evaluate_without_ray_or_torch(tmp_path, grid):
    file, tripinfo = export("pretrained", tmp_path / "policy.onnx", scenario=grid.name), tmp_path / "trips.xml"
    example = Path(__file__).parents[3] / "examples/own_traci_loop.py"
    sumo_options = ["--seed", "1", "--tripinfo-output", tripinfo, "--tripinfo-output.write-undeparted"]
    command = [sys.executable, "-X", "importtime", example, grid.name, file, *sumo_options]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported_modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert imported_modules & {"onnxruntime", "ray", "torch"} == {"onnxruntime"}
    _, delay_s = read_trip_delays(tripinfo)
    assert delay_s == pytest.approx(evaluate(grid, file, seeds=1, workers=0)[file].delay_s)
