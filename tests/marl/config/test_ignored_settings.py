"""Keys that an algorithm ignores: rejected where the user writes them, and irrelevant in stored files."""

import json

import pytest
import safetensors.numpy
import yaml

from marl_traffic import InputError, Policy
from marl_traffic.config import Config, LayeredSettings, Source, make_config
from marl_traffic.config.config_files import format_config_file
from marl_traffic.policies.policy import HEADER_KEY, PolicyIdentity

EARLIER_DEFAULTS = {"clip": 0.33, "epochs": 17, "counterfactual": True}


def test_stored_policy_with_earlier_defaults_of_another_algorithm_loads(tmp_path):
    policy, file = Policy.load("pretrained"), tmp_path / "earlier.safetensors"
    policy.save(file)
    with safetensors.safe_open(file, "numpy") as tensors:
        header = json.loads(tensors.metadata()[HEADER_KEY])
    assert not header["config"].keys() & EARLIER_DEFAULTS.keys()
    header["config"] |= EARLIER_DEFAULTS
    safetensors.numpy.save_file(policy.weights, file, {HEADER_KEY: json.dumps(header)})
    identity = policy.get_identity()
    assert Policy.load(file).get_identity()["config"] == identity["config"]
    assert PolicyIdentity(**identity | {"config": header["config"]}).config == identity["config"]


def test_stored_run_with_earlier_defaults_of_another_algorithm_is_valid():
    config = Config.from_settings(LayeredSettings().merge(Source.DEFAULT, EARLIER_DEFAULTS))
    assert not config.dump_learning_settings().keys() & EARLIER_DEFAULTS.keys()


def test_run_config_stays_valid_when_every_value_is_made_explicit():
    config = make_config(algo="ippo", scenario="pettingzoo:module:create")  # its preset has target_rate
    values = yaml.safe_load(format_config_file(config.to_settings()))
    del values["derived"]
    assert make_config(values).dump_learning_settings() == config.dump_learning_settings()


@pytest.mark.parametrize("line", ["updates_per_step: 0.5", "target_rate: 0.1", "replay_mb: 10"])
def test_replay_setting_is_rejected_for_ppo(tmp_path, line):
    (tmp_path / "user.yaml").write_text(line)
    with pytest.raises(InputError, match=f"user.yaml: mappo has no {line.split(':')[0]}; remove"):
        make_config(tmp_path / "user.yaml", algo="mappo")
