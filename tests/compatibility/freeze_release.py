"""Store small results of the installed release, with the delays that they give.

    python freeze_release.py OUTPUT_DIRECTORY

Run it once per release, with that release installed. OUTPUT_DIRECTORY must hold the release's `examples` and
the scenario `close-signals`. The script uses the documented API only, and later releases never rewrite its output.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import marl_traffic

SCENARIO = "grid:2x1"
TEST_SECONDS = 300
SMALL_RUN = {"seconds": 200, "episodes": 2, "hidden": 8, "validation_episodes": 1, "workers": 0}
RUNS = {
    **{algo: {"algo": algo} for algo in ("shared-dqn", "idqn", "vdn", "qmix", "maddpg")},
    "q-learning": {"algo": "q-learning", "table_size": 256},
    "sarsa": {"algo": "sarsa", "table_size": 256, "table_neighbours": "actions"},
    **{channel: {"communication": channel} for channel in ("raw", "commnet", "ic3net", "tarmac")},
    "dial": {"communication": "commnet", "message_bits": 4, "rounds": 2},
    "published-qmix": {"algo": "qmix", "published": True},
    "published-maddpg": {"algo": "maddpg", "published": True},
    "neighbour-dqn": {"config": "neighbour-dqn"},
    "duration": {"actions": "duration", "observation": "movements"},
    "plugin-mixer": {"algo": "qmix", "mixer": "own_parts:WeightedMixer"},
}
INTERRUPTED_RUNS = {
    "default": {},
    "shared-dqn": {"gap": 0},
    "qmix": {"algo": "qmix", "gap": 0, "recurrent": True, "communication": "tarmac"},
    "maddpg": {"algo": "maddpg", "gap": 0},
    "prioritised": {"algo": "idqn", "gap": 0, "priority": 0.6},
    "sarsa": {"algo": "sarsa", "table_size": 256, "table_neighbours": "actions"},
}
EXPORTED_RUNS = ("shared-dqn", "raw", "published-qmix")
# Together these reach the heuristic's terms for spillback, close signals, crossings and imperfect sensing.
HEURISTIC_CASES = [
    ("grid:2x2", {"demand_scale": 2.5}),
    ("arterial:2", {"sensing": "loops"}),
    ("grid:2x1", {"packet_loss": 0.3, "dead_detectors": 0.2, "detector_noise": 0.1, "latency_s": 2}),
    *((f"town:{number}", {"timing": "resco", "demand_scale": 1.5}) for number in (1, 14)),
    ("downtown:2", {"timing": "resco", "demand_scale": 2}),
    ("close-signals", {"timing": "resco"}),
]


def measure_delay(controller, scenario=SCENARIO, **settings):
    evaluation = marl_traffic.evaluate(scenario, [controller], seconds=TEST_SECONDS, seeds=1, workers=0, **settings)
    return evaluation.controllers[0].delay_s


def sum_arrivals_features(scenario, **settings):
    """Return each feature of `arrivals`, summed over one episode of seeded random actions."""
    env = marl_traffic.make_env(scenario, observation="arrivals", seconds=TEST_SECONDS, **settings)
    generator, observation, truncated, total = np.random.default_rng(0), env.reset(1), False, 0
    while not truncated:
        actions = (generator.random(observation.mask.shape) + observation.mask).argmax(axis=1)
        observation, _, _, truncated = env.step(actions)
        total += observation.features.sum(axis=(0, 1), dtype=float)
    env.close()
    return total.tolist()


def compute_exported_scores(run_directory):
    """Export a run, and return its action scores for seeded random features. Delays alone hide small changes."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    with tempfile.TemporaryDirectory() as directory:
        model = marl_traffic.export(run_directory, Path(directory, "policy.onnx"), seconds=10)
        session = onnxruntime.InferenceSession(model.read_bytes())
    data_types = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": bool}
    inputs = {spec.name: np.ones(spec.shape, data_types[spec.type]) for spec in session.get_inputs()}
    inputs["features"] = np.random.default_rng(0).random(inputs["features"].shape, np.float32)
    if "late" in inputs and marl_traffic.Policy.load(run_directory).config.communication == "none":
        inputs["late"] = inputs["features"]  # a table's neighbours without latency, which had no input in 0.3.0
    return session.run(["scores"], inputs)[0].ravel().tolist()


def interrupt_late(fraction, _):
    if fraction > 0.6:
        raise KeyboardInterrupt


def freeze_release():
    expected = {"runs": {}, "scores": {}, "interrupted": {}, "exports": {}, "heuristic": []}
    for name, settings in RUNS.items():
        marl_traffic.train(SCENARIO, out=f"runs/{name}", compare=False, **SMALL_RUN, **settings)
        expected["runs"][name] = measure_delay(f"runs/{name}")
        expected["scores"][name] = compute_exported_scores(f"runs/{name}")
    for name, overrides in INTERRUPTED_RUNS.items():
        settings = SMALL_RUN | {"seconds": 100, "fragment": 5, "compare": False} | overrides
        try:
            marl_traffic.train(SCENARIO, out=f"interrupted/{name}", on_progress=interrupt_late, **settings)
        except KeyboardInterrupt:
            completed = marl_traffic.train(SCENARIO, out="completed", **settings)
            shutil.move(completed.path / "policy.safetensors", f"interrupted/{name}.safetensors")
            shutil.rmtree(completed.path)
            expected["interrupted"][name] = measure_delay(f"interrupted/{name}.safetensors")
    for name in EXPORTED_RUNS:
        marl_traffic.export(f"runs/{name}", f"exports/{name}.onnx")
        expected["exports"][name] = measure_delay(f"exports/{name}.onnx")
    # A network with crossings, whose switch times a later release may change.
    marl_traffic.train("town:1", out="crossings/run", compare=False, algo="idqn", **SMALL_RUN)
    marl_traffic.export("crossings/run", "crossings/policy.onnx")
    for scenario, settings in HEURISTIC_CASES:
        delays = {name: measure_delay(name, scenario, **settings) for name in ("prior", "pretrained")}
        feature_sums = sum_arrivals_features(scenario, **settings)
        expected["heuristic"].append({"scenario": scenario, "settings": settings, **delays, "features": feature_sums})
    space = {"algo": ["shared-dqn", "vdn"]}
    marl_traffic.sweep({"space": space, "seeds": 1, "test_seeds": 1}, scenario=SCENARIO, out="sweep", **SMALL_RUN)
    expected["sweep"] = {trial.name: measure_delay(trial) for trial in sorted(Path("sweep/trials").iterdir())}
    marl_traffic.stress(SCENARIO, ["pretrained"], vary={"packet_loss": [0, 0.5]}, seeds=1, seconds=100, out="stress")
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    for directory in list(Path().rglob("tensorboard")):  # the names of event files hold the host name
        shutil.rmtree(directory)
    for lock_file in list(Path().rglob(".lock")):
        lock_file.unlink()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    sys.path.append(str(Path("examples").absolute()))
    freeze_release()
