"""RLlib's conventions on signal control, without Ray: settings, checkpoints and policy groups."""

import json
import shutil

import numpy as np
import pytest

import marl_traffic
from marl_traffic import InputError, Policy
from marl_traffic.algorithms.rllib.runtime import without_ray
from marl_traffic.config import make_config
from marl_traffic.training.setup.inputs import JobInputs
from marl_traffic.training.setup.job import TrainingJob

SCENARIO = "grid:3x1"
SETTINGS = {"seconds": 100, "episodes": 2, "hidden": 8, "fragment": 5, "batch_size": 16, "validation_episodes": 0}
SETTINGS |= {"discount": 0.9, "reward_scale": 0.1}
POLICIES = {"middle": ["c2r1"], "outer": ["c1r1", "c3r1"]}


def build_algorithm(config):
    with without_ray():
        return config.build_algo()


def evaluate_delays(controllers, **settings):
    evaluation = marl_traffic.evaluate(SCENARIO, controllers, seconds=100, seeds=1, workers=0, **settings)
    return [result.delay_s for result in evaluation.controllers]


def assert_has_groups(weights):
    for values in weights.values():
        np.testing.assert_allclose(values[0], values[2], atol=1e-6)
    assert any(not np.allclose(values[0], values[1]) for values in weights.values())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A finished algorithm with two policies, its last result, and its checkpoint."""
    config = (
        marl_traffic.algorithm_config(SCENARIO, **SETTINGS)
        .training(algo="vdn", gamma=0.95, lr=0.02)
        .multi_agent(policies=set(POLICIES), policy_mapping_fn=lambda key, _: "middle" if key == "c2r1" else "outer")
        .evaluation(evaluation_interval=2, evaluation_duration=1, evaluation_config={"env_config": {"demand_scale": 2}})
    )
    config.validate()  # must not turn the written values into derived ones
    algorithm = build_algorithm(config)
    algorithm.train()
    yield algorithm, algorithm.train(), algorithm.save_to_path(tmp_path_factory.mktemp("checkpoint"))
    algorithm.stop()


def test_result_records_the_values_in_use(trained):
    algorithm, result, checkpoint = trained
    stored = Policy.load(checkpoint).config
    assert (result["config"]["lr"], result["config"]["gamma"], result["config"]["hidden"]) == (0.02, 0.95, 8)
    assert (stored.lr, stored.mixer) == (algorithm.learning_config.lr, "vdn") == (0.02, "vdn")
    assert stored.compute_step_discount(algorithm.env_spec.step_s) == pytest.approx(0.95)
    assert json.loads(stored.model_dump_json())["policies"] == POLICIES


def test_checkpoint_is_evaluated_and_exported_without_unpickling(trained, tmp_path):
    _, result, original = trained
    checkpoint = shutil.copytree(original, tmp_path / "checkpoint")
    for file in checkpoint.rglob("*.pkl"):
        file.write_text("not a pickle")
    assert_has_groups(Policy.load(checkpoint).weights)
    exported = marl_traffic.export(checkpoint, tmp_path / "policy.onnx")
    expected = result["evaluation"]["env_runners"]["episode_metrics"]["delay_s"]
    assert evaluate_delays([checkpoint, exported], demand_scale=2) == pytest.approx([expected] * 2)


def test_checkpoint_restores_a_new_algorithm(trained):
    algorithm, result, checkpoint = trained
    with without_ray():
        restored = type(algorithm).from_checkpoint(checkpoint)
    metrics = restored.evaluate()["env_runners"]
    restored.stop()
    assert metrics["episode_return_mean"] == result["evaluation"]["env_runners"]["episode_return_mean"]


def test_checkpoint_of_another_algorithm_is_rejected(tmp_path):
    (tmp_path / "class_and_ctor_args.pkl").touch()
    with pytest.raises(InputError, match=r"an RLlib checkpoint without policy\.safetensors"):
        Policy.load(tmp_path)


@pytest.mark.parametrize(
    ("section", "arguments", "message"),
    [
        ("training", {"lambda_": 0.5}, "has no gae_lambda.*\nRLlib's lambda_ sets gae_lambda"),
        ("environment", {"env_config": {"hidden": 8}}, "env_config takes .* not 'hidden'"),
        ("evaluation", {"evaluation_config": {"env_config": {"demand_scale": 2}}}, "Set evaluation_interval"),
        (
            "evaluation",
            {"evaluation_interval": 1, "evaluation_config": {"env_config": {"observation": "compact"}}},
            "the trained policy",
        ),
    ],
)
def test_invalid_rllib_settings_are_rejected(section, arguments, message):
    with pytest.raises(InputError, match=message):
        build_algorithm(getattr(marl_traffic.algorithm_config(SCENARIO, **SETTINGS), section)(**arguments))


def test_groups_from_yaml_train_and_resume(tmp_path):
    (tmp_path / "groups.yaml").write_text('policies:\n  middle: c2r1\n  outer: "*"\n')
    options = SETTINGS | {"config": tmp_path / "groups.yaml", "workers": 0, "compare": False}
    complete = marl_traffic.train(SCENARIO, out=tmp_path / "complete", **options)
    assert complete.policy.label == "shared-dqn, 2 policies"
    assert_has_groups(complete.policy.weights)

    def interrupt_halfway(fraction, _status):
        if fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        marl_traffic.train(SCENARIO, out=tmp_path / "resumed", on_progress=interrupt_halfway, **options)
    resumed = marl_traffic.train(out=tmp_path / "resumed", resume=True, compare=False)
    assert resumed.policy.stored_digest == complete.policy.stored_digest

    joined = {"left": ["c1r1", "c2r1"], "right": "*"}
    with pytest.raises(InputError, match="the agents of 'left' have different weights"):
        TrainingJob.create(make_config(scenario=SCENARIO, init=complete.path, policies=joined), JobInputs())
    inherited = TrainingJob.create(make_config(scenario=SCENARIO, init=complete.path), JobInputs()).config
    assert inherited.policies == complete.config.policies


def test_frozen_group_keeps_the_initial_shared_policy():
    settings = {"seconds": 100, "episodes": 1, "validation_episodes": 1, "fragment": 5, "batch_size": 16}
    config = marl_traffic.algorithm_config(
        SCENARIO, init="pretrained", policies=POLICIES, policies_to_train="outer", **settings
    )
    algorithm = build_algorithm(config)
    while not algorithm.train()["done"]:
        pass
    algorithm.stop()
    assert_has_groups(algorithm.latest_weights)
    for key, values in Policy.load("pretrained").weights.items():
        np.testing.assert_array_equal(algorithm.latest_weights[key][1], np.atleast_2d(values.T))


def test_unknown_signal_in_a_group_is_rejected():
    with pytest.raises(InputError, match="'c9r9' in 'main' matches no agent"):
        marl_traffic.algorithm_config(SCENARIO, policies={"main": "c9r9", "side": "*"}, **SETTINGS)
